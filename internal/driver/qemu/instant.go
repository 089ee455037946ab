package qemu

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/guest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// renewalTime is how long a guest gets to take its new identity.
const renewalTime = time.Minute

func (c *cloning) whyNotInstant(ctx context.Context) (cause string, _ error) {
	has, run := c.source.has()
	switch {
	case run == nil || c.spec.GetSnapshot() != "":
		return "its source is not a running VM", nil
	case has.GetWindows() || c.spec.GetSysprep() != nil:
		return "Windows takes a new identity only as it starts", nil
	}
	if cause = cmp.Or(otherHardware(has, c.m), unfitNIC(c.m), c.source.silence()); cause != "" {
		return cause, nil
	}
	cause, err := c.source.whyNoMemory(ctx, run)
	if cause != "" {
		cause = "its source's memory cannot be saved, as " + cause
	}
	return cause, err
}

// shape is what a guest that runs has seen of a Machine, and would miss. Devices are known by name.
func shape(m *driverv1.Machine) *driverv1.Machine {
	s := &driverv1.Machine{
		Cpus: m.GetCpus(), MemoryMib: m.GetMemoryMib(), Platform: cmp.Or(m.GetPlatform(), &driverv1.Platform{}), BootOrder: hardware.BootOrder(m),
		Profile:     hardware.Shape(m.GetProfile()),
		HostDevices: m.GetHostDevices(), Gpus: m.GetGpus(), ExtraConfig: map[string]string{hardware.CPUModelKey: m.GetExtraConfig()[hardware.CPUModelKey]},
	}
	for _, d := range m.GetDisks() {
		s.Disks = append(s.Disks, &driverv1.Volume{Id: d.GetName(), Medium: d.GetMedium(), Scsi: d.GetScsi()})
	}
	for _, drive := range m.GetCdroms() {
		s.Cdroms = append(s.Cdroms, &driverv1.Cdrom{Name: drive.GetName(), ImageId: drive.GetImageId()})
	}
	for _, nic := range m.GetNics() {
		// QEMU's own network is a device, and has state.
		model := fmt.Sprint(nicModel(m, nic), usesSlirp(m, nic), cmp.Or(nic.GetNetwork().GetMtu(), 1500), portOf(m, nic, 0, false).InKernel())
		s.Nics = append(s.Nics, &driverv1.Nic{Name: nic.GetName(), Model: model, Tuning: nic.GetTuning()})
	}
	return s
}

func otherHardware(source, clone *driverv1.Machine) string {
	if fields := driver.RestartFields(shape(source), shape(clone)); len(fields) > 0 {
		return "its source runs with other hardware: " + strings.Join(fields, ", ")
	}
	return ""
}

func unfitNIC(m *driverv1.Machine) string {
	for _, nic := range m.GetNics() {
		switch {
		case nicModel(m, nic) != virtioNIC:
			return "only a virtio NIC keeps a new MAC when the guest restarts"
		case usesSlirp(m, nic) && len(nic.GetForwards()) > 0:
			return "on the default network its ports would lead to the address that the source's MAC has leased"
		}
	}
	return ""
}

// fork runs the clone on from its source's memory, with its links down until the guest has an identity of its own. If
// that fails the clone is off, and its disks are good for a cold start.
func (c *cloning) fork(ctx context.Context) (cause string, _ error) {
	theirs := c.loan.state.Memory.Boot
	saved, err := c.v.inherit(c.m, *c.loan.state.Memory, c.source.current().MachineType)
	if err != nil {
		return "", err
	}
	for _, ours := range saved.Boot.Machine.GetDisks() {
		// The guest hears of a larger disk at its next start.
		ours.SizeBytes = min(ours.GetSizeBytes(), counterpart(c.loan.info.GetDisks(), ours).GetSizeBytes())
	}
	var netdevs []string
	for _, nic := range c.m.GetNics() {
		netdevs = append(netdevs, netID(saved.Boot.Ports[nicKey(nic)]))
	}
	if _, err := c.loan.memory.Seek(0, io.SeekStart); err != nil {
		return "", err
	}
	run, err := c.v.resume(ctx, saved, c.loan.memory, c.loan.passphrase, netdevs, func(*record) {})
	if err == nil {
		err = c.renew(ctx, run, theirs.Machine.Machine)
	}
	switch {
	case err == nil:
		if err := run.setLinks(ctx, netdevs, true); err != nil {
			return "", err
		}
		c.v.look(ctx, run)
		return "", nil
	case ctx.Err() != nil, errors.Is(c.d.explain(err), driver.ErrExhausted):
		return "", err
	}
	return err.Error(), c.v.kill(ctx)
}

func (c *cloning) renew(ctx context.Context, run *instance, source *driverv1.Machine) error {
	patience, cancel := context.WithTimeout(ctx, renewalTime)
	defer cancel()
	command, input := guest.Renewal(source, c.m)
	var said strings.Builder
	code, err := guest.Exec(patience, run.agent, command, bytes.NewReader(input), io.Discard, &said)
	if c.d.step("renewal"); err == nil && code == 0 {
		return nil
	} else if err == nil {
		err = fmt.Errorf("it said %.300q", strings.TrimSpace(said.String()))
	}
	// The power is about to be cut, and this leaves the disks as a linked clone's would be.
	patience, cancel = context.WithTimeout(ctx, flushTime)
	defer cancel()
	_ = guest.Freeze(patience, run.agent)
	return fmt.Errorf("the guest did not take a new identity: %w", err)
}
