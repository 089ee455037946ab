package adapt

import (
	"cmp"
	_ "embed"
	"fmt"
	"net"
	"net/netip"
	"strings"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

//go:embed names.sh
var names string

// settings are a NIC's, parsed, so that no user's text gets into a script.
type settings struct {
	mac           net.HardwareAddr
	addresses     []netip.Prefix
	gateways, dns []netip.Addr
}

func parse(nics []*driverv1.Nic) (all []settings, err error) {
	address := func(text string) netip.Addr {
		parsed, bad := netip.ParseAddr(text)
		err = cmp.Or(err, bad)
		return parsed.WithZone("")
	}
	for _, nic := range nics {
		mac, bad := net.ParseMAC(nic.GetMac())
		s := settings{mac: mac}
		err = cmp.Or(err, bad)
		for _, text := range nic.GetIp().GetAddresses() {
			prefix, bad := netip.ParsePrefix(text)
			s.addresses, err = append(s.addresses, prefix), cmp.Or(err, bad)
		}
		for _, route := range nic.GetIp().GetRoutes() {
			s.gateways = append(s.gateways, address(route.GetGateway()))
		}
		for _, text := range nic.GetIp().GetDnsServers() {
			s.dns = append(s.dns, address(text))
		}
		all = append(all, s)
	}
	return all, err
}

// Check says what is wrong with the addresses of NICs.
func Check(nics []*driverv1.Nic) error {
	_, err := parse(nics)
	return err
}

func linuxScript(nics []*driverv1.Nic) (string, error) {
	all, err := parse(nics)
	script := "#!/bin/sh\nset --"
	for _, s := range all {
		script += " " + s.mac.String()
		for _, address := range s.addresses {
			script += "," + address.Addr().String()
		}
	}
	return script + "\n" + names, err
}

// windowsScript runs at the first boot. Windows keeps addresses with a device, and leaves the disks of a new controller offline.
func windowsScript(nics []*driverv1.Nic) (string, error) {
	all, err := parse(nics)
	commands := []string{"Get-Disk | Where-Object IsOffline | ForEach-Object { $_ | Set-Disk -IsOffline $false; $_ | Set-Disk -IsReadOnly $false }"}
	for _, s := range all {
		if len(s.addresses) == 0 {
			continue
		}
		// The NIC's driver may have been installed only a moment ago.
		steps := []string{fmt.Sprintf("for ($n = 0; $n -lt 60 -and -not ($i = (Get-NetAdapter -Physical | Where-Object MacAddress -eq '%s').ifIndex); $n++) { Start-Sleep 2 }",
			strings.ToUpper(strings.ReplaceAll(s.mac.String(), ":", "-")))}
		for _, address := range s.addresses {
			steps = append(steps, fmt.Sprintf("New-NetIPAddress -InterfaceIndex $i -IPAddress '%s' -PrefixLength %d", address.Addr(), address.Bits()))
		}
		for _, gateway := range s.gateways {
			steps = append(steps, fmt.Sprintf("New-NetRoute -InterfaceIndex $i -DestinationPrefix '%s' -NextHop '%s'", netip.PrefixFrom(gateway, 0).Masked(), gateway))
		}
		if len(s.dns) > 0 {
			steps = append(steps, "Set-DnsClientServerAddress -InterfaceIndex $i -ServerAddresses '"+strings.ReplaceAll(strings.Trim(fmt.Sprint(s.dns), "[]"), " ", "','")+"'")
		}
		commands = append(commands, strings.Join(steps, "; "))
	}
	script := "@echo off\r\n"
	for _, command := range commands {
		script += `powershell -NoProfile -NonInteractive -Command "` + command + "\"\r\n"
	}
	return script, err
}
