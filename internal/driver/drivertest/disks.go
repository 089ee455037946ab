package drivertest

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/image"
	"github.com/drover-vm/drover/internal/transfer"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

const canCopy = driverv1.Capability_CAPABILITY_DISKS

var diskCases = []feature{
	{"disks arrive, and are read back as they were sent", canCopy, takesDisksIn},
	{"a snapshot is read while the VM runs, and so are the changes since", canCopy, followsChanges},
	{"a VM moves to another host, and runs on", driverv1.Capability_CAPABILITY_LIVE_HOSTS, movesLive},
}

// Disks is the driver's service for them.
func (r *Rig) Disks() driver.Disks { return check.Must(driver.Service[driver.Disks](r.Driver))(r) }

// held is a source whose disks are in memory.
type held struct {
	driver.Disks
	service transfer.Service
}

func holding(c contents) held {
	return held{service: transfer.Service{OpenDisk: func(_ context.Context, ref *driverv1.DiskRef, _ string) (transfer.Disk, error) {
		data := c[ref.GetName()]
		return transfer.Stream{Size: uint64(len(data)), Read: func(give func(uint64, []byte) error) error { return transfer.ScanRaw(bytes.NewReader(data), give) }}, nil
	}}}
}

func (h held) MapDisk(ctx context.Context, ref *driverv1.DiskRef, since string) ([]*driverv1.Extent, error) {
	return h.service.MapDisk(ctx, ref, since)
}

func (h held) ReadDisk(ctx context.Context, part *driverv1.DiskPart, take func(*driverv1.Chunk) error) error {
	return h.service.ReadDisk(ctx, part, take)
}

func (h held) DigestDisk(ctx context.Context, part *driverv1.DiskPart) (string, error) {
	return h.service.DigestDisk(ctx, part)
}

// stream reads a whole disk through the driver, up to its last byte that is not zero.
func (r *Rig) stream(ref *driverv1.DiskRef) (data []byte) {
	r.Helper()
	check.OK(r, r.Disks().ReadDisk(r.Context(), &driverv1.DiskPart{Disk: ref, Compress: true}, func(chunk *driverv1.Chunk) error {
		data = slices.Concat(data, make([]byte, int(chunk.GetOffset())-len(data)), chunk.GetData())
		return nil
	}))
	return bytes.TrimRight(data, "\x00")
}

func (r *Rig) streams(ref *driverv1.DiskRef, want []byte) {
	r.Helper()
	check.That(r, bytes.Equal(r.stream(ref), bytes.TrimRight(want, "\x00")), "the driver reads other data from %v than it holds", ref)
}

// Arrive makes m from landings with these contents, by the names of its disks.
func (r *Rig) Arrive(m *driverv1.Machine, c map[string][]byte) (landings []*driverv1.DiskRef) {
	r.Helper()
	round := &transfer.Round{Route: transfer.Route{From: holding(c), To: r.Disks(), Compress: true}, Verify: true}
	for _, disk := range m.GetDisks() {
		landings = append(landings, &driverv1.DiskRef{Owner: m.GetOwner(), Name: disk.GetName(), LandingBytes: uint64(len(c[disk.GetName()]))})
		round.Add(&driverv1.DiskRef{Name: disk.GetName()}, landings[len(landings)-1], transfer.Mark{})
	}
	check.OK(r, round.Run(r.Context()))
	r.Reopen()
	check.Eventually(r, "the landings", func() (bool, any) {
		ids := check.Must(r.Disks().Land(r.Context(), landings))(r)
		for i, id := range ids {
			m.Disks[i].ImageId = id
		}
		return len(ids) > 0, nil
	})
	r.Create(m)
	r.awaitDisks(m)
	return landings
}

// awaitDisks is for a hypervisor that makes them after their VM.
func (r *Rig) awaitDisks(m *driverv1.Machine) {
	r.Helper()
	check.Eventually(r, "the disks", func() (bool, any) {
		_, err := r.Disks().Survey(r.Context(), m.GetOwner(), "")
		return !errors.Is(err, driver.ErrUnavailable), err
	})
}

func (r *Rig) release(landings ...*driverv1.DiskRef) {
	for _, landing := range landings {
		check.OK(r, r.Images().ReleaseImages(r.Context(), []*driverv1.ImageRef{image.LandingImage(landing).GetRef()}))
	}
}

