package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/drover-vm/drover/internal/agent/wire"
)

// The first process inherits every orphan, so one loop waits for all children.
var children = struct {
	sync.Mutex
	exits map[int]chan int
}{exits: map[int]chan int{}}

func reap() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGCHLD)
	for range signals {
		for reapOne() {
		}
	}
}

func reapOne() bool {
	children.Lock()
	defer children.Unlock()
	var status syscall.WaitStatus
	pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
	if exit := children.exits[pid]; exit != nil && status.Signaled() {
		exit <- 128 + int(status.Signal())
	} else if exit != nil {
		exit <- status.ExitStatus()
	}
	delete(children.exits, pid)
	return pid > 0
}

// place is where processes run, and as whom.
type place struct {
	root, dir       string
	env             []string
	account         syscall.Credential
	capabilities    uint64
	noNewPrivileges bool
	// group is their cgroup, or nil.
	group *os.File
}

// process leads a session of its own.
type process struct {
	pid  int
	exit chan int
	// in is also the terminal, if there is one.
	in      *os.File
	copying sync.WaitGroup
	outputs []*os.File
	ended   atomic.Bool
}

// run starts a command. With a terminal, all of its output goes to out.
func (at *place) run(words []string, terminal string, out, errOut io.Writer) (*process, error) {
	p, env, theirs := &process{exit: make(chan int, 1)}, at.env, []*os.File{}
	defer func() {
		for _, file := range theirs {
			_ = file.Close()
		}
	}()
	err := inRoot(at.root, func() (err error) {
		if terminal != "" {
			env = append(slices.Clip(env), "TERM="+terminal)
			theirs, err = p.openTerminal(int(at.account.Uid))
		} else {
			theirs, err = p.openPipes(int(at.account.Uid))
		}
		if err != nil {
			return err
		}
		return at.fork(p, words, &syscall.ProcAttr{Dir: at.dir, Env: env, Files: []uintptr{theirs[0].Fd(), theirs[1].Fd(), theirs[2].Fd()},
			Sys: &syscall.SysProcAttr{Setsid: true, Setctty: terminal != "", Credential: &at.account}})
	})
	for i, output := range p.outputs {
		p.copying.Go(func() { p.copy([]io.Writer{out, errOut}[i], output) })
	}
	if errors.Is(err, syscall.EAGAIN) {
		err = fmt.Errorf("the sandbox has its limit of %d processes and threads; end some, or replace it", maxTasks)
	}
	if err != nil {
		_ = p.in.Close()
		return nil, fmt.Errorf("%s: %w", words[0], err)
	}
	return p, nil
}

func (p *process) openTerminal(user int) ([]*os.File, error) {
	ours, theirs, err := pty.Open()
	if err != nil {
		return nil, err
	}
	defer ours.Close()
	// Opening has made it one that cannot have deadlines.
	fd, err := unix.FcntlInt(ours.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	err = cmp.Or(err, unix.SetNonblock(fd, true), theirs.Chown(user, -1))
	p.in = os.NewFile(uintptr(fd), "terminal")
	p.outputs = []*os.File{p.in}
	return []*os.File{theirs, theirs, theirs}, err
}

func (p *process) openPipes(user int) (theirs []*os.File, _ error) {
	for i := range 3 {
		r, w, err := os.Pipe()
		if err != nil {
			return theirs, err
		} else if _ = r.Chown(user, -1); i == 0 {
			p.in, theirs = w, append(theirs, r)
		} else {
			p.outputs, theirs = append(p.outputs, r), append(theirs, w)
		}
	}
	return theirs, nil
}

// fork is for a thread of inRoot, whose limits the child inherits.
func (at *place) fork(p *process, words []string, attr *syscall.ProcAttr) (err error) {
	for bit := range uintptr(unix.CAP_LAST_CAP + 1) {
		if at.capabilities&(1<<bit) == 0 {
			_ = unix.Prctl(unix.PR_CAPBSET_DROP, bit, 0, 0, 0)
		}
	}
	if at.noNewPrivileges {
		err = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	}
	if at.group != nil {
		attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, int(at.group.Fd())
	}
	program := words[0]
	for dir := range strings.SplitSeq(lookUp(at.env, "PATH"), ":") {
		if !strings.Contains(program, "/") && unix.Access(path.Join("/", dir, program), unix.X_OK) == nil {
			program = path.Join("/", dir, program)
		}
	}
	children.Lock()
	defer children.Unlock()
	if err == nil {
		p.pid, err = syscall.ForkExec(program, words, attr)
	}
	if err == nil {
		children.exits[p.pid] = p.exit
	}
	return err
}

func lookUp(env []string, name string) (value string) {
	for _, entry := range env {
		if rest, is := strings.CutPrefix(entry, name+"="); is {
			value = rest
		}
	}
	return value
}

// What a command has left running keeps its output open. So after its end, that is read only for as long as it flows,
// and up to more than a pipe holds.
const lingerTime, lingerBytes = 100 * time.Millisecond, 2 << 20

func (p *process) copy(to io.Writer, from *os.File) {
	defer func() {
		go func() {
			_ = from.SetReadDeadline(time.Time{})
			_, _ = io.Copy(io.Discard, from)
			_ = from.Close()
		}()
	}()
	for buffer, late := make([]byte, 16<<10), 0; late < lingerBytes; {
		ended := p.ended.Load()
		if ended {
			_ = from.SetReadDeadline(time.Now().Add(lingerTime))
		}
		n, err := from.Read(buffer)
		if ended {
			late += max(n, len(buffer)/4)
		}
		if _, writeErr := to.Write(buffer[:n]); writeErr != nil || err != nil && (ended || !errors.Is(err, os.ErrDeadlineExceeded)) {
			return
		}
	}
}

// wait returns the exit code, after the last of the output. When stop is closed, it kills the process group.
func (p *process) wait(stop <-chan struct{}) (code int) {
	select {
	case code = <-p.exit:
	case <-stop:
		_ = syscall.Kill(-p.pid, syscall.SIGKILL)
		code = <-p.exit
	}
	p.ended.Store(true)
	for _, output := range p.outputs {
		_ = output.SetReadDeadline(time.Now())
	}
	p.copying.Wait()
	_ = p.in.Close()
	return code
}

func (p *process) resize(size wire.Size) {
	if raw, err := p.in.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Col: uint16(size.Width), Row: uint16(size.Height)})
		})
	}
}
