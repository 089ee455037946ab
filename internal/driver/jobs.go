package driver

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// JobPatience is how long a call waits for work on a disk before it leaves that to go on alone.
const JobPatience = 10 * time.Second

// Jobs runs work on VMs' disks, which may take as long as writing them. Its callers hold the VM's turn.
type Jobs struct {
	Life     *Life
	Patience time.Duration

	// bySlot holds a *job for each Slot, and failures the error of each failure that its caller has yet to hear of.
	bySlot, failures sync.Map
}

type job struct {
	owner   *driverv1.Owner
	request string
	meter   Meter
	cancel  context.CancelFunc
	done    chan struct{}
	err     error
}

type failure struct{ slot, id, request string }

// Do is Run for the work of Apply.
func (s *Jobs) Do(ctx context.Context, owner *driverv1.Owner, work func(context.Context) error) error {
	return s.Run(ctx, owner, "", func(ctx context.Context, _ *Meter) error { return work(ctx) })
}

// Run does work, which must be safe to repeat, after any that an earlier call left for this VM. It fails with
// ErrUnderWay if that takes too long. A failure goes only to a call with the same owner and request.
func (s *Jobs) Run(ctx context.Context, owner *driverv1.Owner, request string, work func(context.Context, *Meter) error) error {
	if err := s.Idle(ctx, owner); err != nil {
		return err
	}
	mine := failure{Slot(owner), owner.GetId(), request}
	if _, failed := s.failures.Load(mine); !failed {
		// Only the call that begins the work waits for it, so long work holds no caller for long.
		if err := s.await(ctx, s.begin(owner, request, work), s.Patience); err != nil {
			return err
		}
	}
	found, _ := s.failures.LoadAndDelete(mine)
	err, _ := found.(error)
	return err
}

// Idle fails with ErrUnderWay while work on the VM goes on.
func (s *Jobs) Idle(ctx context.Context, owner *driverv1.Owner) error {
	if j := s.of(owner); j != nil {
		return s.await(ctx, j, s.Patience/100)
	}
	return nil
}

func (s *Jobs) await(ctx context.Context, j *job, patience time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(patience):
		return Errorf(ErrUnderWay, "the VM's disks are being written")
	case <-j.done:
	}
	if s.bySlot.Delete(Slot(j.owner)); j.err != nil {
		s.failures.Store(failure{Slot(j.owner), j.owner.GetId(), j.request}, j.err)
	}
	return nil
}

// Abandon ends the work on an owner's disks or, if any are named, only that of these requests. It waits until that has
// stopped, and forgets how it ended.
func (s *Jobs) Abandon(owner *driverv1.Owner, requests ...string) {
	meant := func(request string) bool { return len(requests) == 0 || slices.Contains(requests, request) }
	if j := s.of(owner); j != nil && proto.Equal(j.owner, owner) && meant(j.request) {
		j.cancel()
		<-j.done
		s.bySlot.Delete(Slot(owner))
	}
	for key := range s.failures.Range {
		if f := key.(failure); f.slot == Slot(owner) && f.id == owner.GetId() && meant(f.request) {
			s.failures.Delete(key)
		}
	}
}

// Progress is that of the work under way on an owner's disks, or nil. It needs no turn.
func (s *Jobs) Progress(owner *driverv1.Owner) *driverv1.Progress {
	j := s.of(owner)
	if j == nil || !proto.Equal(j.owner, owner) {
		return nil
	}
	select {
	case <-j.done:
		return nil
	default:
		return j.meter.read()
	}
}

func (s *Jobs) of(owner *driverv1.Owner) *job {
	found, _ := s.bySlot.Load(Slot(owner))
	j, _ := found.(*job)
	return j
}

func (s *Jobs) begin(owner *driverv1.Owner, request string, work func(context.Context, *Meter) error) *job {
	life, cancel := context.WithCancel(s.Life)
	j := &job{owner: owner, request: request, cancel: cancel, done: make(chan struct{})}
	s.bySlot.Store(Slot(owner), j)
	s.Life.Go(func() {
		defer close(j.done)
		defer cancel()
		j.err = work(life, &j.meter)
	})
	return j
}

// Meter is where work says how far it has come.
type Meter struct {
	mu        sync.Mutex
	transfers []*driverv1.Transfer
}

// Set reports on the Transfer with this name. They are listed in the order of their first reports.
func (m *Meter) Set(name string, done, total uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	transfer := &driverv1.Transfer{Name: name, DoneBytes: min(done, total), TotalBytes: total}
	if i := slices.IndexFunc(m.transfers, func(t *driverv1.Transfer) bool { return t.GetName() == name }); i >= 0 {
		m.transfers[i] = transfer
	} else {
		m.transfers = append(m.transfers, transfer)
	}
}

func (m *Meter) read() *driverv1.Progress {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &driverv1.Progress{Transfers: slices.Clone(m.transfers)}
}
