package firewall_test

import (
	"bytes"
	"encoding/hex"
	"testing"
	"time"

	"github.com/drover-vm/drover/internal/firewall"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

// internal/hostnet shows what policies do to packets. This is about frames that only a hostile guest sends.
func FuzzJudge(f *testing.F) {
	const ethernet = "525400000003525400000002"
	for _, frame := range []string{
		ethernet + "0806" + "0001080006040001" + "525400000002c0000202" + "000000000000c0000203",
		ethernet + "0800" + "450000280000000040060000c0000202c0000203" + "0016001600000000000000005002000000000000",
		ethernet + "0800" + "4500001c0000000040010000c0000202c0000203" + "0800000000000000",
		ethernet + "86dd" + "6000000000102c40" + "20010db8000000000000000000000002" + "20010db8000000000000000000000003" + "3a00000000000000" + "8800000000000000",
	} {
		f.Add(check.Must(hex.DecodeString(frame))(f))
	}
	policy := check.Must(firewall.Compile(&driverv1.Nic{
		Mac: "52:54:00:00:00:02", Ip: &driverv1.IpConfig{Addresses: []string{"192.0.2.2/24", "2001:db8::2/64"}},
		Policy: &driverv1.NicPolicy{DefaultVerdict: firewall.Accept, Dscp: new(uint32(46))},
	}, true))(f)
	f.Fuzz(func(t *testing.T, frame []byte) {
		packet, ok := firewall.Parse(bytes.Clone(frame))
		if !ok {
			return
		}
		filter := firewall.NewFilter(policy)
		if filter.Judge(packet, firewall.In, time.Now()); filter.Judge(packet, firewall.Out, time.Now()) != firewall.Accept {
			return
		}
		own := packet.Source.String() == "192.0.2.2" || packet.Source.String() == "2001:db8::2"
		check.That(t, own || packet.Source.IsUnspecified() || packet.Source.Is6() && packet.Source.IsLinkLocalUnicast(), "it passes from %s", packet.Source)
		if packet.Kind != firewall.ARP {
			if refusal := packet.Refusal(); refusal != nil {
				answer, ok := firewall.Parse(refusal)
				check.That(t, ok && answer.Destination == packet.Source, "the refusal %x does not go back", refusal)
			}
		}
	})
}
