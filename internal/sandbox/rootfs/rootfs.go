// Package rootfs keeps OCI images as the read-only drives that containers in microVMs have for their roots.
package rootfs

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/image/fetch"
	"github.com/drover-vm/drover/internal/sandbox"
	"github.com/drover-vm/drover/internal/tool"
	"github.com/drover-vm/drover/internal/urlguard"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	maxBytes, maxFiles, maxPath = 32 << 30, 1_000_000, 4096
	// A tag that is to be pulled always is believed for freshTime, so that a pool asks once for all of its members.
	freshTime = 30 * time.Second
	// An image goes once nothing has been started from it for keepTime, and no VM has it.
	keepTime  = 7 * 24 * time.Hour
	driveFile = "root.squashfs"
)

var sqfstar = tool.Program{Name: "sqfstar", Package: "squashfs-tools"}

// Root is an image that is ready.
type Root struct {
	Drive  string
	Config v1.Config
}

// Store is a cache: all in its directory can be made again.
type Store struct {
	Dir     string
	Scratch durable.Scratch
	// InUse returns the drives that VMs have. A fork opens its parent's again.
	InUse func() []string
	turns driver.Turns
	// asked has when each reference was last resolved.
	asked sync.Map
}

// Request names an image. Each namespace must have pulled one itself, so that none uses another's login.
type Request struct {
	Namespace string
	sandbox.Program
	Logins     [][]byte
	HostAccess bool
	// Busybox is what sandbox.Tiny is made of.
	Busybox string
}

func digest(parts ...any) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

// Get pulls an image if its policy says so.
func (s *Store) Get(ctx context.Context, r Request) (Root, error) {
	if r.Image == sandbox.Tiny {
		return s.tiny(ctx, r.Busybox)
	}
	tag := filepath.Join(s.Dir, digest(r.Namespace, r.Image)+".tag")
	end, err := s.turns.Take(ctx, &driverv1.Owner{Name: tag})
	if err != nil {
		return Root{}, err
	}
	defer end()
	id, _ := os.ReadFile(tag)
	last, asked := s.asked.Load(tag)
	if root, err := s.open(string(id)); err == nil && (r.Pull != "Always" || asked && time.Since(last.(time.Time)) < freshTime) {
		return root, nil
	} else if r.Pull == "Never" {
		return root, driver.Errorf(driver.ErrInvalid, "the image %s is not on this node, and imagePullPolicy is Never", r.Image)
	}
	image, err := fetch.Client{Guard: urlguard.Guard{Loopback: r.HostAccess}}.Image(ctx, r.Image, r.Logins)
	if err != nil {
		return Root{}, err
	}
	hash, hashErr := image.Digest()
	file, err := image.ConfigFile()
	if err := cmp.Or(hashErr, err); err != nil {
		return Root{}, fmt.Errorf("pull %s: %w", r.Image, err)
	}
	root, err := s.provide(ctx, hash.Hex, file.Config, func() io.ReadCloser { return mutate.Extract(image) })
	if err != nil {
		return root, fmt.Errorf("pull %s: %w", r.Image, err)
	}
	s.asked.Store(tag, time.Now())
	return root, durable.WriteFile(tag, []byte(hash.Hex))
}

func (s *Store) open(id string) (Root, error) {
	root := Root{Drive: filepath.Join(s.Dir, id, driveFile)}
	text, err := os.ReadFile(filepath.Join(s.Dir, id, "config.json"))
	if err != nil {
		return root, err
	}
	return root, cmp.Or(json.Unmarshal(text, &root.Config), os.Chtimes(filepath.Dir(root.Drive), time.Time{}, time.Now()))
}

func (s *Store) provide(ctx context.Context, id string, config v1.Config, files func() io.ReadCloser) (Root, error) {
	end, err := s.turns.Take(ctx, &driverv1.Owner{Name: id})
	if err != nil {
		return Root{}, err
	}
	defer end()
	if root, err := s.open(id); err == nil {
		return root, nil
	}
	s.collect()
	if err := cmp.Or(os.MkdirAll(s.Dir, 0o700), s.Scratch.Build(filepath.Join(s.Dir, id), func(dir string) error {
		text, _ := json.Marshal(config)
		archive := files()
		defer archive.Close()
		return cmp.Or(squash(ctx, dir, archive), os.WriteFile(filepath.Join(dir, "config.json"), text, 0o600))
	})); err != nil {
		return Root{}, err
	}
	return s.open(id)
}

func (s *Store) collect() {
	entries, _ := os.ReadDir(s.Dir)
	used := s.InUse()
	for _, entry := range entries {
		if slices.Contains(used, filepath.Join(s.Dir, entry.Name(), driveFile)) {
			continue
		} else if info, err := entry.Info(); err == nil && entry.IsDir() && time.Since(info.ModTime()) > keepTime {
			_ = s.Scratch.Discard(filepath.Join(s.Dir, entry.Name()))
		}
	}
}

