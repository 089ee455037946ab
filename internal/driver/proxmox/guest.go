package proxmox

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/direct"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/driver/proxmox/pve"
	"github.com/drover-vm/drover/internal/guest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// agent is a guest.Caller through Proxmox VE, which has a path for each command and passes on no other.
type agent struct {
	d *Driver
	v *vm
}

func (a agent) Call(ctx context.Context, command string, arguments, result any) error {
	var (
		given struct {
			Path  string   `json:"path"`
			Args  []string `json:"arg"`
			Input []byte   `json:"input-data"`
			PID   int      `json:"pid"`
		}
		name = strings.TrimPrefix(command, "guest-")
		err  error
	)
	text, _ := json.Marshal(arguments)
	_ = json.Unmarshal(text, &given)
	switch name {
	case "exec":
		err = a.d.api.Do(ctx, http.MethodPost, a.v.Path("agent", name), withInput(append([]string{given.Path}, given.Args...), given.Input), result)
	case "exec-status":
		err = a.status(ctx, given.PID, result)
	default:
		err = a.d.api.Get(ctx, a.v.Path("agent", name), nil, &struct {
			Result any `json:"result"`
		}{result})
	}
	if _, said, refused := strings.Cut(fmt.Sprint(err), "Agent error: "); refused {
		return &guest.Refusal{Desc: said}
	}
	return err
}

// withInput has the guest decode any but ASCII, as Proxmox VE takes text.
func withInput(command []string, input []byte) url.Values {
	if slices.ContainsFunc(input, func(b byte) bool { return b == 0 || b > 127 }) {
		command, input = append([]string{"sh", "-c", `base64 -d | exec "$@"`, "sh"}, command...), base64.StdEncoding.AppendEncode(nil, input)
	}
	form := pve.Form("input-data", string(input))
	form["command"] = command
	return form
}

// status undoes what Proxmox VE has done to the agent's answer: booleans are numbers, and each byte of output a character.
func (a agent) status(ctx context.Context, pid int, result any) error {
	var status map[string]pve.Text
	if err := a.d.api.Get(ctx, a.v.Path("agent", "exec-status"), pve.Form("pid", pid), &status); err != nil {
		return err
	}
	restored := map[string]any{}
	for key, value := range status {
		switch key {
		case "exitcode", "signal":
			restored[key] = json.Number(value)
		case "out-data", "err-data":
			var data []byte
			for _, r := range value {
				data = append(data, byte(r))
			}
			restored[key] = data
		default:
			restored[key] = value == "1" || value == "true"
		}
	}
	text, _ := json.Marshal(restored)
	return json.Unmarshal(text, result)
}

// follow asks a guest that has just started for its addresses, until it has told them or ten minutes have passed.
func (d *Driver) follow(v *vm) {
	if v.Current.Uptime > 600 {
		return
	}
	d.life.Go(func() {
		for asks, pause := 0, d.options.Interval/5; asks < 64 && pve.Pause(d.life, pause); asks, pause = asks+1, min(2*pause, 2*d.options.Interval) {
			if now := d.cache.get(v.VMID); now == nil || now.Current.PID != v.Current.PID || len(slices.Concat(now.guest...)) > 0 || d.ask(d.life, now) {
				return
			}
		}
	})
}

// ask notes what a guest says, and whether that is all there is to wait for.
func (d *Driver) ask(ctx context.Context, v *vm) (settled bool) {
	if v.Record == nil || !v.Current.Runs() {
		return true
	}
	var macs []string
	for _, nic := range v.Record.Applied.GetNics() {
		macs = append(macs, nic.GetMac())
	}
	byNIC, err := guest.Addresses(ctx, agent{d, v}, macs)
	if errors.As(err, new(*guest.Refusal)) {
		byNIC = make([][]netip.Addr, len(macs))
	} else if err != nil && !errors.Is(err, pve.ErrNoAgent) {
		return false
	}
	d.update(v.VMID, func(now *vm) {
		if now.Current.PID == v.Current.PID {
			now.guest = byNIC
		}
	})
	return byNIC != nil && (len(macs) == 0 || len(slices.Concat(byNIC...)) > 0)
}

// running reads the VM first: its ID may be another's by now, and a command or a console has no digest.
func (d *Driver) running(ctx context.Context, owner *driverv1.Owner) (*vm, error) {
	v, err := d.lookUp(ctx, owner)
	if err == nil {
		v, err = d.again(ctx, v, settings|status, nil)
	}
	if err == nil && !v.Current.Runs() {
		err = driver.Errorf(driver.ErrUnavailable, "the VM is off; start it first")
	}
	return v, err
}

// maxInput is what Proxmox VE takes in one request, once it is in base64 and in a form.
const maxInput = 24 << 10

// Exec implements driver.Guest.
func (d *Driver) Exec(ctx context.Context, owner *driverv1.Owner, command []string, streams driver.Streams) (int, error) {
	v, err := d.running(ctx, owner)
	if err != nil {
		return 0, err
	}
	return hardware.ExecInPieces(ctx, agent{d, v}, v.state, command, streams, maxInput)
}

// Dial implements driver.Guest.
func (d *Driver) Dial(ctx context.Context, owner *driverv1.Owner, port uint16) (driver.Conn, error) {
	v, err := d.running(ctx, owner)
	if err != nil {
		return nil, err
	}
	return direct.Dial(ctx, d.config, direct.Guest{
		Machine: v.Record.Applied,
		Reported: func(nic *driverv1.Nic) []netip.Addr {
			if i := slices.Index(v.Record.Applied.GetNics(), nic); i < len(v.guest) {
				return v.guest[i]
			}
			return nil
		},
		Taken: func(addr netip.Addr) bool {
			return slices.ContainsFunc(d.cache.all(), func(other *vm) bool {
				return other.VMID != v.VMID && other.Record != nil && slices.Contains(append(slices.Concat(other.guest...), direct.Given(other.Record.Applied.GetNics()...)...), addr)
			})
		},
	}, port)
}
