//go:build long

package qemu

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/drivertest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

// scene is a VM that runs, and has the snapshots first, of "aaa", and second, of "abb" and with memory. It holds "abc".
type scene struct {
	lab

	m             *driverv1.Machine
	first, second string
}

func (l lab) scene() scene {
	s := scene{lab: l, m: l.inert("vm")}
	l.Launch(s.m)
	l.write(s.m, "aaa")
	s.first = l.take(s.m)
	l.write(s.m, ".bb")
	s.second = l.Snapshot(s.m, drivertest.MemorySpec("s")).GetId()
	l.write(s.m, "..c")
	return s
}

// crasher kills Drover at one step of an errand, and runs meanwhile before the next start.
type crasher func(e errand, meanwhile ...func())

// atEveryStep runs try on a new scene for each step, until one is past the last.
func atEveryStep(t *testing.T, least int, try func(s scene, crash crasher)) {
	l := newLab(t)
	step := 0
	for killed := true; killed; {
		step++
		s := l.scene()
		try(s, func(e errand, meanwhile ...func()) { killed = l.crash(e, fmt.Sprint(step), meanwhile...) })
		for _, state := range check.Must(l.List(t.Context()))(t) {
			check.OK(t, l.Delete(t.Context(), state.GetOwner()))
		}
		check.Equal(t, host.Leftovers(t, l.dir), nil)
		check.Equal(t, host.QEMUs(t, l.dir), nil)
	}
	check.That(t, step > least, "there were only %d steps", step-1)
}

func (s scene) repeat(e errand) {
	s.Helper()
	check.Must(s.Finish(func() (*driverv1.State, error) { return e.call(s.Context(), s.Driver.(*Driver)) }))(s)
}

// runsOn checks that the VM runs, and that what it writes is where the record leads.
func (s scene) runsOn() {
	s.Helper()
	s.Await(s.m, "the guest to run", func(state *driverv1.State) bool { return state.GetPower() == driverv1.Power_POWER_ON })
	s.write(s.m, "...d")
	check.Equal(s, s.content(s.m), "abcd")
}

// leadsBack checks what snapshots hold, and that with them goes all but one layer.
func (s scene) leadsBack(contents map[string]string) {
	s.Helper()
	check.Equal(s, len(s.State(s.m).GetSnapshots()), len(contents))
	var last string
	for id, want := range contents {
		s.RevertTo(s.m, id, false)
		check.Equal(s, s.content(s.m), want)
		s.DropSnapshot(s.m, id)
		last = want
	}
	check.Equal(s, s.content(s.m), last)
	check.Equal(s, s.layerFiles(s.m), 1)
	check.Equal(s, host.Entries(s, filepath.Join(s.vmDir(s.m), snapshotsDir)), nil)
}

func TestLongACrashInASnapshot(t *testing.T) {
	atEveryStep(t, 8, func(s scene, crash crasher) {
		spec := drivertest.MemorySpec("s")
		e, want := snapshotErrand(s.m, spec), "abcd"
		if crash(e); len(s.State(s.m).GetSnapshots()) == 3 {
			want = "abc"
		}
		s.runsOn()
		s.repeat(e)
		check.Equal(t, s.RevertTo(s.m, spec.GetId(), true).GetPower(), driverv1.Power_POWER_ON)
		s.leadsBack(map[string]string{s.first: "aaa", s.second: "abb", spec.GetId(): want})
	})
}

func TestLongACrashInAMerge(t *testing.T) {
	for _, when := range []string{"running", "QEMU is killed too", "QEMU is killed later", "off"} {
		t.Run(when, func(t *testing.T) {
			atEveryStep(t, 6, func(s scene, crash crasher) {
				e := errand{Drop: s.second}
				if e.Owner.Message = s.m.GetOwner(); when == "off" {
					s.Stop(s.m)
				}
				if when == "QEMU is killed too" {
					pid := s.pid()
					crash(e, func() { host.Kill(t, pid) })
				} else {
					crash(e)
				}
				s.Start(s.m)
				if s.write(s.m, "...d"); when == "QEMU is killed later" {
					host.Kill(t, s.pid())
					s.Await(s.m, "the kill", isOff)
					check.Equal(t, s.content(s.m), "abcd")
				}
				s.repeat(e)
				check.Equal(t, s.content(s.m), "abcd")
				check.That(t, s.layerFiles(s.m) <= 3, "there are %d layers", s.layerFiles(s.m))
				s.leadsBack(map[string]string{s.first: "aaa"})
			})
		})
	}
}