// squash unpacks nothing on the host, so it needs no privilege and no name leads anywhere.
func squash(ctx context.Context, dir string, archive io.Reader) error {
	cmd := sqfstar.Command(ctx, "-quiet", "-no-progress", "-comp", "lz4", "-mem", "64M", "-root-mode", "755", "-root-uid", "0", "-root-gid", "0", driveFile)
	cmd.Dir = dir
	feed, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	wait, err := tool.Start(cmd)
	if err != nil {
		return err
	}
	err = repack(tar.NewWriter(durable.Sparing(feed, dir)), tar.NewReader(archive))
	if _ = feed.Close(); err != nil && !errors.Is(err, syscall.EPIPE) {
		_ = wait()
		return err
	}
	return cmp.Or(wait(), err)
}

// repack writes only headers of our own, as what reads them is no program for hostile input.
func repack(out *tar.Writer, in *tar.Reader) error {
	clean := func(name string) string { return path.Clean("/" + name)[1:] }
	// An upper layer comes first, and may have made a directory of what was a file.
	kinds := map[string]byte{"": tar.TypeDir}
	for total := int64(0); ; {
		h, err := in.Next()
		if errors.Is(err, io.EOF) {
			return out.Close()
		} else if err != nil {
			return err
		} else if total += min(h.Size, maxBytes+1); total > maxBytes || len(kinds) > maxFiles || len(h.Name)+len(h.Linkname) > maxPath {
			return driver.Errorf(driver.ErrInvalid, "it has more than %d GiB or %d files, or a path of over %d bytes", maxBytes>>30, maxFiles, maxPath)
		}
		own := &tar.Header{Typeflag: h.Typeflag, Name: clean(h.Name), Mode: h.Mode & 0o7777, Uid: h.Uid, Gid: h.Gid, ModTime: h.ModTime.Truncate(time.Second), Format: tar.FormatPAX}
		switch h.Typeflag {
		case tar.TypeReg:
			own.Size = h.Size
		case tar.TypeSymlink:
			own.Linkname = h.Linkname
		case tar.TypeLink:
			if own.Linkname = clean(h.Linkname); kinds[own.Linkname] == 0 && kinds[own.Name] == 0 {
				return driver.Errorf(driver.ErrInvalid, "%.200q is a hard link to a file that its layer lacks; flatten the image", own.Name)
			}
		case tar.TypeDir, tar.TypeFifo:
		default:
			continue
		}
		const capabilities = "SCHILY.xattr.security.capability"
		if value, has := h.PAXRecords[capabilities]; has {
			own.PAXRecords = map[string]string{capabilities: value}
		}
		if kind := kinds[own.Name]; own.Name == "" || kind != 0 && (kind != implied || own.Typeflag != tar.TypeDir) || !admit(kinds, own.Name) {
			continue
		}
		kinds[own.Name] = own.Typeflag
		if err := out.WriteHeader(own); err != nil {
			return err
		} else if _, err := io.CopyN(out, in, own.Size); err != nil {
			return err
		}
	}
}

// implied is the kind of a directory that is known only by what is in it.
const implied = 'i'

// admit notes the directories above a name, and says whether they are such.
func admit(kinds map[string]byte, name string) bool {
	dir := path.Dir(name)
	if kinds[dir] == 0 && dir != "." && admit(kinds, dir) {
		kinds[dir] = implied
	}
	return dir == "." || kinds[dir] == tar.TypeDir || kinds[dir] == implied
}

func (s *Store) tiny(ctx context.Context, busybox string) (Root, error) {
	id := digest(sandbox.Tiny, busybox)
	if root, err := s.open(id); err == nil {
		return root, nil
	}
	program, readErr := os.ReadFile(busybox)
	applets, err := tool.Program{Name: busybox}.Run(ctx, "", "--list")
	if err := cmp.Or(readErr, err); err != nil {
		return Root{}, err
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	add := func(kind byte, name string, mode int64, link, content string) {
		// Neither fails on a buffer.
		_ = w.WriteHeader(&tar.Header{Typeflag: kind, Name: name, Mode: mode, Linkname: link, Size: int64(len(content))})
		_, _ = io.WriteString(w, content)
	}
	for name, mode := range map[string]int64{"bin": 0o755, "etc": 0o755, "usr": 0o755, "root": 0o700, "tmp": 0o1777} {
		add(tar.TypeDir, name, mode, "", "")
	}
	add(tar.TypeReg, "bin/busybox", 0o755, "", string(program))
	add(tar.TypeReg, "etc/passwd", 0o644, "", "root:x:0:0:root:/root:/bin/sh\n")
	add(tar.TypeReg, "etc/group", 0o644, "", "root:x:0:\n")
	add(tar.TypeSymlink, "usr/bin", 0o777, "/bin", "")
	for applet := range strings.FieldsSeq(string(applets)) {
		add(tar.TypeSymlink, "bin/"+applet, 0o777, "busybox", "")
	}
	return s.provide(ctx, id, v1.Config{Cmd: []string{"sh", "-c", "trap exit TERM; sleep 2147483647 & wait"}}, func() io.ReadCloser { return io.NopCloser(&archive) })
}
