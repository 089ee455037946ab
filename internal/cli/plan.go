package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/fleet"
	"github.com/drover-vm/drover/internal/gateway"
	"github.com/drover-vm/drover/internal/memo"
)

const usualWaveSize = 25

type planning struct {
	from, to, match, list, name string
	waveSize                    int
	output                      format
}

func (a *app) planCommand() *cobra.Command {
	var p planning
	cmd := &cobra.Command{
		Use: "plan --from PROVIDER --to PROVIDER", Short: "Print a MigrationPlan for a Provider's VMs, and change nothing", Args: names(0, 0), RunE: a.withSession(p.run),
		Example: "  drover migrate plan --from vcenter --to pve --match '^web-' >plan.yaml\n  drover migrate plan --from vcenter --to pve --list RVTools_tabvInfo.csv",
	}
	flags := cmd.Flags()
	flags.StringVar(&p.from, "from", "", "the Provider that the VMs leave")
	flags.StringVar(&p.to, "to", "", "the Provider that they go to")
	flags.StringVar(&p.match, "match", "", "take only the VMs whose names match this regular expression")
	flags.StringVar(&p.list, "list", "", "take only the VMs in this CSV file, in its order")
	flags.StringVar(&p.name, "name", "", "name of the plan (default: FROM-to-TO)")
	flags.IntVar(&p.waveSize, "wave-size", usualWaveSize, "VMs in each wave")
	cmd.MarkFlagsMutuallyExclusive("match", "list")
	p.output.addTo(cmd)
	return cmd
}

func (p *planning) listed() ([]string, error) {
	file, err := os.Open(p.list)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	names, err := fleet.ReadNames(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.list, err)
	}
	return names, nil
}

// propose takes the VMs that pick finds by these names, or without any all that match.
func (p *planning) propose(ctx context.Context, s *session, pick func(*fleet.Census, []string) error, names []string) (_ *drover.MigrationPlan, census fleet.Census, _ error) {
	to, err := s.find(ctx, "Provider", p.to, &api.ProviderList{})
	if err != nil {
		return nil, census, err
	}
	data, err := s.ask(ctx, http.MethodGet, gateway.DiscoveryPath(s.namespace, p.from), url.Values{"match": {p.match}, "target": {cmp.Or(to.Namespace, s.namespace) + "/" + to.Name}})
	if err := cmp.Or(err, json.Unmarshal(data, &census)); err != nil {
		return nil, census, fmt.Errorf("%s: %w", p.from, err)
	}
	if len(names) > 0 {
		err = pick(&census, names)
	}
	if err != nil || len(census.VMs) == 0 {
		return nil, census, cmp.Or(err, fmt.Errorf("the Provider %s has no such VM", p.from))
	}
	plan := &drover.MigrationPlan{Spec: drover.MigrationPlanSpec{From: p.from, To: *to}}
	plan.SetGroupVersionKind(drover.GroupVersion.WithKind("MigrationPlan"))
	plan.Namespace, plan.Name = s.namespace, cmp.Or(p.name, memo.Name(p.from, "to", p.to))
	fleet.Propose(census, &plan.Spec, p.waveSize)
	return plan, census, nil
}

func (p *planning) run(ctx context.Context, s *session, _ []string) (err error) {
	var names []string
	if p.from == "" || p.to == "" || p.from == p.to || p.waveSize < 1 {
		return errors.New("give two Providers with --from and --to, and a --wave-size from 1 up; see: drover provider list")
	} else if p.list != "" {
		if names, err = p.listed(); err != nil {
			return err
		}
	}
	plan, census, err := p.propose(ctx, s, (*fleet.Census).Select, names)
	if err != nil {
		return err
	}
	for _, f := range fleet.Judge(&plan.Spec, census, func(string) bool { return false }) {
		if f.Severity == api.FindingBlocker {
			fmt.Fprintf(s.err, "blocker for %d: %s: %s\n", len(f.VMs), f.Cause, printable(f.Message))
		}
	}
	fmt.Fprintf(s.err, "%d VMs in %d waves; review the plan, apply it, and run: drover migrate report %s\n", len(plan.Spec.VMs), len(plan.Spec.Waves), plan.Name)
	return new(cmp.Or(p.output, "yaml")).print(s.out, plan, "")
}

func (a *app) reportCommand() *cobra.Command {
	var form string
	cmd := &cobra.Command{
		Use: "report PLAN", Short: "Show what stands in a plan's way, by cause, and how much there is to move", Args: names(1, 1),
		Example: "  drover migrate report vcenter-to-pve\n  drover migrate report vcenter-to-pve -o html >report.html",
	}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		if form = strings.ToLower(form); !slices.Contains([]string{"", "json", "yaml", "csv", "html"}, form) {
			return errors.New("--output: give json, yaml, csv or html")
		}
		var migrations api.VMMigrationList
		plan, err := s.currentPlan(ctx, args[0])
		if err != nil {
			return err
		} else if err := s.client.List(ctx, &migrations, s.scope(false)); err != nil {
			return err
		}
		switch report := fleet.NewReport(plan, migrations.Items); form {
		case "csv":
			return report.CSV(s.out)
		case "html":
			return report.HTML(s.out)
		default:
			return new(format(form)).print(s.out, report, describeReport(report))
		}
	})
	cmd.Flags().StringVarP(&form, "output", "o", "", "print json, yaml, csv or html")
	return cmd
}

func describeReport(r fleet.Report) string {
	text, rate := "", "there is no estimate until a VM has been rehearsed or moved"
	for _, f := range r.Findings {
		vms := strings.Join(f.VMs[:min(len(f.VMs), 5)], ", ")
		if len(f.VMs) > 5 {
			vms += fmt.Sprintf(" and %d more", len(f.VMs)-5)
		}
		text += fmt.Sprintf("%s: %s: %s\n  %s\n", strings.ToLower(f.Severity), f.Cause, f.Message, vms)
	}
	if r.TransferRate > 0 {
		rate = fmt.Sprintf("the estimates are for one VM after another, at the %s/s that was measured", inBytes(r.TransferRate))
	}
	return fmt.Sprintf("%s\n%s\n%d VMs hold about %s; %s\n%s\n", text, describeWaves(r.Waves), len(r.VMs), inBytes(r.Bytes), rate, r.Summary)
}

func describeWaves(waves []drover.WaveStatus) string {
	rows := newTable(false)
	rows.add("", "WAVE", "PHASE", "DATA", "ESTIMATE")
	for _, wave := range waves {
		estimate := "-"
		if wave.Estimate != nil {
			estimate = wave.Estimate.Duration.String()
		}
		rows.add("", wave.Name, string(wave.Phase), inBytes(wave.Bytes), estimate)
	}
	return rows.String()
}
