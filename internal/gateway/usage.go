package gateway

import (
	"errors"
	"net/http"
	"time"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/login"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// usageTime lies between the two readings that rates are made from.
const usageTime = time.Second

// UsagePath answers with a Usage.
func UsagePath(namespace, name string) string { return Path(namespace, name, usage) }

// Usage is a VM's load now. What its hypervisor does not tell is left out.
type Usage struct {
	// CPUs is how many processors it keeps busy.
	CPUs        *float64 `json:"cpus,omitempty"`
	MemoryBytes *uint64  `json:"memoryBytes,omitempty"`
	// These are bytes per second.
	Read     *float64 `json:"read,omitempty"`
	Written  *float64 `json:"written,omitempty"`
	Received *float64 `json:"received,omitempty"`
	Sent     *float64 `json:"sent,omitempty"`
}

func measure(w http.ResponseWriter, r *http.Request, target login.Target) error {
	meters, err := driver.Service[driver.Meters](target.Driver)
	if err != nil {
		return err
	}
	before, err := meters.Measure(r.Context(), target.Owner)
	if errors.Is(err, driver.ErrUnsupported) {
		return driver.Errorf(driver.ErrUnsupported, "this VM's hypervisor tells of no load")
	} else if err != nil {
		return err
	}
	began := time.Now()
	time.Sleep(usageTime)
	after, err := meters.Measure(r.Context(), target.Owner)
	if err != nil {
		return err
	}
	rate := func(of func(*driverv1.Counters) *driverv1.Counter) *float64 {
		switch was, is := of(before), of(after); {
		case was == nil || is == nil || is.GetTotal() < was.GetTotal():
			return nil
		case is.GetPerSecond() > 0:
			return new(is.GetPerSecond())
		default:
			return new((is.GetTotal() - was.GetTotal()) / time.Since(began).Seconds())
		}
	}
	writeJSON(w, http.StatusOK, Usage{
		CPUs: rate((*driverv1.Counters).GetCpu), MemoryBytes: after.MemoryBytes,
		Read: rate((*driverv1.Counters).GetRead), Written: rate((*driverv1.Counters).GetWritten),
		Received: rate((*driverv1.Counters).GetReceived), Sent: rate((*driverv1.Counters).GetSent),
	})
	return nil
}
