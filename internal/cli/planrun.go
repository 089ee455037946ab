package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	"github.com/drover-vm/drover/internal/memo"
)

// findPlan returns nil if there is none that its caller may see.
func (s *session) findPlan(ctx context.Context, name string) (*drover.MigrationPlan, error) {
	plan := &drover.MigrationPlan{}
	err := s.client.Get(ctx, client.ObjectKey{Namespace: s.namespace, Name: name}, plan)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil, nil //nolint:nilnil // The name may be a VM's.
	}
	return plan, err
}

func isCurrent(plan *drover.MigrationPlan) bool {
	return plan.Status.ObservedGeneration == plan.Generation && plan.Annotations[drover.AnnotationRequest] == ""
}

// currentPlan waits until its status tells of its spec.
func (s *session) currentPlan(ctx context.Context, name string) (*drover.MigrationPlan, error) {
	plan := &drover.MigrationPlan{}
	if err := s.client.Get(ctx, client.ObjectKey{Namespace: s.namespace, Name: name}, plan); apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no MigrationPlan %s in the namespace %s; apply one from: drover migrate plan", name, s.namespace)
	} else if err != nil {
		return nil, err
	}
	ctx, cancel := patience{timeout: 5 * time.Minute}.within(ctx)
	defer cancel()
	return track(ctx, s, name, plan, &drover.MigrationPlanList{}, func(plan *drover.MigrationPlan, _ *meter) (bool, error) { return isCurrent(plan), nil })
}

// steering is a request to some waves of a plan.
type steering struct {
	patience patience
	waves    []string
}

func (o *steering) addWavesTo(cmd *cobra.Command, usual string) {
	cmd.Flags().StringSliceVar(&o.waves, "wave", nil, "the waves of a plan (default: "+usual+")")
}

// choose checks the waves that are named. Without any, it takes those in one of these phases, and with first only one.
func (o *steering) choose(plan *drover.MigrationPlan, first bool, phases ...drover.PlanPhase) error {
	var all, fitting []string
	for _, wave := range plan.Status.Waves {
		if all = append(all, wave.Name); slices.Contains(phases, wave.Phase) && (!first || len(fitting) == 0) {
			fitting = append(fitting, wave.Name)
		}
	}
	for _, name := range o.waves {
		if !slices.Contains(all, name) {
			return fmt.Errorf("--wave: the plan has no wave %s; it has %s", name, strings.Join(all, ", "))
		}
	}
	if len(o.waves) == 0 {
		o.waves = fitting
	}
	if len(o.waves) == 0 {
		return fmt.Errorf("no wave is fit for that: %s; see: drover migrate status %s", plan.Status.Message, plan.Name)
	}
	return nil
}

// steer asks for something, and follows the waves until each is held or in one of the phases of goal.
func (o *steering) steer(ctx context.Context, s *session, plan *drover.MigrationPlan, verb string, goal ...drover.PlanPhase) error {
	before := plan.DeepCopy()
	if memo.Set(plan, drover.AnnotationRequest, verb+" "+strings.Join(o.waves, " ")); verb != "rollback" {
		plan.Spec.Paused, plan.Spec.Started = false, plan.Spec.Started || verb != "test"
	}
	if err := s.client.Patch(ctx, plan, client.MergeFrom(before)); err != nil || o.patience.noWait {
		return err
	}
	ctx, cancel := o.patience.within(ctx)
	defer cancel()
	bars := s.newVMBars()
	plan, err := track(ctx, s, plan.Name, plan, &drover.MigrationPlanList{}, func(plan *drover.MigrationPlan, _ *meter) (bool, error) {
		if !isCurrent(plan) {
			return false, nil
		}
		bars.show(plan.Status.VMs)
		return plan.Spec.Paused && verb != "rollback" || !slices.ContainsFunc(plan.Status.Waves, func(w drover.WaveStatus) bool {
			return slices.Contains(o.waves, w.Name) && !slices.Contains(goal, w.Phase) && !isHeld(w)
		}), nil
	})
	bars.close()
	for _, wave := range plan.Status.Waves {
		if err == nil && slices.Contains(o.waves, wave.Name) && isHeld(wave) {
			err = fmt.Errorf("%s: %s; see: drover migrate status %s", wave.Name, wave.Message, plan.Name)
		}
	}
	fmt.Fprint(s.out, describeWaves(plan.Status.Waves))
	return err
}

func isHeld(wave drover.WaveStatus) bool {
	return wave.Phase == drover.PlanFailed || wave.Phase == drover.PlanBlocked
}

var unmoved = []drover.PlanPhase{drover.PlanPending, drover.PlanCopying, drover.PlanRehearsing, drover.PlanStaged}

func (a *app) startPlanCommand() *cobra.Command {
	var (
		o    steering
		test bool
	)
	cmd := &cobra.Command{
		Use: "start PLAN", Short: "Start a plan, go on after a pause, or try again what has failed or was rolled back", Args: names(1, 1),
		Example: "  drover migrate start vcenter-to-pve --test --wave wave-1\n  drover migrate start vcenter-to-pve",
	}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		plan, err := s.currentPlan(ctx, args[0])
		if err != nil {
			return err
		} else if err := o.choose(plan, false, append([]drover.PlanPhase{drover.PlanBlocked, drover.PlanFailed, drover.PlanCuttingOver, drover.PlanRolledBack}, unmoved...)...); err != nil {
			return err
		} else if test {
			return o.steer(ctx, s, plan, "test", drover.PlanStaged, drover.PlanMoved)
		}
		return o.steer(ctx, s, plan, "start", drover.PlanStaged, drover.PlanMoved)
	})
	cmd.Flags().BoolVar(&test, "test", false, "rehearse: boot a disposable copy of each VM while its source runs on")
	o.addWavesTo(cmd, "all that have not moved")
	o.patience.addLongTo(cmd)
	return cmd
}

