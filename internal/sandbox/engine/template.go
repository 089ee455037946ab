package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/drover-vm/drover/internal/agent/wire"
	"github.com/drover-vm/drover/internal/microvm"
	"github.com/drover-vm/drover/internal/sandbox"
	"github.com/drover-vm/drover/internal/sandbox/node"
	"github.com/drover-vm/drover/internal/tool"
)

const (
	// A template is kept for idleTime after the last VM that was made from it.
	idleTime = 10 * time.Minute
	bootTime = 3 * time.Minute
)

var mke2fs = tool.Program{Name: "mke2fs", Package: "e2fsprogs"}

// shape is all that the VMs of one template have in common. No memory is shared between namespaces.
type shape struct {
	Namespace                   string
	CPUs, MemoryMiB, ScratchMiB int
	// Images are the drives that follow the first, and then come those of ClaimsMiB.
	Images    []string
	ClaimsMiB []int
	Layout    wire.Layout
}

type template struct {
	key, dir string
	// turn is held while it is made.
	turn     chan struct{}
	snapshot *microvm.Snapshot
	// users and timer are under the engine's lock.
	users int
	timer *time.Timer
}

// format makes an empty file system. One without a journal is for data that ends with its VM.
func format(ctx context.Context, file string, mib int, journal bool) error {
	features := map[bool]string{true: "has_journal", false: "^has_journal,^resize_inode,sparse_super2"}[journal]
	_, err := mke2fs.Run(ctx, filepath.Dir(file), "-q", "-F", "-t", "ext4", "-m", "0", "-O", features, "-E", "root_owner=0:0,lazy_itable_init=1,lazy_journal_init=1,nodiscard", filepath.Base(file), fmt.Sprint(mib, "m"))
	return cmp.Or(err, os.Chmod(file, 0o600))
}

// use returns the template of a shape, which l lends its address to if it has to boot. The caller releases it.
func (e *Engine) use(ctx context.Context, s shape, l node.Launch) (*template, error) {
	key := fmt.Sprintf("%#v", s)
	e.mu.Lock()
	t := e.templates[key]
	if t == nil {
		t = &template{key: key, turn: make(chan struct{}, 1)}
		t.timer = time.AfterFunc(idleTime, func() {
			e.mu.Lock()
			defer e.mu.Unlock()
			e.dropIfIdle(t)
		})
		e.templates[key] = t
	}
	t.users++
	e.mu.Unlock()
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return t, ctx.Err()
	}
	if t.snapshot != nil {
		return t, nil
	}
	dir, err := os.MkdirTemp(string(e.scratch), "template")
	if err != nil {
		return t, err
	}
	snapshot, err := e.bootTemplate(ctx, dir, s, l)
	if err != nil {
		_ = os.RemoveAll(dir)
		return t, err
	}
	t.dir, t.snapshot = dir, snapshot
	return t, nil
}

func (e *Engine) release(t *template) {
	e.mu.Lock()
	defer e.mu.Unlock()
	t.users--
	t.timer.Reset(idleTime)
}

func (e *Engine) dropIfIdle(t *template) {
	if t.users > 0 || e.templates[t.key] != t {
		return
	}
	if delete(e.templates, t.key); t.snapshot != nil {
		t.snapshot.Close()
		_ = os.RemoveAll(t.dir)
	}
}

func (e *Engine) bootTemplate(ctx context.Context, dir string, s shape, l node.Launch) (*microvm.Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, bootTime)
	defer cancel()
	l.ID, l.Policy = rand.Text(), new(sandbox.Rules).Policy("", e.Subnet, nil)
	g := e.newGuest(l, e.monitor)
	defer g.End()
	c := g.config(s)
	err := cmp.Or(os.Mkdir(g.dir, 0o700), format(ctx, c.Drives[0].Path, s.ScratchMiB, false))
	for i, mib := range s.ClaimsMiB {
		// The guest only learns their sizes.
		blank := filepath.Join(g.dir, fmt.Sprint("blank", i))
		c.Drives, err = append(c.Drives, microvm.Drive{Path: blank, Precious: true}), cmp.Or(err, os.WriteFile(blank, nil, 0o600), os.Truncate(blank, int64(mib)<<20))
	}
	if err != nil {
		return nil, err
	}
	// Only the kernel and the agent write here.
	if c.Console, err = os.Create(filepath.Join(dir, "console")); err != nil {
		return nil, err
	}
	defer c.Console.Close()
	c.Template = true
	if err := g.launch(ctx, c, nil); err != nil {
		return nil, err
	} else if _, err := g.Agent().Call(ctx, wire.PathPrepare, s.Layout); err != nil {
		said, _ := os.ReadFile(c.Console.Name())
		return nil, fmt.Errorf("the microVM did not boot: %w; its last words: %s", err, cmp.Or(wire.Plain(string(said[max(0, len(said)-400):])), "none"))
	}
	return g.vm.Save(ctx, dir, func() error { return microvm.CopyDrive(c.Drives[0].Path, filepath.Join(dir, scratchFile)) })
}
