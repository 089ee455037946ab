package libvirt_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/lab/libvirtd"
)

func TestSSHChecksTheHostAndTriesAWrongPasswordOnce(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	sshd := l.StartSSH()
	l.config.Endpoint = "qemu+ssh://drover@" + sshd.Address + "/system"
	l.config.Login = driver.Secret{"password": []byte(libvirtd.Password)}
	line := strings.TrimSpace(string(sshd.KnownHosts(sshd.Address)))
	check.Is(t, l.health(), driver.ErrUnavailable, "SHA256:", "is not known", line)

	other, _, err := ed25519.GenerateKey(nil)
	check.OK(t, err)
	l.config.Login["known_hosts"] = []byte(knownhosts.Line([]string{sshd.Address}, check.Must(ssh.NewPublicKey(other))(t)))
	check.Is(t, l.health(), driver.ErrUnavailable, "someone may be in between")
	check.That(t, !strings.Contains(sshd.Log(), "password"), "a host that is not known got the password: %s", sshd.Log())

	l.config.Endpoint += "?no_verify=1&no_tty=1"
	check.OK(t, l.health())
	l.config.Endpoint, l.config.Login["known_hosts"] = "qemu+ssh://drover@"+sshd.Address+"/system?socket=/run/none", []byte("\ufeff"+line+"\r\n")
	check.Is(t, l.health(), driver.ErrUnavailable, "/run/none", "group libvirt")

	// The driver goes on trying to connect, and only the clock lets it log in again.
	now := clocktesting.NewFakeClock(time.Now())
	l.options.Clock, l.config.Login["password"] = now, []byte("not-the-password")
	d := l.open()
	defer func() { check.OK(t, d.Close()) }()
	for range 20 {
		err := check.Err(d.List(t.Context()))
		check.Is(t, err, driver.ErrUnauthorized, `refused the login of "drover"`)
		check.That(t, !strings.Contains(err.Error(), "not-the-password"), "the error has the password: %v", err)
	}
	failures := func() int { return strings.Count(sshd.Log(), "Failed password") }
	check.Eventually(t, "the first try", func() (bool, any) { return failures() > 0, sshd.Log() })
	check.Equal(t, failures(), 1)
	now.Step(3 * time.Minute)
	check.Eventually(t, "the second try", func() (bool, any) { return failures() == 2, sshd.Log() })
}

func TestTLSChecksBothEnds(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	strangers := libvirtd.NewCertificates(t)
	l.config.Endpoint, l.config.CA = "qemu://"+l.StartTLS()+"/system", l.TLS.CA
	l.config.Login = driver.Secret{"tls.crt": l.TLS.Client, "tls.key": l.TLS.ClientKey}
	r := l.rig()
	check.That(t, !r.Can(driverv1.Capability_CAPABILITY_SCREEN), "a screen is declared that cannot be reached")
	r.Create(r.Machine("a", "vm"))

	l.options.DataDir, l.config.CA = t.TempDir(), strangers.CA
	check.Is(t, l.health(), driver.ErrUnavailable, "unknown authority", "Lab CA", "caBundleRef")
	l.config.InsecureSkipVerify = true
	check.OK(t, l.health())
	l.config.Login = driver.Secret{"tls.crt": strangers.Client, "tls.key": strangers.ClientKey}
	check.Is(t, l.health(), driver.ErrUnauthorized, "client certificate")
}

func TestALibvirtdThatRestartsIsFollowed(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	r := l.rig()
	m := r.Machine("a", "vm")
	before := r.Launch(m)
	ended, synced := make(chan error), make(chan bool, 1)
	go func() {
		ended <- r.Watch(t.Context(), func(e *driverv1.Event) error {
			if e.GetSynced() {
				synced <- true
			}
			return nil
		})
	}()
	<-synced
	l.Restart()
	check.Is(t, <-ended, driver.ErrUnavailable)
	check.Eventually(t, "the new connection", func() (bool, any) {
		state, err := r.Get(t.Context(), m.GetOwner())
		check.That(t, err == nil || errors.Is(err, driver.ErrUnavailable), "meanwhile the error is %v", err)
		return state.GetBootId() == before.GetBootId(), err
	})
	l.SetPower(before.GetId(), false)
	r.Await(m, "the event", func(s *driverv1.State) bool { return s.GetPower() == driverv1.Power_POWER_OFF })
}

