package libvirt

import (
	"cmp"
	"context"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/libvirt/domain"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// plan decides what the clone is made from, and writes that into its record. The source waits only for this: data is
// copied later, from layers that no longer change.
func (c *cloning) plan() error {
	if c.source == nil {
		c.giveWay(linked, "its source is not a running VM")
		c.chooseKind(domain.Origin{})
		return c.pin(domain.Origin{})
	}
	owner := c.spec.GetSource()
	return findSource(c.d.aside(c.ctx, owner, func(ctx context.Context) error { return c.d.attempt(ctx, owner, c.meter, c.planFrom) }))
}

func (c *cloning) planFrom(source *task) error {
	if err := source.ready(); err != nil {
		return err
	}
	c.source = source.v
	origin, err := source.v.record.Origin(c.spec)
	if err != nil {
		return err
	}
	fromNow := c.spec.GetSnapshot() == ""
	if fromNow {
		m := source.v.attached()
		origin.At.Info.Message = &driverv1.Snapshot{Disks: m.GetDisks(), Platform: m.GetPlatform()}
	}
	c.giveWay(linked, c.whyNotInstant())
	c.chooseKind(origin)
	if err := c.copyFirmware(source, origin.At); err != nil {
		return err
	}
	if fromNow {
		if origin.At, err = c.catch(source); err != nil {
			return err
		}
		origin.Record = source.v.record
	}
	if err := c.pin(origin); err != nil {
		return err
	}
	return source.discard()
}

// catch has the source as it is now lie in layers.
func (c *cloning) catch(source *task) (domain.Snapshot, error) {
	how := cut{quiesce: driverv1.Quiesce_QUIESCE_TRY, sparing: true}
	if c.kind == instant {
		if source.v.live == nil {
			return domain.Snapshot{}, errPowerChanged
		}
		c.memory = c.v.record.NewFile("memory")
		if err := source.prepareMemory(c.memory); err != nil {
			return domain.Snapshot{}, err
		}
		how.memory = c.memory
	}
	return source.cover(how, func(*domain.Record, domain.Snapshot) {})
}

// chooseKind gives up linking if any disk cannot be a layer over what it is made from.
func (c *cloning) chooseKind(origin domain.Origin) {
	for _, wanted := range c.m.GetDisks() {
		theirs := domain.Counterpart(origin.At.Info.Message.GetDisks(), wanted)
		if theirs == nil && (c.source != nil || wanted.GetImageId() == "") {
			continue
		}
		var from domain.Disk
		if theirs != nil {
			from = origin.Record.Disks[theirs.GetId()]
		}
		name := driver.TransferName(wanted)
		switch {
		case wanted.GetAllocation() != 0:
			c.giveWay(full, "the space of "+name+" is to be reserved")
		case (wanted.GetKeyProvider() != "") != (from.Secret != ""):
			c.giveWay(full, "only one of "+name+" and its source is encrypted")
		case len(from.Chain(cmp.Or(origin.At.Layers[theirs.GetId()], from.Path))) >= domain.MaxDepth/2:
			c.giveWay(full, "the source of "+name+" has too many layers")
		}
	}
}

// copyFirmware gives the clone its source's UEFI variables and TPM state, where it has the same kind of either.
func (c *cloning) copyFirmware(source *task, at domain.Snapshot) error {
	variables, tpm, version := at.Variables.Path, at.TPM.Path, at.TPMVersion
	if def := cmp.Or(source.v.live, source.v.def); c.spec.GetSnapshot() == "" {
		version, _ = source.tpmOf(def)
		variables, tpm = domain.Variables(def), tpmFile(source.v.handle.UUID, version)
	}
	theirs, ours := at.Info.Message.GetPlatform(), c.m.GetPlatform()
	sameUEFI, sameTPM := domain.VariablesName(theirs) == domain.VariablesName(ours), theirs.GetTpm() == ours.GetTpm()
	c.hints.HintIf(theirs.GetUefi() && !sameUEFI, "machine.platform", "the source has other firmware, so its UEFI variables are left out")
	c.hints.HintIf(theirs.GetTpm() != "" && !sameTPM, "machine.platform", "the source has another TPM, so its state is left out")
	c.hints.HintIf(theirs.GetTpm() != "" && sameTPM && version == "", "source", tpmOutOfReach)
	if variables != "" && sameUEFI && ours.GetUefi() {
		if _, err := c.copyFile(variables, c.v.record.VariablesFor(ours)); err != nil {
			return err
		}
	}
	if tpm == "" || version == "" || !sameTPM {
		return nil
	}
	return c.copyTPM(tpm, tpmFile(c.v.handle.UUID, version))
}

// pin writes the plan into the clone's record, and copies the small files of its snapshots.
func (c *cloning) pin(origin domain.Origin) error {
	var firmware map[domain.File]domain.File
	err := c.amend(func(r *domain.Record) { c.plans, firmware = r.Inherit(origin, c.kind != full) })
	for to, from := range firmware {
		if err == nil {
			err = c.copySaved(from, to)
		}
	}
	return err
}
