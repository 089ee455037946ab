package adapt

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

func nic(mac string, addresses ...string) *driverv1.Nic {
	return &driverv1.Nic{Mac: "00:50:56:00:00:" + mac, Ip: &driverv1.IpConfig{Addresses: addresses}}
}

// named runs the script on a root with these files, and returns its rules as "MAC=NAME".
func named(t *testing.T, files map[string]string, nics ...*driverv1.Nic) (rules []string) {
	root, tree := t.TempDir(), fstest.MapFS{}
	for name, text := range files {
		tree["etc/"+name] = &fstest.MapFile{Data: []byte(text)}
	}
	check.OK(t, os.CopyFS(root, tree))
	cmd := exec.Command("sh", "-c", check.Must(linuxScript(nics))(t))
	cmd.Env = append(os.Environ(), "ROOT="+root)
	check.Equal(t, string(check.Must(cmd.CombinedOutput())(t)), "")
	text, _ := os.ReadFile(filepath.Join(root, "etc/udev/rules.d/70-drover-net.rules"))
	for _, match := range regexp.MustCompile(`:(..)", NAME="(.*)"`).FindAllStringSubmatch(string(text), -1) {
		rules = append(rules, match[1]+"="+match[2])
	}
	return rules
}

func TestEachNICGetsTheNameThatHasItsAddress(t *testing.T) {
	for system, files := range map[string]map[string]string{
		"ifupdown": {"network/interfaces": "auto lo\niface lo inet loopback\niface ens192 inet static\n  address 10.0.0.5/24\n", "network/interfaces.d/b": "iface ens224 inet static\n\taddress 10.0.0.50\n"},
		"networkd": {"systemd/network/a.network": "[Match]\nName=ens192\n[Network]\nAddress=10.0.0.5/24\n", "systemd/network/b.network": "[Network]\nAddress = 10.0.0.50/24\n[Match]\nName=ens224\n"},
		"NetworkManager": {
			"NetworkManager/system-connections/Wired 1": "[connection]\ninterface-name=ens192\n[ipv4]\naddress1=10.0.0.5/24,10.0.0.1\n",
			"sysconfig/network-scripts/ifcfg-b":         "IPADDR=\"10.0.0.50\"\nDEVICE='ens224'\n",
		},
		"netplan": {"netplan/a.yaml": "network:\n  ethernets:\n    ens192: # lan\n      addresses:\n        - 10.0.0.5/24\n\n    back:\n      match:\n        name: ens224\n" +
			"      addresses: [fd00::5/64, \"10.0.0.50/24\"]\n  version: 2\n"},
	} {
		for _, ending := range []string{"\n", "\r\n"} {
			saved := map[string]string{}
			for name, text := range files {
				saved[name] = strings.ReplaceAll(text, "\n", ending)
			}
			got := named(t, saved, nic("02", "10.0.0.50/24"), nic("01", "10.0.0.5/24"), nic("03"))
			check.Equal(t, system+": "+strings.Join(got, " "), system+": 02=ens224 01=ens192")
		}
	}
}

func TestOnlyASoleNICIsNamedWithoutAnAddress(t *testing.T) {
	one := map[string]string{"network/interfaces": "iface lo inet loopback\niface ens192 inet dhcp\n"}
	check.Equal(t, named(t, one, nic("01")), []string{"01=ens192"})
	check.Equal(t, named(t, one, nic("01"), nic("02")), nil)
	check.Equal(t, named(t, map[string]string{"network/interfaces": "iface a inet dhcp\niface b inet dhcp\n"}, nic("01")), nil)
	// These find their NICs by themselves.
	check.Equal(t, named(t, map[string]string{
		"systemd/network/a.network": "[Match]\nName=en*\n", "netplan/a.yaml": "network:\n  ethernets:\n    lan:\n      match:\n        macaddress: 00:50:56:00:00:01\n      addresses: [10.0.0.5/24]\n",
	}, nic("01", "10.0.0.5/24")), nil)
}

func TestWindowsGetsItsAddressesAndNoOtherText(t *testing.T) {
	static := nic("0a", "10.0.0.5/24")
	static.Ip.Routes, static.Ip.DnsServers = []*driverv1.Route{{Gateway: "10.0.0.1"}}, []string{"10.0.0.2", `fe80::1%" & calc`}
	check.Contains(t, check.Must(windowsScript([]*driverv1.Nic{static, nic("0b")}))(t), "Set-Disk -IsOffline $false", "-eq '00-50-56-00-00-0A'",
		"-IPAddress '10.0.0.5' -PrefixLength 24", "'0.0.0.0/0' -NextHop '10.0.0.1'", "-ServerAddresses '10.0.0.2','fe80::1'\"\r\n")
	check.Fails(t, Check([]*driverv1.Nic{nic("0a", "10.0.0.5/24; reboot")}), "reboot")
}