func (a *app) pausePlanCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "pause PLAN", Short: "Have a plan begin nothing more; what is under way goes on", Args: names(1, 1), Example: "  drover migrate pause vcenter-to-pve"}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		plan, err := s.currentPlan(ctx, args[0])
		if err != nil {
			return err
		}
		before := plan.DeepCopy()
		plan.Spec.Paused = true
		if err := s.client.Patch(ctx, plan, client.MergeFrom(before)); err != nil {
			return err
		} else if _, err := s.currentPlan(ctx, plan.Name); err != nil {
			return err
		}
		_, err = fmt.Fprintf(s.out, "%s is paused; to go on, run: drover migrate start %[1]s\n", plan.Name)
		return err
	})
	return cmd
}

func (a *app) planStatusCommand() *cobra.Command {
	var output format
	cmd := &cobra.Command{Use: "status PLAN", Short: "Show how far a plan's waves and VMs have come", Args: names(1, 1), Example: "  drover migrate status vcenter-to-pve"}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		plan, err := s.currentPlan(ctx, args[0])
		if err != nil {
			return err
		}
		rows := newTable(false)
		rows.add("", "VM", "PHASE", "PROGRESS", "DATA", "MESSAGE")
		for _, vm := range plan.Status.VMs {
			done := int(vm.Percentage) / 5
			rows.add("", vm.Name, string(vm.Phase), "["+strings.Repeat("=", done)+strings.Repeat(" ", 20-done)+"]", inBytes(vm.Bytes), vm.Message)
		}
		return output.print(s.out, plan.Status, rows.String()+"\n"+describeWaves(plan.Status.Waves)+"\n"+plan.Status.Message+"\n")
	})
	output.addTo(cmd)
	return cmd
}

func (o *steering) cutPlanOver(ctx context.Context, s *session, name string) error {
	plan, err := s.currentPlan(ctx, name)
	if err != nil {
		return err
	} else if err := o.choose(plan, true, append([]drover.PlanPhase{drover.PlanCuttingOver}, unmoved...)...); err != nil {
		return err
	}
	return o.steer(ctx, s, plan, "cutover", drover.PlanMoved, drover.PlanRolledBack)
}

func (o *steering) rollPlanBack(ctx context.Context, s *session, name string, confirm func() error) error {
	plan, err := s.currentPlan(ctx, name)
	if len(o.waves) == 0 {
		return cmp.Or(err, errors.New("name the wave to roll back with --wave"))
	} else if err != nil {
		return err
	} else if err := o.choose(plan, false); err != nil {
		return err
	}
	fmt.Fprintf(s.err, "warning: this destroys the targets of %s, and all that they have written is lost\n", strings.Join(o.waves, ", "))
	if err := confirm(); err != nil {
		return err
	}
	return o.steer(ctx, s, plan, "rollback", drover.PlanRolledBack)
}

// vmBars has a bar for each VM that is at work on a terminal, and elsewhere a line for each change of phase.
type vmBars struct {
	s      *session
	screen *mpb.Progress
	bars   map[string]*vmBar
	phases map[string]drover.PlanPhase
}

type vmBar struct {
	*mpb.Bar

	phase atomic.Value
}

func (s *session) newVMBars() *vmBars {
	b := &vmBars{s: s, bars: map[string]*vmBar{}, phases: map[string]drover.PlanPhase{}}
	if _, isTerminal := terminal(s.err); isTerminal {
		b.screen = mpb.New(mpb.WithOutput(s.err), mpb.WithWidth(30))
	}
	return b
}

func (b *vmBars) show(vms []drover.PlannedVMStatus) {
	for _, vm := range vms {
		was, known := b.phases[vm.Name]
		atWork := slices.Contains([]drover.PlanPhase{drover.PlanCopying, drover.PlanRehearsing, drover.PlanCuttingOver}, vm.Phase)
		switch b.phases[vm.Name] = vm.Phase; {
		case b.screen == nil:
			if was != vm.Phase && (known || atWork) {
				fmt.Fprintln(b.s.err, strings.TrimSuffix(vm.Name+": "+string(vm.Phase)+": "+printable(vm.Message), ": "))
			}
		case atWork:
			b.draw(vm)
		case b.bars[vm.Name] != nil:
			b.bars[vm.Name].Abort(true)
			delete(b.bars, vm.Name)
		}
	}
}

func (b *vmBars) draw(vm drover.PlannedVMStatus) {
	bar := cmp.Or(b.bars[vm.Name], &vmBar{})
	if bar.phase.Store(string(vm.Phase)); bar.Bar == nil {
		bar.Bar, b.bars[vm.Name] = b.screen.AddBar(0, mpb.PrependDecorators(decor.Name(vm.Name+" ", decor.WCSyncWidthR)),
			mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return bar.phase.Load().(string) }))), bar
		bar.SetTotal(100, false)
	}
	bar.SetCurrent(int64(vm.Percentage))
}

func (b *vmBars) close() {
	for _, bar := range b.bars {
		bar.Abort(true)
	}
	if b.screen != nil {
		b.screen.Wait()
	}
}
