package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
)

func (a *app) providerCommand() *cobra.Command {
	return group("provider", "Add, list, drain and serve hypervisors", a.addProviderCommand(), a.drainCommand(), a.enrolCommand(), a.listProvidersCommand())
}

func (a *app) listProvidersCommand() *cobra.Command {
	var (
		all    bool
		output format
	)
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List Providers", Args: names(0, 0),
		RunE: a.withSession(func(ctx context.Context, s *session, _ []string) error {
			var providers api.ProviderList
			if err := s.client.List(ctx, &providers, s.scope(all), &s.selector); err != nil {
				return err
			}
			rows := newTable(all)
			rows.add("NAMESPACE", "NAME", "TYPE", "HEALTHY", "VMS", "CPU", "MEMORY", "STORAGE", "VERSION", "ENDPOINT")
			for i := range providers.Items {
				p := presentable(&providers.Items[i])
				var load api.ProviderResourceUsage
				if p.Status.ResourceUsage != nil {
					load = *p.Status.ResourceUsage
				}
				rows.add(p.Namespace, p.Name, string(p.Spec.Type), map[bool]string{true: "yes", false: "no"}[p.Status.Healthy], fmt.Sprint(p.Status.ConnectedVMs),
					percent(load.CPU), percent(load.Memory), percent(load.Storage), p.Status.Version, p.Spec.Endpoint)
				rows.note(p, p.Status.Conditions)
			}
			return output.print(s.out, listOf(providers.Items), rows.String())
		}),
	}
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "list those of every namespace")
	output.addTo(cmd)
	return cmd
}

func percent(stats *api.ResourceUsageStats) string {
	if stats == nil {
		return ""
	}
	return fmt.Sprint(stats.UsagePercent, "%")
}
