package drivertest

import (
	"context"
	"io"
	"strings"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

func streams(r *Rig, m *driverv1.Machine) {
	if r.Can(driverv1.Capability_CAPABILITY_GUEST) {
		if execs(r, m); !r.hypervisor.Remote {
			dials(r, m)
		}
	} else if guest, err := driver.Service[driver.Guest](r.Driver); err == nil {
		streams := driver.Streams{In: strings.NewReader(""), Out: io.Discard, Err: io.Discard}
		check.Is(r, check.Err(guest.Exec(r.Context(), m.GetOwner(), []string{"true"}, streams)), driver.ErrUnsupported)
	}
	if r.Can(driverv1.Capability_CAPABILITY_CONSOLE) && r.Can(driverv1.Capability_CAPABILITY_LOG) {
		attaches(r, m)
	}
	if r.Can(driverv1.Capability_CAPABILITY_SCREEN) {
		showsItsScreen(r, m)
	}
}

func measures(r *Rig, m *driverv1.Machine) {
	meters := check.Must(driver.Service[driver.Meters](r.Driver))(r)
	check.Eventually(r, "counters", func() (bool, any) {
		c := check.Must(meters.Measure(r.Context(), m.GetOwner()))(r)
		return c.GetCpu() != nil && c.GetMemoryBytes() > 0 && c.GetRead() != nil && c.GetWritten() != nil && c.GetReceived() != nil && c.GetSent() != nil, c
	})
	check.Is(r, check.Err(meters.Measure(r.Context(), r.Machine("a", "vm").GetOwner())), driver.ErrNotOurs)
}

func execs(r *Rig, m *driverv1.Machine) {
	const word = "a b; $(reboot) \"é\" \\"
	input := strings.Repeat("\x00\xff\r\n", 100_000)
	stdout, stderr, code, err := r.Exec(m, input, "sh", "-c", `cat; printf %s "$1" >&2; exit 7`, "sh", word)
	check.OK(r, err)
	check.That(r, stdout == input, "%d bytes went in and %d others came out", len(input), len(stdout))
	check.Equal(r, stderr, word)
	check.Equal(r, code, 7)

	_, _, code, err = r.Exec(m, "", "sh", "-c", "kill -9 $$")
	check.OK(r, err)
	check.Equal(r, code, 137)
	_, _, _, err = r.Exec(m, "", "no-such-program")
	check.Is(r, err, driver.ErrInvalid, "no-such-program")
	_, _, _, err = r.Exec(r.Machine("a", "vm"), "", "true")
	check.Is(r, err, driver.ErrNotOurs)
}

func attaches(r *Rig, m *driverv1.Machine) {
	console := check.Must(driver.Service[driver.Console](r.Driver))(r)
	in, keys := io.Pipe()
	var shown strings.Builder
	ended := make(chan error, 1)
	go func() {
		err := console.Attach(r.Context(), m.GetOwner(), in, &shown)
		in.CloseWithError(err)
		ended <- err
	}()
	check.Eventually(r, "the answer in the log", func() (bool, any) {
		check.Must(io.WriteString(keys, "echo sum-$((40+2))\n"))(r)
		var log strings.Builder
		check.OK(r, console.Log(r.Context(), m.GetOwner(), false, &log))
		return strings.Contains(log.String(), "sum-42"), log.String()
	})
	check.Is(r, console.Attach(r.Context(), m.GetOwner(), strings.NewReader(""), io.Discard), driver.ErrBusy)
	check.OK(r, keys.Close())
	check.OK(r, <-ended)
	check.Contains(r, shown.String(), "sum-42")
}

func dials(r *Rig, m *driverv1.Machine) {
	guest := check.Must(driver.Service[driver.Guest](r.Driver))(r)
	check.Is(r, check.Err(guest.Dial(r.Context(), m.GetOwner(), 7000)), driver.ErrUnavailable, "port 7000")
	check.Is(r, check.Err(guest.Dial(r.Context(), r.Machine("a", "vm").GetOwner(), 7000)), driver.ErrNotOurs)
	r.Shell(m, "nc -ll -p 7000 -e wc -c >/dev/null 2>&1 & until netstat -ltn | grep -q :7000; do usleep 20000; done")

	// This server says nothing until its input has ended.
	conn := check.Must(guest.Dial(r.Context(), m.GetOwner(), 7000))(r)
	defer func() { _ = conn.Close() }()
	check.Must(conn.Write(make([]byte, 300_000)))(r)
	check.OK(r, conn.CloseWrite())
	check.Equal(r, string(check.Must(io.ReadAll(conn))(r)), "300000\n")
}

func showsItsScreen(r *Rig, m *driverv1.Machine) {
	console := check.Must(driver.Service[driver.Console](r.Driver))(r)
	in, viewer := io.Pipe()
	shown, out := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		err := console.Screen(r.Context(), m.GetOwner(), in, out)
		out.CloseWithError(err)
		ended <- err
	}()
	expect := func(want string) {
		got := make([]byte, len(want))
		check.Must(io.ReadFull(shown, got))(r)
		check.Equal(r, string(got), want)
	}
	const version, noPassword = "RFB 003.008\n", "\x01\x01"
	expect(version)
	check.Must(io.WriteString(viewer, version))(r)
	expect(noPassword)
	check.OK(r, viewer.Close())
	check.OK(r, <-ended)
}

// Converse joins a console that echoes, sends it something, and checks all that it shows.
func (r *Rig) Converse(join func(context.Context, *driverv1.Owner, io.Reader, io.Writer) error, m *driverv1.Machine, send, want string) {
	r.Helper()
	more, typing := io.Pipe()
	shown, out := io.Pipe()
	go func() {
		out.CloseWithError(join(r.Context(), m.GetOwner(), io.MultiReader(strings.NewReader(send), more), out))
	}()
	got := make([]byte, len(want))
	check.Must(io.ReadFull(shown, got))(r)
	check.OK(r, typing.Close())
	check.Equal(r, string(append(got, check.Must(io.ReadAll(shown))(r)...)), want)
}
