package fleet

import (
	"cmp"
	_ "embed"
	"encoding/base64"
	"encoding/csv"
	"fmt"
	"html/template"
	"io"
	"strings"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
)

// Report is a plan as a change board reads it.
type Report struct {
	Plan    string `json:"plan"`
	From    string `json:"from"`
	To      string `json:"to"`
	Summary string `json:"summary"`
	Bytes   int64  `json:"bytes"`
	// TransferRate is zero until it has been measured.
	TransferRate int64                `json:"transferRate"`
	Findings     []drover.PlanFinding `json:"findings"`
	Waves        []drover.WaveStatus  `json:"waves"`
	VMs          []ReportedVM         `json:"vms"`
}

// ReportedVM is one of its lines.
type ReportedVM struct {
	drover.PlannedVMStatus

	Title     string                  `json:"title"`
	Wave      string                  `json:"wave"`
	Mode      string                  `json:"mode"`
	Findings  []api.MigrationFinding  `json:"findings,omitempty"`
	Rehearsal *api.MigrationRehearsal `json:"rehearsal,omitempty"`
}

// NewReport takes the VMMigrations of the plan's namespace.
func NewReport(plan *drover.MigrationPlan, migrations []api.VMMigration) Report {
	spec, status := &plan.Spec, &plan.Status
	r := Report{Plan: plan.Name, From: spec.From, To: spec.To.Name, Summary: status.Message, TransferRate: status.TransferRate, Findings: status.Findings, Waves: status.Waves}
	lines := map[string]*ReportedVM{}
	r.VMs = make([]ReportedVM, len(status.VMs))
	for i, vm := range status.VMs {
		r.VMs[i], lines[vm.Name], r.Bytes = ReportedVM{PlannedVMStatus: vm, Title: vm.Name}, &r.VMs[i], r.Bytes+vm.Bytes
	}
	line := func(name string) *ReportedVM { return cmp.Or(lines[name], &ReportedVM{}) }
	for _, planned := range spec.VMs {
		line(planned.Name).Title, line(planned.Name).Mode = cmp.Or(planned.Title, planned.Name), cmp.Or(planned.Mode, api.MigrationCold)
	}
	for _, wave := range spec.Waves {
		for _, name := range wave.VMs {
			line(name).Wave = wave.Name
		}
	}
	for _, f := range status.Findings {
		for _, name := range f.VMs {
			line(name).Findings = append(line(name).Findings, f.MigrationFinding)
		}
	}
	for _, migration := range migrations {
		if name := migration.Spec.Source.VMRef.Name; migration.Name == MigrationName(plan, name) {
			line(name).Rehearsal = migration.Status.Rehearsal
		}
	}
	return r
}

// CSV has a row for each VM.
func (r Report) CSV(out io.Writer) error {
	rows := [][]string{{"VM", "Object", "Wave", "Mode", "Bytes", "Phase", "Blockers", "Warnings", "Message"}}
	for _, vm := range r.VMs {
		by := map[string][]string{}
		for _, f := range vm.Findings {
			by[f.Severity] = append(by[f.Severity], f.Cause+": "+f.Message)
		}
		row := []string{vm.Title, vm.Name, vm.Wave, vm.Mode, fmt.Sprint(vm.Bytes), string(vm.Phase), strings.Join(by[api.FindingBlocker], "\n"), strings.Join(by[api.FindingWarning], "\n"), vm.Message}
		for i, cell := range row {
			// A spreadsheet would take these for formulas.
			if start := strings.TrimSpace(cell); start != "" && strings.ContainsAny(start[:1], "=+-@") {
				row[i] = "'" + cell
			}
		}
		rows = append(rows, row)
	}
	return csv.NewWriter(out).WriteAll(rows)
}

//go:embed report.html
var pageText string

var page = template.Must(template.New("").Funcs(template.FuncMap{
	"size": Size,
	"jpeg": func(data []byte) template.URL {
		return template.URL("data:image/jpeg;base64," + base64.StdEncoding.EncodeToString(data)) //nolint:gosec // It is base64.
	},
}).Parse(pageText))

// HTML is one page that loads nothing.
func (r Report) HTML(out io.Writer) error { return page.Execute(out, r) }

// Size is for people.
func Size(bytes int64) string {
	if bytes < 1<<30 {
		return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
	}
	return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
}
