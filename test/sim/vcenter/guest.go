package vcenter

import (
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/google/uuid"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

// guests is what all guests have of files and processes, and the tickets to their screens. VCenter.mu guards the maps.
type guests struct {
	files   map[string][]byte
	codes   map[int64]int32
	tickets sync.Map
}

// GuestFiles is how many files and directories are left in guests.
func (v *VCenter) GuestFiles() int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.guests.files)
}

// visit runs do with mu, if the guest lets this account in.
func (v *VCenter) visit(ctx *simulator.Context, r ref, auth types.BaseGuestAuthentication, do func(g *guests) types.BaseMethodFault) *soap.Fault {
	v.world.Lock()
	defer v.world.Unlock()
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.guests.files == nil {
		v.guests.files, v.guests.codes = map[string][]byte{}, map[int64]int32{}
	}
	var fault types.BaseMethodFault
	if login, _ := auth.(*types.NamePasswordAuthentication); vmAt(ctx, r) == nil || !hasTools(vmAt(ctx, r)) {
		fault = &types.GuestOperationsUnavailable{}
	} else if login == nil || login.Username != GuestUsername || login.Password != GuestPassword {
		fault = &types.InvalidGuestLogin{}
	} else if fault = do(&v.guests); fault == nil {
		return nil
	}
	return simulator.Fault("", fault)
}

func (e *extras) CreateTemporaryDirectoryInGuest(ctx *simulator.Context, req *types.CreateTemporaryDirectoryInGuest) soap.HasFault {
	dir := "/tmp/" + req.Prefix + uuid.NewString()
	fault := e.visit(ctx, req.Vm, req.Auth, func(g *guests) types.BaseMethodFault {
		g.files[dir] = nil
		return nil
	})
	return &methods.CreateTemporaryDirectoryInGuestBody{Res: &types.CreateTemporaryDirectoryInGuestResponse{Returnval: dir}, Fault_: fault}
}

func (e *extras) DeleteDirectoryInGuest(ctx *simulator.Context, req *types.DeleteDirectoryInGuest) soap.HasFault {
	fault := e.visit(ctx, req.Vm, req.Auth, func(g *guests) types.BaseMethodFault {
		maps.DeleteFunc(g.files, func(file string, _ []byte) bool { return strings.HasPrefix(file, req.DirectoryPath) })
		return nil
	})
	return &methods.DeleteDirectoryInGuestBody{Res: &types.DeleteDirectoryInGuestResponse{}, Fault_: fault}
}

func (v *VCenter) fileURL(file string) string {
	return v.URL + "/guestFile?" + url.Values{"id": {file}}.Encode()
}

func (e *extras) InitiateFileTransferToGuest(ctx *simulator.Context, req *types.InitiateFileTransferToGuest) soap.HasFault {
	fault := e.visit(ctx, req.Vm, req.Auth, func(g *guests) types.BaseMethodFault {
		g.files[req.GuestFilePath] = nil
		return nil
	})
	return &methods.InitiateFileTransferToGuestBody{Res: &types.InitiateFileTransferToGuestResponse{Returnval: e.fileURL(req.GuestFilePath)}, Fault_: fault}
}

func (e *extras) InitiateFileTransferFromGuest(ctx *simulator.Context, req *types.InitiateFileTransferFromGuest) soap.HasFault {
	info := types.FileTransferInformation{Attributes: &types.GuestFileAttributes{}, Url: e.fileURL(req.GuestFilePath)}
	fault := e.visit(ctx, req.Vm, req.Auth, func(g *guests) types.BaseMethodFault {
		content, ok := g.files[req.GuestFilePath]
		if info.Size = int64(len(content)); !ok {
			return &types.FileNotFound{}
		}
		return nil
	})
	return &methods.InitiateFileTransferFromGuestBody{Res: &types.InitiateFileTransferFromGuestResponse{Returnval: info}, Fault_: fault}
}

func (v *VCenter) serveGuestFile(w http.ResponseWriter, r *http.Request) {
	sent, err := io.ReadAll(r.Body)
	v.mu.Lock()
	file := r.URL.Query().Get("id")
	content, known := v.guests.files[file]
	if known && err == nil && r.Method == http.MethodPut {
		v.guests.files[file] = sent
	}
	if v.mu.Unlock(); !known || err != nil {
		http.NotFound(w, r)
	} else if r.Method == http.MethodGet {
		_, _ = w.Write(content)
	}
}

