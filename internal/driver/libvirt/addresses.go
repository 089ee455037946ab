package libvirt

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	lv "github.com/digitalocean/go-libvirt"

	"github.com/drover-vm/drover/internal/driver/libvirt/domain"
	"github.com/drover-vm/drover/internal/driver/libvirt/rpc"
	"github.com/drover-vm/drover/internal/guest"
)

const (
	// askTime is how long a guest gets to tell its addresses.
	askTime = 5 * time.Second
	// A guest that has just started is asked this often, at pauses that grow to lastAskPause, and then in the rounds.
	earlyAsks, lastAskPause = 40, 4 * time.Second
)

// bringOnline tries a few times, as a guest takes a moment to see what was plugged in.
func (s *session) bringOnline(handle lv.Domain) {
	s.d.life.Go(func() {
		for pause := 250 * time.Millisecond; pause < 10*time.Second && sleep(s.Life(), pause); pause *= 2 {
			guest.BringOnline(s.Life(), agent{s, handle, askTime})
		}
	})
}

// follow asks a guest for its addresses until it has told them. Another call starts the pauses anew.
func (s *session) follow(id lv.UUID) {
	ctx, stop := context.WithCancel(s.Life())
	if earlier, replaced := s.followed.Swap(id, &stop); replaced {
		(*earlier.(*context.CancelFunc))()
	}
	s.d.life.Go(func() {
		defer stop()
		defer s.followed.CompareAndDelete(id, &stop)
		pause := 250 * time.Millisecond
		for asks := 1; !s.look(id) && asks < earlyAsks && sleep(ctx, pause); asks++ {
			pause = min(2*pause, lastAskPause)
		}
	})
}

// look asks a guest once, and says whether there is no more to wait for. It holds no turn while the guest thinks.
func (s *session) look(id lv.UUID) (settled bool) {
	ctx := s.Life()
	if s.asking.Acquire(ctx, 1) != nil {
		return true
	}
	v := s.d.cache.get(id)
	if !s.d.tends(v) || v.live == nil {
		s.asking.Release(1)
		return true
	}
	answered, addresses, err := s.ask(v)
	if s.asking.Release(1); err != nil {
		return false
	}
	if boot := v.booted.Boot; boot.Answered != answered || !slices.Equal(boot.Addresses, addresses) {
		err = s.d.holding(ctx, id, func() error {
			return s.do(ctx, func(o op) error { return o.noteGuest(v, answered, addresses) })
		})
	}
	return err == nil && (len(addresses) > 0 || len(v.booted.Machine.GetNics()) == 0) && answered == domain.AgentIsConnected(v.live)
}

// ask goes by the agent or, without one, by the leases of libvirt's DHCP servers.
func (s *session) ask(v *vm) (answered bool, addresses []string, _ error) {
	var macs []string
	for _, p := range v.booted.Ports(s.d.site) {
		macs = append(macs, p.Nic.GetMac())
	}
	var byNIC [][]netip.Addr
	if domain.AgentIsConnected(v.live) {
		var err error
		byNIC, err = guest.Addresses(s.Life(), agent{s, v.handle, askTime}, macs)
		refusal := (*guest.Refusal)(nil)
		answered = err == nil || errors.As(err, &refusal)
		// A guest that is busy for a moment keeps what it has said.
		if !answered && v.booted.Boot.Answered {
			return false, nil, err
		}
	}
	if byNIC == nil {
		err := s.do(s.Life(), func(o op) error {
			leased, err := o.addressesBy(v, lv.DomainInterfaceAddressesSrcLease)
			for _, mac := range macs {
				byNIC = append(byNIC, leased[mac])
			}
			return err
		})
		if err != nil {
			return false, nil, err
		}
	}
	for _, addr := range slices.Concat(byNIC...) {
		addresses = append(addresses, addr.String())
	}
	return answered, addresses, nil
}

// addressesBy returns what the host knows of a guest's addresses, by MAC.
func (o op) addressesBy(v *vm, source lv.DomainInterfaceAddressesSource) (map[string][]netip.Addr, error) {
	const mostPerNIC = 16
	interfaces, err := o.DomainInterfaceAddresses(v.handle, uint32(source), 0)
	if rpc.Refused(err) {
		return nil, nil
	}
	byMAC := map[string][]netip.Addr{}
	for _, nic := range interfaces {
		for _, entry := range nic.Addrs {
			mac := strings.Join(nic.Hwaddr, "")
			if addr, err := netip.ParseAddr(entry.Addr); err == nil && addr.IsGlobalUnicast() && len(byMAC[mac]) < mostPerNIC {
				byMAC[mac] = slices.Compact(slices.SortedFunc(slices.Values(append(byMAC[mac], addr)), netip.Addr.Compare))
			}
		}
	}
	return byMAC, err
}

// noteGuest writes only if the guest is still as it was when it was asked.
func (o op) noteGuest(asked *vm, answered bool, addresses []string) error {
	id := asked.handle.UUID
	v, err := o.refresh(id)
	if err != nil || !o.d.tends(v) || v.live == nil || v.bootID() != asked.bootID() || domain.AgentIsConnected(v.live) != domain.AgentIsConnected(asked.live) {
		return err
	}
	booted := v.booted.Clone()
	booted.Boot.Answered, booted.Boot.Addresses = answered, addresses
	if err := o.writeRecord(v, booted, lv.DomainAffectLive); err != nil {
		return err
	}
	return errorOf(o.refresh(id))
}
