package proxmox

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/proxmox/layout"
	"github.com/drover-vm/drover/internal/driver/proxmox/pve"
	"github.com/drover-vm/drover/internal/driver/sshlogin"
	"github.com/drover-vm/drover/internal/nbd"
	"github.com/drover-vm/drover/internal/transfer"
	"github.com/drover-vm/drover/internal/urlguard"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// No call of the API downloads a disk, so that takes root's login on the VM's node.
var sshKeys = sshlogin.Keys{User: "ssh_user", Password: "ssh_password", PrivateKey: "ssh_privatekey"}

func (d *Driver) sshLogin() (*sshlogin.Login, error) {
	return sshlogin.New(cmp.Or(d.config.Login.Word(sshKeys.User), "root"), d.config.Login, sshKeys, !d.config.InsecureSkipVerify)
}

// logIn goes to the address that the cluster has for a node.
func (d *Driver) logIn(ctx context.Context, node string) (*ssh.Client, error) {
	login, err := d.sshLogin()
	var members []member
	if err == nil {
		err = d.api.Get(ctx, "/cluster/status", nil, &members)
	}
	at := slices.IndexFunc(members, func(m member) bool { return m.Type == "node" && m.Name == node && m.IP != "" })
	if err != nil || at < 0 {
		return nil, cmp.Or(err, driver.Errorf(driver.ErrUnavailable, "the cluster has no address for the node %s", node))
	}
	ctx, cancel := context.WithTimeout(ctx, d.api.Timeout)
	defer cancel()
	address := net.JoinHostPort(members[at].IP, cmp.Or(d.config.Login.Word("ssh_port"), "22"))
	conn, err := (&net.Dialer{Control: urlguard.Guard{Loopback: d.config.HostAccess}.Control}).DialContext(ctx, "tcp", address)
	var client *ssh.Client
	if err == nil {
		client, err = login.Over(ctx, conn, address)
	}
	if err != nil && !errors.Is(err, driver.ErrUnauthorized) {
		err = driver.Errorf(driver.ErrUnavailable, "sshd at %s: %w", address, err)
	}
	return client, err
}

// volume is what a storage says of one.
type volume struct {
	Size   pve.Int `json:"size"`
	Used   pve.Int `json:"used"`
	Format string  `json:"format"`
	id     string
}

func (d *Driver) volumeOf(ctx context.Context, v *vm, wanted *driverv1.Volume) (found volume, _ error) {
	if found.id = layout.Volume(v.Config, layout.Keys(&v.VM)[wanted.GetId()]); !strings.Contains(found.id, ":") || strings.HasPrefix(found.id, "/") {
		return found, driver.Errorf(driver.ErrUnsupported, "the %s is gone, or is a device of its node; move it into a storage first", transfer.Title(wanted.GetName()))
	}
	err := d.api.Get(ctx, pve.Path("nodes", v.Node, "storage", pve.StorageOf(found.id), "content", found.id), nil, &found)
	return found, err
}

// Survey implements driver.Disks.
func (d *Driver) Survey(ctx context.Context, owner *driverv1.Owner, _ string) (*driverv1.Portrait, error) {
	v, err := d.lookUp(ctx, owner)
	if err != nil {
		return nil, err
	}
	keys := layout.Keys(&v.VM)
	p, err := driver.Portray(v.Record.Applied, v.Record.Applied.GetDisks(), func(wanted *driverv1.Volume, disk *driverv1.SourceDisk) error {
		found, err := d.volumeOf(ctx, v, wanted)
		disk.Id, disk.Format, disk.SizeBytes, disk.DataBytes = found.id, found.Format, uint64(found.Size), uint64(min(found.Used, found.Size))
		disk.Serial, _ = url.PathUnescape(pve.ParseProps(v.Config[keys[wanted.GetId()]])["serial"])
		return err
	})
	if err != nil {
		return nil, err
	}
	boot := keys[v.Record.Applied.GetDisks()[0].GetId()]
	p.Platform, p.Windows = layout.PlatformOf(v.Config), strings.HasPrefix(v.Config["ostype"], "w")
	p.Virtio = strings.HasPrefix(boot, "virtio") || strings.HasPrefix(boot, "scsi") && strings.HasPrefix(v.Config["scsihw"], "virtio")
	p.Transport, p.NoSnapshots, p.NoChanges = "NBD over SSH", "Proxmox VE gives no way to read one", "Proxmox VE tells them only to its own backup server"
	if client, err := d.logIn(ctx, v.Node); err == nil {
		_ = client.Close()
	} else if ctx.Err() != nil {
		return nil, err
	} else {
		p.Obstacles = []string{err.Error()}
	}
	return p, nil
}