func TestReadsComeFromTheCacheUntilASilentHostIsGivenUp(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	link := l.overTCP()
	r := l.rig()
	m := r.Machine("a", "vm")
	m.CloudInit.UserData = []byte("#!/bin/sh\n")
	r.Create(m)
	// Only the silent host is to run out of time, so setting up and clearing away get the usual.
	l.config.Connections.Timeout = 3 * time.Second
	r.Reopen()
	check.Eventually(t, "the first session", func() (bool, any) {
		err := check.Err(r.Check(t.Context(), m))
		return err == nil, err
	})
	state := r.State(m)
	link.Freeze()
	check.Equal(t, r.State(m), state)
	check.Equal(t, r.Update(m), state)
	check.Equal(t, check.Must(r.List(t.Context()))(t), []*driverv1.State{state})
	check.Equal(t, refusals(r, m), "[]")

	check.Is(t, check.Err(r.Describe(t.Context())), driver.ErrUnavailable, "did not answer")
	check.Eventually(t, "the end of the session", func() (bool, any) {
		err := check.Err(r.Get(t.Context(), m.GetOwner()))
		return errors.Is(err, driver.ErrUnavailable), err
	})
	link.Mend()
	check.Eventually(t, "the next session", func() (bool, any) { return check.Err(r.List(t.Context())) == nil, nil })
	l.config.Connections.Timeout = driver.DefaultConnections.Timeout
	r.Reopen()
}

// tap counts the calls for definitions, and for lists of snapshots, that pass it on their way to libvirtd.
type tap struct{ calls, listings atomic.Int64 }

const getXMLProcedure, listSnapshotsProcedure = 14, 274

func (tp *tap) listen(t *testing.T, socket string) (address string) {
	listener := check.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("unix", socket)
			if err != nil {
				return
			}
			go func() { _, _ = io.Copy(client, server) }()
			go tp.pass(server, client)
		}
	}()
	return listener.Addr().String()
}

func (tp *tap) pass(server, client net.Conn) {
	defer func() { _, _ = server.Close(), client.Close() }()
	for header := make([]byte, 28); check.Err(io.ReadFull(client, header)) == nil; {
		switch binary.BigEndian.Uint32(header[12:]) {
		case getXMLProcedure:
			tp.calls.Add(1)
		case listSnapshotsProcedure:
			tp.listings.Add(1)
		}
		_, _ = io.Copy(server, io.MultiReader(bytes.NewReader(header), io.LimitReader(client, int64(binary.BigEndian.Uint32(header))-28)))
	}
}

func TestARoundReadsSixteenDomainsHoweverManyThereAre(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	// The test driver only pretends that its network leads out, and runs no guest.
	l.config.Endpoint, l.options.RestrictNetwork = l.TestURI(), false
	r := l.rig()
	first := r.Machine("a", "first")
	check.Equal(t, r.Launch(first).GetPower(), driverv1.Power_POWER_ON)
	check.Equal(t, r.Stop(first).GetPower(), driverv1.Power_POWER_OFF)
	for i := range 40 {
		r.Create(r.Machine("a", fmt.Sprint("vm", i)))
	}

	var tp tap
	now := clocktesting.NewFakeClock(time.Now())
	l.config.Endpoint, l.options.Clock, l.options.DataDir = "test+tcp://"+tp.listen(t, l.Socket())+"/default", now, t.TempDir()
	d := l.open()
	check.Equal(t, len(check.Must(d.List(t.Context()))(t)), 41)
	loaded, listed := tp.calls.Load(), tp.listings.Load()
	now.Step(time.Minute)
	check.Eventually(t, "the round", func() (bool, any) { return tp.calls.Load() >= loaded+16, tp.calls.Load() })
	check.Must(d.Describe(t.Context()))(t)
	check.OK(t, d.Close())
	// The test driver comes with a running domain, which is read twice.
	check.That(t, tp.calls.Load() <= loaded+17, "a round read %d definitions", tp.calls.Load()-loaded)
	check.That(t, listed > 0 && tp.listings.Load() == listed, "snapshots were listed %d times at first, and %d after a round", listed, tp.listings.Load())
}

func TestDescribeTellsTheLoadAndWhyThereIsNoKVM(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	d := l.open()
	defer func() { check.OK(t, d.Close()) }()
	info := check.Must(d.Describe(t.Context()))(t)
	check.Contains(t, info.GetVersion(), "libvirt ", "QEMU ")
	for _, share := range []*driverv1.Share{info.GetUsage().GetCpuMhz(), info.GetUsage().GetMemoryBytes(), info.GetUsage().GetStorageBytes()} {
		check.That(t, share.GetTotal() > 0 && share.GetUsed() <= share.GetTotal(), "the usage is %v", info.GetUsage())
	}
	l.options.DataDir, l.config.Accelerator = t.TempDir(), driverv1.Accelerator_ACCELERATOR_KVM
	if h := info.GetHosts()[0]; h.GetAccelerator() == driverv1.Accelerator_ACCELERATOR_KVM {
		check.OK(t, l.health())
	} else if _, err := os.Stat("/dev/kvm"); err != nil {
		check.Is(t, l.health(), driver.ErrUnavailable, "asks for KVM", h.GetAcceleratorCause())
	}
}
