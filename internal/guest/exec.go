package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// MaxInputBytes bounds a command's standard input, which the agent takes in one message.
const MaxInputBytes = 4 << 20

// ErrRequest marks a command that cannot be sent as it is.
var ErrRequest = errors.New("the command was not run")

type execStatus struct {
	Exited       bool   `json:"exited"`
	ExitCode     int    `json:"exitcode"`
	Signal       int    `json:"signal"`
	Out          []byte `json:"out-data"`
	Err          []byte `json:"err-data"`
	OutTruncated bool   `json:"out-truncated"`
	ErrTruncated bool   `json:"err-truncated"`
}

// Exec runs a command and returns its exit code. The agent reads all input first, and gives the output at the end.
func Exec(ctx context.Context, agent Caller, command []string, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
	input, err := io.ReadAll(io.LimitReader(stdin, MaxInputBytes+1))
	switch {
	case err != nil:
		return 0, fmt.Errorf("read the command's input: %w", err)
	case len(input) > MaxInputBytes:
		return 0, fmt.Errorf("%w: its input is longer than %d MiB", ErrRequest, MaxInputBytes>>20)
	case len(command) == 0:
		return 0, fmt.Errorf("%w: it names no program", ErrRequest)
	case slices.ContainsFunc(command, func(word string) bool { return !utf8.ValidString(word) || strings.Contains(word, "\x00") }):
		return 0, fmt.Errorf("%w: its words must be UTF-8 without NUL", ErrRequest)
	}
	pid, err := spawn(ctx, agent, command, input)
	if err != nil {
		return 0, err
	}
	status, err := await(ctx, agent, pid)
	if err != nil {
		if ctx.Err() != nil {
			abandon(ctx, agent, pid)
		}
		return 0, err
	}
	if _, err := stdout.Write(status.Out); err != nil {
		return 0, err
	}
	if _, err := stderr.Write(status.Err); err != nil {
		return 0, err
	}
	if status.OutTruncated || status.ErrTruncated {
		return 0, errors.New("the output was cut at the guest agent's limit of 16 MiB; send it to a file in the guest")
	}
	if status.Signal != 0 {
		return 128 + status.Signal, nil
	}
	return status.ExitCode, nil
}

func spawn(ctx context.Context, agent Caller, command []string, input []byte) (int, error) {
	var started struct {
		PID int `json:"pid"`
	}
	err := agent.Call(ctx, "guest-exec", struct {
		Path    string   `json:"path"`
		Args    []string `json:"arg,omitempty"`
		Input   []byte   `json:"input-data,omitempty"`
		Capture bool     `json:"capture-output"`
	}{command[0], command[1:], input, true}, &started)
	return started.PID, err
}

// await polls, as the agent has no other way: quickly at first, since most commands are short.
func await(ctx context.Context, agent Caller, pid int) (execStatus, error) {
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		var status execStatus
		if err := agent.Call(ctx, "guest-exec-status", map[string]int{"pid": pid}, &status); err != nil || status.Exited {
			return status, err
		}
		select {
		case <-ctx.Done():
			return status, ctx.Err()
		case <-time.After(pause):
		}
	}
}

// abandon ends a command whose caller has left, and collects it so that the agent frees its output. Both are tries:
// the guest may have no kill program.
func abandon(ctx context.Context, agent Caller, pid int) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if killer, err := spawn(ctx, agent, []string{"kill", strconv.Itoa(pid)}, nil); err == nil {
		_, _ = await(ctx, agent, killer)
		_, _ = await(ctx, agent, pid)
	}
}