// StartProgramInGuest runs nothing. It takes the arguments for those of Drover's script, which has its streams in a
// directory, and acts out true, false, echo, cat and the script for a new identity; a guest has no other program.
func (e *extras) StartProgramInGuest(ctx *simulator.Context, req *types.StartProgramInGuest) soap.HasFault {
	var pid int64
	fault := e.visit(ctx, req.Vm, req.Auth, func(g *guests) types.BaseMethodFault {
		words := unquote(req.Spec.GetGuestProgramSpec().Arguments)
		if len(words) < 5 {
			return &types.FileNotFound{}
		}
		pid = int64(len(g.codes) + 1)
		g.codes[pid] = 0
		var out, complaint []byte
		switch dir := words[3]; path.Base(words[4]) {
		case "true":
		case "false":
			g.codes[pid], complaint = 1, []byte("false\n")
		case "echo":
			out = []byte(strings.Join(words[5:], " ") + "\n")
		case "cat":
			out = g.files[dir+"/in"]
		case "sh":
			if len(words) < 8 || words[7] != "renew" {
				g.codes[pid] = 127
				return nil
			}
			g.codes[pid] = renew(vmAt(ctx, req.Vm), string(g.files[dir+"/in"]))
		default:
			g.codes[pid] = 127
			return nil
		}
		g.files[words[3]+"/out"], g.files[words[3]+"/err"] = out, complaint
		return nil
	})
	e.touch(req.Vm)
	return &methods.StartProgramInGuestBody{Res: &types.StartProgramInGuestResponse{Returnval: pid}, Fault_: fault}
}

// unquote splits at spaces, and knows single quotes and backslashes.
func unquote(line string) []string {
	words, quoted, escaped := []string{""}, false, false
	for _, c := range line {
		switch {
		case !escaped && c == '\'':
			quoted = !quoted
		case !escaped && !quoted && c == '\\':
			escaped = true
		case !escaped && !quoted && c == ' ':
			words = append(words, "")
		default:
			words[len(words)-1] += string(c)
			escaped = false
		}
	}
	return words
}

func (e *extras) ListProcessesInGuest(ctx *simulator.Context, req *types.ListProcessesInGuest) soap.HasFault {
	res := &types.ListProcessesInGuestResponse{}
	fault := e.visit(ctx, req.Vm, req.Auth, func(g *guests) types.BaseMethodFault {
		for _, pid := range req.Pids {
			if code, ok := g.codes[pid]; ok {
				res.Returnval = append(res.Returnval, types.GuestProcessInfo{Pid: pid, ExitCode: code, EndTime: new(time.Now())})
			}
		}
		return nil
	})
	return &methods.ListProcessesInGuestBody{Res: res, Fault_: fault}
}

// TerminateProcessInGuest finds none, as each has ended at once.
func (*extras) TerminateProcessInGuest(req *types.TerminateProcessInGuest) soap.HasFault {
	return &methods.TerminateProcessInGuestBody{Fault_: simulator.Fault("", &types.GuestProcessNotFound{Pid: req.Pid})}
}

func (v *VCenter) thumbprint() string {
	return soap.ThumbprintSHA1(v.server.Certificate())
}

func (e *extras) AcquireTicket(req *types.AcquireTicket) soap.HasFault {
	host, port, _ := net.SplitHostPort(e.Address)
	number, _ := strconv.Atoi(port)
	ticket := types.VirtualMachineTicket{Ticket: uuid.NewString(), Host: host, Port: int32(number), SslThumbprint: e.thumbprint()}
	e.guests.tickets.Store(ticket.Ticket, req.TicketType)
	return &methods.AcquireTicketBody{Res: &types.AcquireTicketResponse{Returnval: ticket}}
}

// serveScreen goes through VNC's greeting, and shows nothing.
func (v *VCenter) serveScreen(w http.ResponseWriter, r *http.Request) {
	if kind, _ := v.guests.tickets.LoadAndDelete(path.Base(r.URL.Path)); kind != string(types.VirtualMachineTicketTypeWebmks) {
		http.NotFound(w, r)
		return
	}
	socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"binary"}})
	if err != nil {
		return
	}
	defer func() { _ = socket.CloseNow() }()
	const version, noPassword = "RFB 003.008\n", "\x01\x01"
	conn := websocket.NetConn(r.Context(), socket, websocket.MessageBinary)
	_, _ = io.WriteString(conn, version)
	if _, err := io.CopyN(io.Discard, conn, int64(len(version))); err == nil {
		_, _ = io.WriteString(conn, noPassword)
		_, _ = io.Copy(io.Discard, conn)
	}
}
