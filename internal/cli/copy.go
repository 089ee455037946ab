package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/drover-vm/drover/internal/tarball"
)

// receiveScript unpacks the tree $2 beside its place $1, and moves it there only when it is whole.
const receiveScript = `set -e
to=$1
if [ -d "$to" ]; then to=$to/$2; fi
if [ -d "$to" ]; then echo "$to is there already" >&2; exit 1; fi
case $to in */) echo "there is no directory $to" >&2; exit 1 ;; esac
stage=$(mktemp -d "$(dirname "$to")/.drover-XXXXXX")
trap 'rm -rf "$stage"' EXIT
tar -xf - -C "$stage"
mv -f "$stage/$2" "$to"`

// sendScript packs the tree $2 in the directory $1. If that is a link, it packs what the link leads to.
const sendScript = `set -e
cd "$1"
if [ ! -L "./$2" ]; then exec tar -cf - "./$2"; fi
if [ -d "./$2" ]; then exec tar -cf - "./$2/."; fi
exec tar -chf - "./$2"`

// inGuest splits NAME:PATH. A local path with a colon is written with a slash before that.
func inGuest(arg string) (name, file string, _ bool) {
	name, file, found := strings.Cut(arg, ":")
	if !strings.HasPrefix(file, "/") {
		file = "./" + file
	}
	return name, file, found && name != "" && !strings.Contains(name, "/")
}

func (a *app) copyCommand() *cobra.Command {
	var p patience
	cmd := &cobra.Command{
		Use:     "cp SOURCE TARGET",
		Short:   "Copy a file or directory to or from a guest",
		Long:    "Copy a file or directory to or from a guest, whose side is written NAME:PATH. The copy appears whole or not at all.",
		Example: "  drover cp site web:/srv\n  drover cp web:/var/log/syslog .",
		Args:    names(2, 2),
	}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		fromVM, from, download := inGuest(args[0])
		toVM, to, upload := inGuest(args[1])
		switch {
		case download == upload:
			return errors.New("write one of the two paths, and only one, as NAME:PATH")
		case upload:
			return s.copyIn(ctx, p, args[0], toVM, to)
		}
		return s.copyOut(ctx, p, fromVM, from, args[1])
	})
	p.addTimeoutTo(cmd)
	return cmd
}

func (s *session) copyIn(ctx context.Context, p patience, source, vm, target string) error {
	source, err := filepath.Abs(source)
	if err == nil {
		_, err = os.Stat(source)
	}
	if err != nil {
		return err
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	archive, w := io.Pipe()
	defer func() { _ = archive.Close() }()
	go func() {
		// After a failure the stream is never ended, so that the guest cannot take it for whole.
		if err := tarball.Pack(w, source, filepath.Base(source)); err == nil {
			_ = w.Close()
		} else if !errors.Is(err, io.ErrClosedPipe) {
			abort(err)
		}
	}()
	command := []string{"sh", "-c", receiveScript, "sh", target, filepath.Base(source)}
	err = s.exec(ctx, p, vm, command, remotecommand.StreamOptions{Stdin: archive, Stdout: io.Discard, Stderr: &plainText{out: s.err}})
	return notCopied(cmp.Or(context.Cause(ctx), err))
}

func (s *session) copyOut(ctx context.Context, p patience, vm, source, target string) error {
	source = path.Clean(source)
	name := path.Base(source)
	if !filepath.IsLocal(name) || name == "." {
		return fmt.Errorf("%s:%s does not end in a name; give the directory's whole path", vm, source)
	}
	if info, err := os.Stat(target); err == nil && info.IsDir() || strings.HasSuffix(target, "/") {
		target = filepath.Join(target, name)
	}
	stage, err := os.MkdirTemp(filepath.Dir(target), ".drover-")
	if err != nil {
		return fmt.Errorf("%s cannot be written: %w", target, errors.Unwrap(err))
	}
	defer os.RemoveAll(stage)
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	archive, w := io.Pipe()
	go func() {
		command := []string{"sh", "-c", sendScript, "sh", path.Dir(source), name}
		w.CloseWithError(s.exec(ctx, p, vm, command, remotecommand.StreamOptions{Stdout: w, Stderr: &plainText{out: s.err}}))
	}()
	defer func() { _ = archive.Close() }()
	if err = tarball.Unpack(archive, stage, name); err == nil {
		// How the guest's tar ended comes after its last byte.
		_, err = io.Copy(io.Discard, archive)
	}
	if err != nil {
		return notCopied(err)
	}
	return notCopied(os.Rename(filepath.Join(stage, name), target))
}

func notCopied(err error) error {
	if err != nil {
		return fmt.Errorf("nothing was copied: %w", err)
	}
	return nil
}
