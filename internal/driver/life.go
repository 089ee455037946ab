package driver

import (
	"context"
	"sync"
)

// Life is a driver's context, which ends at its Close, and the work that Close waits for.
type Life struct {
	context.Context

	end  context.CancelCauseFunc
	mu   sync.Mutex
	work sync.WaitGroup
}

// NewLife has the values of ctx, and outlasts it.
func NewLife(ctx context.Context) *Life {
	l := &Life{}
	l.Context, l.end = context.WithCancelCause(context.WithoutCancel(ctx))
	return l
}

// TryGo runs work in the background. Once the life has ended it does not, and returns why.
func (l *Life) TryGo(work func()) error {
	done, err := l.Join()
	if err == nil {
		go func() {
			defer done()
			work()
		}()
	}
	return err
}

// Join counts the caller's own work until done is called. Once the life has ended it does not, and returns why.
func (l *Life) Join() (done func(), _ error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.Err() != nil {
		return nil, context.Cause(l)
	}
	l.work.Add(1)
	return l.work.Done, nil
}

// Go is for work that has to run in any case. Once the life has ended, it finds that out at its first step.
func (l *Life) Go(work func()) {
	if l.TryGo(work) != nil {
		go work()
	}
}

// End says whether it is the first to end the life. cause may be nil.
func (l *Life) End(cause error) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.end(cause)
	return l.Err() == nil
}

// Wait returns once all work has, which must come after End.
func (l *Life) Wait() { l.work.Wait() }
