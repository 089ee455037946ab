package libvirt

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	lv "github.com/digitalocean/go-libvirt"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/libvirt/domain"
	"github.com/drover-vm/drover/internal/driver/libvirt/rpc"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// fence comes before its record is written, so that a domain with one never starts with its host.
func (o op) fence(v *vm, r *domain.Record) error {
	if r.Machine.GetFence() == "" {
		if r.Copied = r.Copied && v.live == nil; !r.Autostart {
			return nil
		}
		r.Autostart = false
		return o.DomainSetAutostart(v.handle, 1)
	}
	if starts, err := o.DomainGetAutostart(v.handle); err != nil || starts == 0 {
		return err
	}
	// The note comes first, as afterwards nothing shows that it was on.
	noted := v.record.Clone()
	noted.Autostart, r.Autostart = true, true
	if err := o.writeRecord(v, noted, lv.DomainAffectConfig); err != nil {
		return err
	}
	return o.DomainSetAutostart(v.handle, 0)
}

// invitation tells a source's driver where its guest is to go.
type invitation struct {
	URI    string `json:"uri"`
	Domain string `json:"domain"`
}

// Invite implements driver.Live.
func (d *Driver) Invite(ctx context.Context, owner *driverv1.Owner) (text []byte, _ error) {
	_, err := d.changeVM(ctx, owner, func(o op, v *vm) (err error) {
		if v.live == nil {
			if err := cmp.Or(o.admitMemory(v.record.Machine), o.d.claim(v.handle.UUID, v.record.Clone()), o.confined(v.def), o.provideLogs()); err != nil {
				return err
			} else if err := o.wire(v.handle.UUID, v.record, v.def, true); err != nil {
				return err
			}
		}
		text, err = json.Marshal(invitation{d.dialer.URI(), v.text})
		return err
	})
	return text, err
}

// Move implements driver.Live. The source's libvirtd does all the work, so that it ends well or not at all without us.
func (d *Driver) Move(ctx context.Context, request *driverv1.MoveRequest) (*driverv1.MoveResponse, error) {
	var (
		to         invitation
		handle     lv.Domain
		parameters []lv.TypedParam
	)
	_, err := d.changeVM(ctx, request.GetOwner(), func(o op, v *vm) (err error) {
		switch reason := lv.DomainShutoffReason(v.reason); {
		case v.live != nil && json.Unmarshal(request.GetInvitation(), &to) != nil:
			err = driver.Errorf(driver.ErrUnsupported, "a libvirt Provider is one host, and a VM moves live only to another such Provider")
		case v.live != nil:
			handle = v.handle
			parameters, err = o.prepareMove(v, to, request.GetBytesPerSecond())
		case v.record.Copied && reason == lv.DomainShutoffUnknown:
			err = errors.New("the VM is off, and libvirt has forgotten whether it had moved by then")
		case !v.record.Copied || reason != lv.DomainShutoffMigrated:
			err = driver.Errorf(driver.ErrInvalid, "the VM is off")
		}
		return err
	})
	if err != nil || parameters == nil {
		return &driverv1.MoveResponse{}, err
	}
	// The call itself is not given up, as only its end says on which host the guest runs.
	defer context.AfterFunc(ctx, func() { _ = d.do(d.life, func(o op) error { return o.DomainAbortJob(handle) }) })()
	moved := &driverv1.MoveResponse{}
	return moved, d.do(d.life, func(o op) error {
		flags := lv.MigrateLive | lv.MigratePeer2peer | lv.MigrateNonSharedDisk | lv.MigrateAutoConverge | lv.MigrateAbortOnError
		err := o.Within(copyTime, func() error {
			return errorOf(o.DomainMigratePerform3Params(handle, lv.OptString{to.URI}, parameters, nil, flags))
		})
		if rpc.Refused(err) {
			return driver.Errorf(driver.ErrInvalid, "libvirt could not move the VM, which runs on where it was: %v", err)
		} else if err != nil {
			return err
		}
		_, figures, _ := o.DomainGetJobStats(handle, lv.DomainJobStatsCompleted)
		for _, figure := range figures {
			if figure.Field == "downtime" {
				moved.DowntimeMs, _ = figure.Value.I.(uint64)
			}
		}
		return o.d.holding(o.ctx, handle.UUID, func() error { return errorOf(o.refresh(handle.UUID)) })
	})
}

func (o op) prepareMove(v *vm, to invitation, bytesPerSecond uint64) ([]lv.TypedParam, error) {
	var job int32
	err := o.Within(time.Minute, func() (err error) {
		job, _, err = o.DomainGetJobStats(v.handle, 0)
		return err
	})
	if err != nil || lv.DomainJobType(job) != lv.DomainJobNone || v.record.Work != nil {
		return nil, cmp.Or(err, driver.Errorf(driver.ErrUnderWay, "libvirt is moving the VM, or has another job for it"))
	}
	text, err := o.DomainGetXMLDesc(v.handle, lv.DomainXMLMigratable|lv.DomainXMLSecure)
	if err != nil {
		return nil, err
	}
	def, err := domain.Rehoused(text, v.record, to.Domain)
	if err != nil {
		return nil, err
	}
	r := v.record.Clone()
	// libvirt renames a domain by its parameter alone.
	name := def.Name
	def.Name, r.Copied = v.live.Name, true
	return []lv.TypedParam{
		{Field: "destination_name", Value: *lv.NewTypedParamValueString(name)},
		{Field: "destination_xml", Value: *lv.NewTypedParamValueString(written(def))},
		{Field: "bandwidth", Value: *lv.NewTypedParamValueUllong((bytesPerSecond + 1<<20 - 1) >> 20)},
	}, o.writeRecord(v, r, lv.DomainAffectConfig)
}
