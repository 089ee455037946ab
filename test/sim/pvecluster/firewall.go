package pvecluster

import (
	"crypto/sha1"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
)

type firewall struct {
	options url.Values
	rules   []url.Values
	sets    map[string]ipSet
}

type ipSet struct {
	comment string
	entries []string
}

func (f firewall) copy() firewall {
	return firewall{f.options, slices.Clone(f.rules), maps.Clone(f.sets)}
}
func (f firewall) digest() string { return fmt.Sprintf("%x", sha1.Sum(fmt.Append(nil, f.rules))) }

func (f *firewall) set(options url.Values) {
	next := url.Values{}
	maps.Copy(next, f.options)
	maps.Copy(next, options)
	f.options = next
}

const onFirewall = onVM + "/firewall"

// editing makes the handler of a change.
func editing(edit func(call, *firewall) error) func(call) (any, error) {
	return func(c call) (any, error) {
		if name := c.r.PathValue("name"); c.vm.firewall.sets == nil {
			c.vm.firewall.sets = map[string]ipSet{}
		} else if _, exists := c.vm.firewall.sets[name]; name != "" && !exists {
			return nil, said("no such IPSet '%s'", name)
		}
		return nil, edit(c, &c.vm.firewall)
	}
}

var firewallRoutes = []route{
	{"PUT " + onFirewall + "/options", "VM.Config.Network", editing(func(c call, f *firewall) error {
		f.set(c.form)
		return nil
	})},
	{"GET " + onFirewall + "/options", "VM.Audit", func(c call) (any, error) {
		options := object{}
		for name := range c.vm.firewall.options {
			if number, err := strconv.Atoi(c.vm.firewall.options.Get(name)); err == nil {
				options[name] = number
			} else {
				options[name] = c.vm.firewall.options.Get(name)
			}
		}
		return options, nil
	}},
	{"GET " + onFirewall + "/rules", "VM.Audit", func(c call) (any, error) {
		list := []object{}
		for pos, rule := range c.vm.firewall.rules {
			list = append(list, object{"pos": pos, "comment": rule.Get("comment"), "digest": c.vm.firewall.digest()})
		}
		return list, nil
	}},
	{"POST " + onFirewall + "/rules", "VM.Config.Network", editing(func(c call, f *firewall) error {
		if (c.form.Has("dport") || c.form.Has("sport")) && !c.form.Has("proto") {
			return badParameter("proto", "missing property - a port requires this property")
		}
		f.rules = slices.Insert(f.rules, 0, c.form)
		return nil
	})},
	{"DELETE " + onFirewall + "/rules/{pos}", "VM.Config.Network", editing(func(c call, f *firewall) error {
		pos, _ := strconv.Atoi(c.r.PathValue("pos"))
		if c.form.Get("digest") != f.digest() || pos >= len(f.rules) {
			return said("detected modified configuration - file changed by other user? Try again.")
		}
		f.rules = slices.Delete(f.rules, pos, pos+1)
		return nil
	})},
	{"GET " + onFirewall + "/ipset", "VM.Audit", func(c call) (any, error) {
		list := []object{}
		for name, set := range c.vm.firewall.sets {
			list = append(list, object{"name": name, "comment": set.comment})
		}
		return list, nil
	}},
	{"POST " + onFirewall + "/ipset", "VM.Config.Network", editing(func(c call, f *firewall) error {
		f.sets[c.form.Get("name")] = ipSet{comment: c.form.Get("comment")}
		return nil
	})},
	{"GET " + onFirewall + "/ipset/{name}", "VM.Audit", func(c call) (any, error) {
		list := []object{}
		for _, cidr := range c.vm.firewall.sets[c.r.PathValue("name")].entries {
			list = append(list, object{"cidr": cidr})
		}
		return list, nil
	}},
	{"POST " + onFirewall + "/ipset/{name}", "VM.Config.Network", editing(func(c call, f *firewall) error {
		set := f.sets[c.r.PathValue("name")]
		f.sets[c.r.PathValue("name")] = ipSet{set.comment, append(slices.Clone(set.entries), c.form.Get("cidr"))}
		return nil
	})},
	{"DELETE " + onFirewall + "/ipset/{name}", "VM.Config.Network", editing(func(c call, f *firewall) error {
		delete(f.sets, c.r.PathValue("name"))
		return nil
	})},
	{"DELETE " + onFirewall + "/ipset/{name}/{cidr}", "VM.Config.Network", editing(func(c call, f *firewall) error {
		set := f.sets[c.r.PathValue("name")]
		f.sets[c.r.PathValue("name")] = ipSet{set.comment, slices.DeleteFunc(slices.Clone(set.entries), func(e string) bool { return e == c.r.PathValue("cidr") })}
		return nil
	})},
}

// Firewall returns a VM's as lines: its rules in order, and then its IP sets.
func (c *Cluster) Firewall(id string) (lines []string) {
	c.with(id, func(v *vm) {
		for _, rule := range v.firewall.rules {
			line := rule.Get("type") + " " + rule.Get("action")
			for _, name := range []string{"iface", "proto", "source", "dest", "sport", "dport"} {
				if rule.Has(name) {
					line += " -" + name + " " + rule.Get(name)
				}
			}
			lines = append(lines, line)
		}
		for _, name := range slices.Sorted(maps.Keys(v.firewall.sets)) {
			lines = append(lines, fmt.Sprint(name, " ", v.firewall.sets[name].entries))
		}
	})
	return lines
}

// FirewallOptions sets those of a VM that are given, as its operator might, and returns all.
func (c *Cluster) FirewallOptions(id string, given url.Values) (all string) {
	c.with(id, func(v *vm) {
		v.firewall.set(given)
		all = v.firewall.options.Encode()
	})
	return all
}
