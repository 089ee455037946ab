// Package kernel plugs NICs into networks of the host's kernel, with interfaces and nftables tables that carry one
// Provider's tag. It changes nothing that lacks the tag. Of Drover it imports port, firewall and tool.
package kernel

import (
	"cmp"
	"context"
	"encoding/base32"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"

	"github.com/drover-vm/drover/internal/firewall"
	"github.com/drover-vm/drover/internal/hostnet/port"
	"github.com/drover-vm/drover/internal/tool"
)

var nft = tool.Program{Name: "nft", Package: "nftables"}

// The kinds of interface: four for each port, and four that the ports of a segment share.
const (
	tapLink, innerLink, outerLink, trunkLink       = "t", "i", "o", "r"
	bridgeLink, vlanLink, wireGuardLink, vxlanLink = "b", "v", "w", "x"
)

// Host is one Provider's part of the host's network.
type Host struct {
	tag string

	mu sync.Mutex
	// ports is keyed by the name of the tap.
	ports map[string]port.Port
}

// New returns the Host of the Provider with this directory. It touches nothing.
func New(dir string) *Host { return &Host{tag: short(dir, 5), ports: map[string]port.Port{}} }

func short(of string, length int) string {
	sum := port.Digest(of)
	return strings.ToLower(base32.HexEncoding.EncodeToString(sum[:])[:length])
}

// name fills the 15 characters that an interface may have.
func (h *Host) name(kind, id string) string { return "dv" + h.tag + kind + short(id, 7) }

func (h *Host) table() string { return "drover-" + h.tag }

// Tap is the interface that the hypervisor opens.
func (h *Host) Tap(p port.Port) string { return h.name(tapLink, p.ID()) }

// Bridge is the one that the port is on; an external network has none.
func (h *Host) Bridge(p port.Port) string {
	if name := p.Network().GetBridge(); name != "" || !p.Managed() {
		return name
	}
	return h.name(bridgeLink, p.Segment())
}

func (h *Host) ruleLink(p port.Port) firewall.Link {
	return firewall.Link{Table: h.table(), Tap: h.Tap(p), Inner: h.name(innerLink, p.ID())}
}

// Attach makes a port's interfaces and rules what p says. No packet passes before the rules are in place.
func (h *Host) Attach(ctx context.Context, p port.Port) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if other, taken := h.ports[h.Tap(p)]; taken && other.ID() != p.ID() {
		return fmt.Errorf("another NIC has the interface %s; give this NIC another name", h.Tap(p))
	}
	return h.attach(ctx, p)
}

func (h *Host) attach(ctx context.Context, p port.Port) error {
	policy, err := firewall.Compile(p.Nic, p.HostAccess)
	if err != nil {
		return err
	}
	before, known := h.ports[h.Tap(p)]
	h.ports[h.Tap(p)] = p
	links, err := h.makeLinks(p)
	if err != nil {
		return err
	}
	script := policy.Script(h.ruleLink(p))
	if known && h.rulesOf(before) == h.rulesOf(p) && apply(ctx, script+"flush chain inet "+h.table()+" "+witness+"\n") == nil {
		script = ""
	} else {
		script += h.hostRules()
	}
	if err := apply(ctx, script); err != nil {
		// The next try must not take the host's rules for done.
		if delete(h.ports, h.Tap(p)); known {
			h.ports[h.Tap(p)] = before
		}
		return err
	}
	for _, link := range links {
		if err := netlink.LinkSetUp(link); err != nil {
			return fmt.Errorf("bring %s up: %w", link.Attrs().Name, err)
		}
	}
	return nil
}

// Detach removes what there is of a port, and of its network if it was the last.
func (h *Host) Detach(ctx context.Context, p port.Port) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ports[h.Tap(p)].ID() == p.ID() {
		delete(h.ports, h.Tap(p))
	}
	return h.sweep(ctx)
}

