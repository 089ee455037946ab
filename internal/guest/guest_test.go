package guest_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/drover-vm/drover/internal/guest"
	"github.com/drover-vm/drover/test/check"
)

// unruly is an agent that misbehaves as the real one cannot be made to. It sends leftovers before each sync's echo,
// and what reply gives for every other command.
func unruly(t *testing.T, reply func(command string) string) *guest.Channel {
	ours, theirs := net.Pipe()
	t.Cleanup(func() { check.OK(t, theirs.Close()) })
	go func() {
		for lines := bufio.NewScanner(theirs); lines.Scan(); {
			var request struct {
				Execute   string
				Arguments struct{ ID int }
			}
			if json.Unmarshal(bytes.TrimLeft(lines.Bytes(), "\xff"), &request) != nil {
				return
			}
			if request.Execute == "guest-sync-delimited" {
				fmt.Fprintf(theirs, "{\"return\": 1}\n\xff{\"return\": %d}\n{\"ret\xff{\"return\": %d}\n", request.Arguments.ID+1, request.Arguments.ID)
			} else if text := reply(request.Execute); text != "" {
				// On a pipe, even an empty write waits for a reader.
				fmt.Fprint(theirs, text)
			}
		}
	}()
	return guest.NewChannel(ours)
}

func TestOnlyUsableAddressesOnOurNICsAreReported(t *testing.T) {
	nic := func(mac string, addresses ...string) string {
		return fmt.Sprintf(`{"hardware-address": %q, "ip-addresses": [{"ip-address": "%s"}]}`, mac, strings.Join(addresses, `"}, {"ip-address": "`))
	}
	var many []string
	for i := range 200 {
		many = append(many, fmt.Sprint("198.51.100.", i))
	}
	agent := unruly(t, func(string) string {
		return `{"return": [` + strings.Join([]string{
			nic("02:42:00:00:00:01", "172.17.0.1"),
			nic("52:54:00:00:00:02", many...),
			nic("52:54:00:AA:00:01", "2001:db8::1%<b>", "fe80::1", "169.254.0.9", "192.0.2.10", "192.0.2.9", "192.0.2.9", "<script>"),
		}, ",") + "]}\n"
	})
	got := check.Must(guest.Addresses(t.Context(), agent, []string{"52:54:00:aa:00:01", "52:54:00:00:00:02"}))(t)
	check.Equal(t, fmt.Sprint(got[0]), "[192.0.2.9 192.0.2.10 2001:db8::1]")
	check.Equal(t, len(got[1]), 16)
}

func TestAChannelRecoversFromAnAgentThatMisbehaves(t *testing.T) {
	silent := make(chan struct{}, 1)
	agent := unruly(t, func(command string) string {
		if command == "silence" {
			silent <- struct{}{}
		}
		return map[string]string{
			"garbage": "{]\n", "refuse": `{"error": {"desc": "no\u001b[2J"}}` + "\n", "ping": `{"return": 7}` + "\n",
		}[command]
	})
	ping := func() {
		var got int
		check.OK(t, agent.Call(t.Context(), "ping", nil, &got))
		check.Equal(t, got, 7)
	}
	check.Fails(t, agent.Call(t.Context(), "garbage", nil, nil), "gave no answer")
	ping()
	check.Fails(t, agent.Call(t.Context(), "refuse", nil, nil), `"no\x1b[2J"`)
	ping()

	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-silent; cancel() }()
	check.Is(t, agent.Call(ctx, "silence", nil, nil), context.Canceled)
	ping()
	go func() { <-silent; agent.Reset() }()
	check.Fails(t, agent.Call(t.Context(), "silence", nil, nil), "gave no answer")
	ping()
}

func TestAnEndlessReplyIsCutOff(t *testing.T) {
	agent := unruly(t, func(string) string { return strings.Repeat("x", 49<<20) })
	check.Fails(t, agent.Call(t.Context(), "ping", nil, nil), "longer than 48 MiB")
}

func TestExecNeverPassesPartForWhole(t *testing.T) {
	agent := unruly(t, func(string) string {
		return `{"return": {"pid": 1, "exited": true, "out-data": "cGFydA==", "out-truncated": true}}` + "\n"
	})
	var out strings.Builder
	run := func(stdin string, command ...string) error {
		return check.Err(guest.Exec(t.Context(), agent, command, strings.NewReader(stdin), &out, io.Discard))
	}
	check.Is(t, run(strings.Repeat("x", guest.MaxInputBytes+1), "cat"), guest.ErrRequest, "4 MiB")
	check.Is(t, run("", "rm", "caf\xe9"), guest.ErrRequest, "UTF-8")
	check.Is(t, run(""), guest.ErrRequest)
	check.Fails(t, run("", "yes"), "output was cut")
	check.Equal(t, out.String(), "part")
}
