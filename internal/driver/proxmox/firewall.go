package proxmox

import (
	"context"
	"crypto/rand"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/drover-vm/drover/internal/driver/proxmox/layout"
	"github.com/drover-vm/drover/internal/driver/proxmox/pve"
)

// ours starts the comment of each rule and IP set that Drover keeps.
const ours = "Drover "

type firewallEntry struct {
	Name    string  `json:"name"`
	CIDR    string  `json:"cidr"`
	Comment string  `json:"comment"`
	Pos     pve.Int `json:"pos"`
	Digest  string  `json:"digest"`
}

// setFirewall puts the new rules above all others before it removes the old, so the VM is never without any. Rules that
// someone else has added stay, and come after.
func (d *Driver) setFirewall(ctx context.Context, v *vm, f layout.Firewall) error {
	path, comment := v.Path("firewall"), ours+rand.Text()[:8]
	if f.Digest() != "" {
		if err := d.turnOn(ctx, path+"/options", f.BindsMACs); err != nil {
			return err
		}
	}
	if err := d.setAddresses(ctx, path+"/ipset", f.Sets); err != nil {
		return err
	}
	for _, rule := range slices.Backward(f.Rules) {
		rule.Set("comment", comment)
		if err := d.api.Do(ctx, http.MethodPost, path+"/rules", rule, nil); err != nil {
			return err
		}
	}
	for {
		// A rule is known only by its position, which the digest vouches for.
		var rules []firewallEntry
		if err := d.api.Get(ctx, path+"/rules", nil, &rules); err != nil {
			return err
		}
		i := slices.IndexFunc(rules, func(r firewallEntry) bool { return strings.HasPrefix(r.Comment, ours) && r.Comment != comment })
		if i < 0 {
			return nil
		} else if err := d.api.Do(ctx, http.MethodDelete, path+pve.Path("rules", rules[i].Pos), pve.Form("digest", rules[i].Digest), nil); err != nil {
			return err
		}
	}
}

// turnOn loosens nothing in a firewall that someone else has closed. Drover's own accepts what no rule decides.
func (d *Driver) turnOn(ctx context.Context, path string, bindMACs bool) error {
	var has struct {
		Enable pve.Int `json:"enable"`
		In     string  `json:"policy_in"`
		Out    string  `json:"policy_out"`
	}
	if err := d.api.Get(ctx, path, nil, &has); err != nil {
		return err
	}
	macs := map[bool]int{true: 1}[bindMACs]
	options := pve.Form("enable", 1, "policy_in", "ACCEPT", "policy_out", "ACCEPT", "dhcp", 1, "ndp", 1, "macfilter", macs, "radv", 1-macs)
	if has.Enable != 0 && (has.In != "ACCEPT" || has.Out != "ACCEPT") {
		if options = pve.Form("macfilter", 1, "radv", 0); !bindMACs {
			return nil
		}
	}
	return d.api.Do(ctx, http.MethodPut, path, options, nil)
}

// setAddresses makes Drover's IP sets these.
func (d *Driver) setAddresses(ctx context.Context, path string, wanted map[string][]string) error {
	var sets []firewallEntry
	err := d.api.Get(ctx, path, nil, &sets)
	for _, set := range sets {
		if err == nil && wanted[set.Name] == nil && strings.HasPrefix(set.Comment, ours) {
			err = d.api.Do(ctx, http.MethodDelete, path+pve.Path(set.Name), pve.Form("force", 1), nil)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		var has []firewallEntry
		if err != nil {
			break
		}
		if slices.ContainsFunc(sets, func(set firewallEntry) bool { return set.Name == name }) {
			err = d.api.Get(ctx, path+pve.Path(name), nil, &has)
		} else {
			err = d.api.Do(ctx, http.MethodPost, path, pve.Form("name", name, "comment", ours+"keeps this"), nil)
		}
		for _, address := range wanted[name] {
			if err == nil && !slices.ContainsFunc(has, func(e firewallEntry) bool { return e.CIDR == address }) {
				err = d.api.Do(ctx, http.MethodPost, path+pve.Path(name), pve.Form("cidr", address), nil)
			}
		}
		for _, entry := range has {
			if err == nil && !slices.Contains(wanted[name], entry.CIDR) {
				err = d.api.Do(ctx, http.MethodDelete, path+pve.Path(name, entry.CIDR), nil, nil)
			}
		}
	}
	return err
}
