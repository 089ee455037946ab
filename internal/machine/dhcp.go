package machine

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/ipam"
)

type dhcpOption struct {
	code   uint32
	encode func(string) ([]byte, error)
}

// dhcpOptions have the names that dnsmasq gives them.
var dhcpOptions = map[string]dhcpOption{
	"time-offset":    {2, asSeconds},
	"router":         {3, asAddresses},
	"dns-server":     {6, asAddresses},
	"log-server":     {7, asAddresses},
	"hostname":       {12, asBytes},
	"domain-name":    {15, asBytes},
	"root-path":      {17, asBytes},
	"ntp-server":     {42, asAddresses},
	"netbios-ns":     {44, asAddresses},
	"lease-time":     {51, asSeconds},
	"tftp-server":    {66, asBytes},
	"bootfile-name":  {67, asBytes},
	"posix-timezone": {100, asBytes},
	"tzdb-timezone":  {101, asBytes},
	"tftp-address":   {150, asAddresses},
	"wpad":           {252, asBytes},
}

// protocolOptions are the subnet mask, and those that DHCP itself runs on.
var protocolOptions = []uint32{1, 50, 52, 53, 54, 55, 57, 61, 82}

func asSeconds(text string) ([]byte, error) {
	seconds, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32)
	if err != nil {
		return nil, errors.New("it takes a number of seconds")
	}
	return binary.BigEndian.AppendUint32(nil, uint32(seconds)), nil
}

func asAddresses(text string) (value []byte, _ error) {
	for item := range strings.SplitSeq(text, ",") {
		addr, err := ipam.ParseAddr(item)
		if err != nil || !addr.Is4() {
			return nil, errors.New("it takes IPv4 addresses, separated by commas")
		}
		value = append(value, addr.AsSlice()...)
	}
	return value, nil
}

func asBytes(text string) ([]byte, error) {
	if digits, isHex := strings.CutPrefix(text, "0x"); isHex {
		return hex.DecodeString(digits)
	}
	return []byte(text), nil
}

func findDHCPOption(key string) (dhcpOption, error) {
	code, err := strconv.ParseUint(key, 10, 8)
	for name, option := range dhcpOptions {
		if strings.EqualFold(name, key) || err == nil && option.code == uint32(code) {
			return option, nil
		}
	}
	if err != nil || code == 0 || code == 255 || slices.Contains(protocolOptions, uint32(code)) {
		return dhcpOption{}, fmt.Errorf("give the number of an option that DHCP itself does not need, or one of %s",
			strings.Join(slices.Sorted(maps.Keys(dhcpOptions)), ", "))
	}
	return dhcpOption{uint32(code), asBytes}, nil
}

func (n *Network) readDHCP(config api.DHCPConfig, r *Refusals) {
	const at, maxBytes = "spec.ipAllocation.dhcpConfig.", 255
	if !slices.Contains([]string{"mac", "duid"}, strings.ToLower(cmp.Or(config.ClientID, "mac"))) {
		r.add(Unsupported, at+"clientID", "a guest can be told only to use its mac or its duid")
	}
	if config.Hostname != "" {
		r.domain(at+"hostname", config.Hostname)
	}
	if len(config.Options) > 0 && !n.managed() {
		r.add(Unsupported, at+"options", "Drover is not the DHCP server of a bridged or external network")
		return
	}
	n.nic.Ip.DhcpOptions = map[uint32][]byte{}
	for _, key := range slices.Sorted(maps.Keys(config.Options)) {
		option, err := findDHCPOption(key)
		var value []byte
		if err == nil {
			value, err = option.encode(config.Options[key])
		}
		if _, twice := n.nic.GetIp().GetDhcpOptions()[option.code]; err == nil && (twice || len(value) > maxBytes) {
			err = fmt.Errorf("an option is given once, and holds %d bytes at most", maxBytes)
		}
		if n.nic.Ip.DhcpOptions[option.code] = value; err != nil {
			r.add(Invalid, at+"options", "%.40q: %v", key, err)
		}
	}
}

// domain reads a name in DNS.
func (r *Refusals) domain(path, text string) string {
	name := strings.ToLower(strings.TrimSuffix(text, "."))
	if len(validation.IsDNS1123Subdomain(name)) > 0 || slices.ContainsFunc(strings.Split(name, "."), func(label string) bool { return len(label) > 63 }) {
		r.add(Invalid, path, "%.60q is not a name in DNS", text)
	}
	return name
}