// Intake implements driver.Disks.
func (d *Driver) Intake(context.Context) (*driverv1.Intake, error) {
	if _, err := d.sshLogin(); err != nil {
		return d.Spooled("upload", "", err.Error()), nil //nolint:nilerr // It is an answer.
	}
	return d.Spooled("upload", ""), nil
}

// Land implements driver.Disks.
func (d *Driver) Land(ctx context.Context, refs []*driverv1.DiskRef) ([]string, error) {
	if err := d.ready(ctx); err != nil {
		return nil, err
	}
	return d.Mirror.Land(ctx, refs)
}

// openDisk runs the node's own qemu-nbd, which knows all of its storages and ends with its one client.
func (d *Driver) openDisk(ctx context.Context, ref *driverv1.DiskRef, since string) (transfer.Disk, error) {
	v, err := d.lookUp(ctx, ref.GetOwner())
	if err == nil {
		// The cache may not show yet that the VM runs, or that its number is another's.
		v, err = d.again(ctx, v, settings|status, nil)
	}
	if err != nil {
		return nil, err
	} else if ref.GetSnapshot() != "" || since != "" {
		return nil, driver.Errorf(driver.ErrUnsupported, "Proxmox VE gives no way to read a snapshot")
	}
	wanted, err := driver.Readable(v.state, v.Record.Applied, ref)
	if err != nil {
		return nil, err
	}
	found, err := d.volumeOf(ctx, v, wanted)
	if err != nil {
		return nil, err
	}
	client, err := d.logIn(ctx, v.Node)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = client.Close() })
	hangUp := func() error { stop(); _ = client.Close(); return nil }
	socket := "/run/drover-" + strings.ToLower(rand.Text()) + ".sock"
	wait, err := runOn(client, fmt.Sprintf(`perl -MPVE::Storage -e 'PVE::Storage::activate_volumes(PVE::Storage::config(), [@ARGV])' -- %[1]s && `+
		`exec qemu-nbd --read-only --format=%s --socket=%s "$(pvesm path %[1]s)"`, quoted(found.id), quoted(found.Format), socket))
	var device *nbd.Client
	if err == nil {
		device, err = nbd.Await(ctx, nbd.Allocation, wait, func() (net.Conn, error) { return client.Dial("unix", socket) })
	}
	if err != nil {
		return nil, cmp.Or(hangUp(), err)
	}
	device.Then(hangUp)
	return &transfer.Device{Client: device}, nil
}

func quoted(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

func runOn(client *ssh.Client, command string) (wait func() error, _ error) {
	session, err := client.NewSession()
	var said bytes.Buffer
	if err == nil {
		session.Stderr = &said
		err = session.Start(command)
	}
	if err != nil {
		return nil, driver.Errorf(driver.ErrUnavailable, "sshd runs no command: %w", err)
	}
	return func() error {
		switch err := session.Wait(); {
		case errors.As(err, new(*ssh.ExitError)):
			return fmt.Errorf("the node cannot read the volume: %.500q", strings.TrimSpace(said.String()))
		case err != nil:
			return driver.Errorf(driver.ErrUnavailable, "the SSH connection has broken: %w", err)
		}
		return nil
	}, nil
}

// Move implements driver.Live.
func (d *Driver) Move(ctx context.Context, request *driverv1.MoveRequest) (*driverv1.MoveResponse, error) {
	_, err := d.alter(ctx, request.GetOwner(), "move "+request.GetHost(), func(ctx context.Context, v *vm) error {
		if _, known := d.site.Load().Nodes[request.GetHost()]; !known {
			return driver.Errorf(driver.ErrInvalid, "%s", driver.NoSuch("node", request.GetHost(), d.site.Load().Up()))
		} else if v.Node == request.GetHost() {
			return nil
		}
		_, err := d.move(ctx, v, request.GetHost(), request.GetBytesPerSecond())
		return err
	})
	return &driverv1.MoveResponse{}, err
}