func takesDisksIn(r *Rig) {
	m, ctx := r.withData("arrived"), r.Context()
	m.SystemUuid, m.Disks[1].Serial = "00112233-4455-4677-8899-aabbccddeeff", "kept-serial"
	// Holes, a run longer than a chunk, and an end that is no whole block.
	sent := contents{"": slices.Concat(inert, inert[:sector], make([]byte, 3*cluster), inert[:3*sector]), "data": slices.Concat(make([]byte, dataBytes-sector), inert[:sector])}
	absent := &driverv1.DiskRef{Owner: m.GetOwner(), LandingBytes: dataBytes}
	check.Fails(r, check.Err(r.Disks().DigestDisk(ctx, &driverv1.DiskPart{Disk: absent})), "gone")
	landings := r.Arrive(m, sent)
	check.Equal(r, r.State(m).GetDetails()[driver.DetailSystemUUID], m.GetSystemUuid())

	portrait := check.Must(r.Disks().Survey(ctx, m.GetOwner(), ""))(r)
	if len(portrait.GetObstacles()) > 0 {
		r.Log("its disks cannot be read back:", portrait.GetObstacles())
		return
	}
	check.Equal(r, portrait.GetMacs(), map[string]string{"default": m.GetNics()[0].GetMac()})
	check.Equal(r, len(portrait.GetDisks()), 2)
	for i, disk := range portrait.GetDisks() {
		ref := &driverv1.DiskRef{Owner: m.GetOwner(), Name: disk.GetName()}
		check.That(r, disk.GetName() == m.GetDisks()[i].GetName() && disk.GetSizeBytes() >= uint64(len(sent[disk.GetName()])), "the disk %d is %v", i, disk)
		check.That(r, i == 0 || disk.GetSerial() == "" || disk.GetSerial() == "kept-serial", "the disk %d is %v", i, disk)
		r.streams(ref, sent[disk.GetName()])
		check.OK(r, transfer.Compare(ctx, r.Disks(), r.Disks(), ref, landings[i]))
	}
	boot, stranger := &driverv1.DiskRef{Owner: m.GetOwner()}, &driverv1.DiskRef{Owner: r.Machine("a", "arrived").GetOwner()}
	check.Is(r, transfer.Compare(ctx, r.Disks(), r.Disks(), boot, landings[1]), transfer.ErrMismatch)
	check.Is(r, check.Err(r.Disks().MapDisk(ctx, stranger, "")), driver.ErrNotOurs)
	writer, err := r.Disks().WriteDisk(ctx, &driverv1.DiskPart{Disk: boot})
	if err == nil {
		err = writer.Close()
	}
	check.Is(r, err, driver.ErrInvalid, "only a landing")

	// The VM needs its landings no longer.
	r.release(landings...)
	r.Start(m)
	check.Is(r, check.Err(r.Disks().MapDisk(ctx, boot, "")), driver.ErrBusy)
	r.Stop(m)
	m.Fence = "a/migration"
	check.Equal(r, r.Update(m).GetFence(), m.GetFence())
	r.Reopen()
	check.Equal(r, r.State(m).GetFence(), m.GetFence())
	r.streams(boot, sent[""])
}

func followsChanges(r *Rig) {
	m, ctx := r.withData("source"), r.Context()
	r.Create(m)
	r.awaitDisks(m)
	if p := check.Must(r.Disks().Survey(ctx, m.GetOwner(), ""))(r); p.GetNoSnapshots() != "" || len(p.GetObstacles()) > 0 {
		r.Log("does not apply:", p.GetNoSnapshots(), p.GetObstacles())
		return
	}
	before := r.scribble(m)
	r.Start(m)
	first := r.Snapshot(m, SnapshotSpec("first")).GetId()
	if !r.hasData() {
		r.streams(&driverv1.DiskRef{Owner: m.GetOwner(), Name: "data", Snapshot: first}, nil)
		return
	}
	landing := &driverv1.DiskRef{Owner: r.Machine("a", "target").GetOwner(), Name: "data", LandingBytes: dataBytes}
	defer r.release(landing)
	round := func(snapshot, since string, want contents) uint64 {
		r.Helper()
		round := &transfer.Round{Route: transfer.Route{From: r.Disks(), To: r.Disks()}, Since: since, Verify: true}
		round.Add(&driverv1.DiskRef{Owner: m.GetOwner(), Name: "data", Snapshot: snapshot}, landing, transfer.Mark{})
		check.OK(r, round.Run(ctx))
		r.streams(landing, want["data"])
		return round.Legs()[0].Total
	}
	round(first, "", before)

	// What the guest has made zero must become so.
	r.Stop(m)
	r.fill(m, m.GetDisks()[1], 0, 0, dataBytes/4)
	r.fill(m, m.GetDisks()[1], 7, dataBytes/2, sector)
	after := r.read(m)
	r.Start(m)
	second := r.Snapshot(m, SnapshotSpec("second")).GetId()
	check.That(r, round(second, first, after) <= dataBytes/4+cluster, "more was copied than had changed")

	r.DropSnapshot(m, first)
	r.Stop(m)
	r.fill(m, m.GetDisks()[1], 9, dataBytes-sector, sector)
	check.Equal(r, round("", second, r.read(m)), cluster)
}

func movesLive(r *Rig) {
	m := r.Machine("a", "mover")
	m.CloudInit = nil
	at, hosts := r.Launch(m).GetPlacement().GetHost(), check.Must(r.Describe(r.Context()))(r).GetHosts()
	other := slices.IndexFunc(hosts, func(h *driverv1.Host) bool { return h.GetName() != at })
	if other < 0 {
		r.Log("does not apply: there is one host")
		return
	}
	move := func(host string) error {
		return check.Err(r.Finish(func() (*driverv1.State, error) {
			return nil, check.Err(check.Must(driver.Service[driver.Live](r.Driver))(r).Move(r.Context(), &driverv1.MoveRequest{Owner: m.GetOwner(), Host: host, BytesPerSecond: 1 << 30}))
		}))
	}
	check.Is(r, move("nowhere"), driver.ErrInvalid, "nowhere")
	for range 2 {
		check.OK(r, move(hosts[other].GetName()))
	}
	state := r.Update(m)
	check.That(r, state.GetPower() == on && state.GetPlacement().GetHost() == hosts[other].GetName(), "after its move the VM has the state %v", state)
}