// Resume takes up the ports of the VMs that run, and removes all that any other has left.
func (h *Host) Resume(ctx context.Context, ports []port.Port) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, p := range ports {
		h.ports[h.Tap(p)] = p
	}
	return errors.Join(h.sweep(ctx), h.attachAll(ctx, ports))
}

func (h *Host) attachAll(ctx context.Context, ports []port.Port) error {
	if len(ports) == 0 {
		return nil
	}
	errs := []error{apply(ctx, h.hostRules())}
	for _, p := range ports {
		errs = append(errs, h.attach(ctx, p))
	}
	return errors.Join(errs...)
}

// Repair puts back what others have taken away, as a firewall's reload or a bridge's restart does, and returns the
// ports concerned.
func (h *Host) Repair(ctx context.Context) ([]port.Port, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.ports) == 0 {
		return nil, nil
	}
	listing, listErr := nft.Run(ctx, "", "--json", "list", "chains")
	links, err := listLinks()
	var listed struct {
		Nftables []struct{ Chain struct{ Table, Name string } }
	}
	if err := cmp.Or(listErr, err, json.Unmarshal(listing, &listed)); err != nil {
		return nil, err
	}
	chains := map[string]bool{}
	for _, item := range listed.Nftables {
		chains[item.Chain.Name] = chains[item.Chain.Name] || item.Chain.Table == h.table()
	}
	broken := slices.DeleteFunc(slices.Collect(maps.Values(h.ports)), func(p port.Port) bool {
		return h.whole(p, links) && !slices.ContainsFunc(append(firewall.Chains(h.ruleLink(p)), witness), func(name string) bool { return !chains[name] })
	})
	return broken, h.attachAll(ctx, broken)
}

func (h *Host) whole(p port.Port, links map[string]netlink.Link) bool {
	outer, bridge := links[h.name(outerLink, p.ID())], links[h.Bridge(p)]
	return links[h.name(innerLink, p.ID())] != nil &&
		(p.Network().GetType() == port.External || outer != nil && bridge != nil && outer.Attrs().MasterIndex == bridge.Attrs().Index)
}

// sweep removes the interfaces that no port needs, with their rules. They go down first and away last, so that none is
// ever up without rules, and a crash leaves no rule that nothing leads to.
func (h *Host) sweep(ctx context.Context) error {
	links, err := listLinks()
	if err != nil {
		return err
	}
	for _, p := range h.ports {
		for _, kind := range []string{tapLink, innerLink, outerLink, trunkLink} {
			delete(links, h.name(kind, p.ID()))
		}
		for _, kind := range []string{vlanLink, wireGuardLink, vxlanLink} {
			if kind == vlanLink || p.Network().GetTunnel() != nil {
				delete(links, h.name(kind, p.Segment()))
			}
		}
		delete(links, h.Bridge(p))
	}
	maps.DeleteFunc(links, func(_ string, link netlink.Link) bool { return !h.owns(link) })
	if len(links) == 0 {
		return nil
	}
	var script string
	for name, link := range links {
		if err := unlessGone(netlink.LinkSetDown(link)); err != nil {
			return err
		}
		if strings.HasPrefix(name, "dv"+h.tag+tapLink) {
			script += firewall.Removal(firewall.Link{Table: h.table(), Tap: name})
		}
	}
	if script += h.hostRules(); len(h.ports) == 0 {
		script = dropTable("netdev", h.table()) + dropTable("inet", h.table())
	}
	if err := apply(ctx, script); err != nil {
		return err
	}
	for _, link := range links {
		err = errors.Join(err, unlessGone(netlink.LinkDel(link)))
	}
	return err
}

func apply(ctx context.Context, script string) error {
	if script == "" {
		return nil
	}
	cmd := nft.Command(ctx, "-f", "-")
	cmd.Stdin = strings.NewReader(script)
	if _, err := tool.Output(cmd); err != nil {
		return fmt.Errorf("nftables does not take the network's rules: %w", err)
	}
	return nil
}
