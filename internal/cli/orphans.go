package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/gateway"
	"github.com/drover-vm/drover/internal/orphan"
)

// stray is an orphan with the first Provider that leads to it.
type stray struct {
	orphan.Orphan

	Provider string `json:"provider"`
}

func (s stray) what() string {
	switch {
	case s.Of != "":
		return "a snapshot of the VM " + s.Of
	case s.Kind == orphan.Snapshot:
		return "a snapshot that has outlived its VM"
	case s.Kind == orphan.Disk:
		return "a disk"
	case s.Running:
		return "a running VM"
	}
	return "a stopped VM"
}

func (s stray) object() string {
	if s.Name == "" {
		return s.Kind + " with the ID " + s.ID
	}
	return s.Kind + " " + s.Namespace + "/" + s.Name
}

// strays goes on past a Provider that cannot be asked, and returns what the others have beside the error.
func (s *session) strays(ctx context.Context) ([]stray, error) {
	var providers api.ProviderList
	all, errs := []stray{}, []error{s.client.List(ctx, &providers, client.InNamespace(s.namespace))}
	for _, p := range providers.Items {
		var found []orphan.Orphan
		body, err := s.ask(ctx, http.MethodGet, gateway.OrphansPath(p.Namespace, p.Name), nil)
		if err == nil {
			err = json.Unmarshal(body, &found)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("the Provider %s cannot be asked: %w", p.Name, err))
		}
		for _, o := range found {
			if !slices.ContainsFunc(all, func(seen stray) bool { return seen.Key == o.Key }) {
				all = append(all, stray{o, p.Name})
			}
		}
	}
	return all, errors.Join(errs...)
}

func (a *app) listOrphans(ctx context.Context, s *session, output format) error {
	all, err := s.strays(ctx)
	rows := newTable(false)
	rows.add("", "KEY", "PROVIDER", "WHAT", "MISSING")
	for _, o := range all {
		rows.add("", o.Key, o.Provider, o.what(), o.object())
	}
	text := rows.String() + "\nAnother Drover on the same hypervisor may have their objects. To keep one, create its object and run: drover adopt --reclaim NAME\n" +
		"To destroy one, run: drover doctor --orphans --remove KEY\n"
	if len(all) == 0 && err != nil {
		return err
	} else if len(all) == 0 {
		text = "The Providers of the namespace " + s.namespace + " have no orphans.\n"
	}
	return errors.Join(output.print(a.out, all, text), err)
}

// removeOrphans destroys nothing unless it knows every key.
func (a *app) removeOrphans(ctx context.Context, s *session, keys []string) error {
	var (
		doomed []stray
		losses []string
	)
	all, err := s.strays(ctx)
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		at := slices.IndexFunc(all, func(o stray) bool { return strings.EqualFold(o.Key, key) })
		if at < 0 {
			return errors.Join(fmt.Errorf("no orphan has the key %q; `drover doctor --orphans` lists them", key), err)
		}
		doomed, losses = append(doomed, all[at]), append(losses, all[at].what()+" that belonged to the "+all[at].object())
	}
	if err := a.confirm(ctx, strings.Join(losses, ", and ")); err != nil {
		return err
	}
	// A disk can go only after the VM that has it.
	for _, disks := range []bool{false, true} {
		for _, o := range doomed {
			if (o.Kind == orphan.Disk) != disks {
				continue
			} else if _, err := s.ask(ctx, http.MethodDelete, gateway.OrphansPath(s.namespace, o.Provider), url.Values{"key": {o.Key}}); err != nil {
				return fmt.Errorf("%s: %w", o.Key, err)
			}
			fmt.Fprintln(a.out, o.Key, "is gone")
		}
	}
	return nil
}
