package drivertest

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

// brief is the deadline of a call that cannot succeed.
const brief = 300 * time.Millisecond

func (r *Rig) briefly(call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(r.Context(), brief)
	defer cancel()
	began := time.Now()
	err := call(ctx)
	check.That(r, time.Since(began) < driver.DefaultConnections.Timeout, "the call outlasted its context, and gave %v", err)
	return err
}

func (r *Rig) awaitHealth() {
	r.Helper()
	check.Eventually(r, "the hypervisor's return", func() (bool, any) {
		err := check.Err(r.Describe(r.Context()))
		if err == nil {
			err = check.Err(r.List(r.Context()))
		}
		return err == nil, err
	})
}

func survivesACut(r *Rig) {
	m, absent := r.Machine("a", "vm"), r.Machine("a", "absent")
	id := r.Launch(m).GetId()
	r.hypervisor.Link.Cut()
	defer r.hypervisor.Link.Mend()
	check.Is(r, check.Err(r.Describe(r.Context())), driver.ErrUnavailable)
	r.awaitGet(m, driver.ErrUnavailable)
	for _, err := range slices.Concat(r.everyCall(m), r.everyCall(absent), []error{check.Err(r.List(r.Context()))}) {
		check.Is(r, err, driver.ErrUnavailable)
	}
	if operator := r.hypervisor.Operator; operator != nil {
		operator.SetPower(id, false)
		r.hypervisor.Link.Mend()
		r.awaitHealth()
		r.Await(m, "what happened meanwhile", func(s *driverv1.State) bool { return s.GetPower() == off })
		operator.SetPower(id, true)
		r.Await(m, "an event on the new connection", func(s *driverv1.State) bool { return s.GetPower() == on })
	}

	// A driver that has never seen its hypervisor knows nothing either.
	r.Reopen(r.hypervisor.Link.Cut)
	for _, err := range r.everyCall(m) {
		check.Is(r, err, driver.ErrUnavailable)
	}
	r.hypervisor.Link.Mend()
	r.awaitHealth()
	check.Equal(r, r.State(m).GetId(), id)
}

func survivesAFreeze(r *Rig) {
	m := r.Machine("a", "vm")
	r.Create(m)
	r.hypervisor.Link.Freeze()
	defer r.hypervisor.Link.Mend()
	check.Fails(r, r.briefly(func(ctx context.Context) error { return check.Err(r.Describe(ctx)) }))
	err := r.briefly(func(ctx context.Context) error { return r.Delete(ctx, m.GetOwner()) })
	check.That(r, err != nil && !errors.Is(err, driver.ErrNotFound), "a deletion that cannot have been seen gave %v", err)
	r.Reopen(r.hypervisor.Link.Cut, r.hypervisor.Link.Mend)
	r.awaitHealth()
	r.State(m)
}

// survivesALostAnswer breaks ever later answers of a create, until there are no more to break.
func survivesALostAnswer(r *Rig) {
	defer r.hypervisor.Link.Mend()
	for n, broke := 1, true; broke; n += 1 + n/2 {
		m := r.Machine("a", "vm")
		r.hypervisor.Link.CutAt(n)
		broke = check.Err(r.Submit(m, driverv1.IfAbsent_IF_ABSENT_CREATE)) != nil
		if n == 2 {
			r.hypervisor.Link.Mend()
		} else {
			r.Reopen(r.hypervisor.Link.Mend)
		}
		check.Eventually(r, "the second try", func() (bool, any) {
			_, err := r.Submit(m, driverv1.IfAbsent_IF_ABSENT_CREATE)
			return err == nil, err
		})
		check.Equal(r, len(check.Must(r.List(r.Context()))(r)), 1)
		if r.deleteAll(); r.hypervisor.Operator != nil {
			r.nothingIsLeft()
		}
	}
}