func TestLongACrashInARevert(t *testing.T) {
	for _, resume := range []bool{false, true} {
		atEveryStep(t, 4, func(s scene, crash crasher) {
			var e errand
			e.Owner.Message, e.Revert.Message = s.m.GetOwner(), &driverv1.RevertSpec{Snapshot: s.second, Request: "once", Resume: resume}
			crash(e)
			content, done := s.content(s.m), s.State(s.m).GetLastRevert() == "once"
			check.That(t, content == "abb" && (done || resume) || content == "abc" && !done, "the disks hold %q in the state %v", content, s.State(s.m))
			s.repeat(e)
			s.Await(s.m, "its power", func(state *driverv1.State) bool { return (state.GetPower() == driverv1.Power_POWER_ON) == resume })
			check.Equal(t, s.content(s.m), "abb")
			s.leadsBack(map[string]string{s.first: "aaa", s.second: "abb"})
		})
	}
}

func TestLongACrashInARevertKeepsUEFIVariablesWithTheDisks(t *testing.T) {
	l := newLab(t)
	m := l.inert("vm")
	m.Platform = &driverv1.Platform{Uefi: true}
	l.Create(m)
	id, vars := l.take(m), filepath.Join(l.vmDir(m), varsFile(m.GetPlatform()))
	then := check.Must(os.ReadFile(vars))(t)
	step := 1
	for killed := true; killed; step++ {
		check.OK(t, os.WriteFile(vars, make([]byte, len(then)), 0o600))
		var e errand
		e.Owner.Message, e.Revert.Message = m.GetOwner(), &driverv1.RevertSpec{Snapshot: id, Request: fmt.Sprint(step)}
		killed = l.crash(e, fmt.Sprint(step))
		// The next thing that is done to the VM must find them as they belong.
		l.DropSnapshot(m, "absent")
		check.Equal(t, slices.Equal(check.Must(os.ReadFile(vars))(t), then), l.State(m).GetLastRevert() == fmt.Sprint(step))
	}
	check.That(t, step > 3, "only %d steps were crashed", step-2)
}

func TestLongACrashInAClone(t *testing.T) {
	for _, kind := range []driverv1.CloneKind{full, linked} {
		t.Run(kind.String(), func(t *testing.T) {
			atEveryStep(t, 12, func(s scene, crash crasher) {
				spec := drivertest.CloneSpec(s.m, "clone", kind)
				spec.Start, spec.Snapshots = true, []*driverv1.SnapshotCopy{{From: s.first, Id: "copy"}}
				var e errand
				e.Clone.Message = spec
				before, want := host.Leftovers(t, s.dir), "abc"
				crash(e)
				if state, err := s.Get(t.Context(), spec.GetMachine().GetOwner()); err == nil {
					check.That(t, state.GetClone().GetKind() == kind && !isOff(state), "the clone has the state %v", state)
				} else {
					check.Is(t, err, driver.ErrNotFound)
					check.Equal(t, host.Leftovers(t, s.dir), before)
					s.pid()
					want = "abcd"
				}
				s.runsOn()
				s.repeat(e)
				check.Equal(t, s.content(spec.GetMachine()), want)
				s.RevertTo(spec.GetMachine(), "copy", false)
				check.Equal(t, s.content(spec.GetMachine()), "aaa")
				check.OK(t, s.Delete(t.Context(), spec.GetMachine().GetOwner()))
				s.leadsBack(map[string]string{s.first: "aaa", s.second: "abb"})
			})
		})
	}
}

func TestLongALiveMoveIsKilledAtEveryStep(t *testing.T) {
	from, to := newLab(t), newLab(t)
	step := 0
	for killed := true; killed; {
		step++
		j := newJourney(from, to, func(*driverv1.Machine) {})
		var e errand
		e.Move.Message = j.request()
		if killed = from.crash(e, fmt.Sprint(step)); !isOff(from.State(j.m)) {
			j.hasStayed()
			from.write(j.m, "a")
		}
		check.OK(t, j.move(t.Context(), j.request()))
		check.That(t, isOff(from.State(j.m)), "the source runs on")
		check.Equal(t, to.content(j.twin), "abb")
		check.OK(t, errors.Join(from.Delete(t.Context(), j.m.GetOwner()), to.Delete(t.Context(), j.twin.GetOwner())))
	}
	check.That(t, step > 15, "there were only %d steps", step-1)
}
