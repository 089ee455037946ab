package vsphere

import (
	"encoding/base64"
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/direct"
	"github.com/drover-vm/drover/internal/driver/vsphere/inventory"
	"github.com/drover-vm/drover/internal/driver/vsphere/record"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

// The simulator runs nothing, so here a real shell reads the line as VMware Tools hand it over.
func TestThePOSIXScriptKeepsWordsStreamsAndCodes(t *testing.T) {
	t.Parallel()
	run := func(command ...string) (dir string, code int) {
		dir = filepath.Join(t.TempDir(), "it's here")
		check.OK(t, errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(dir+"/in", []byte("input"), 0o600)))
		spec := posixProgram(dir, command)
		cmd := exec.CommandContext(t.Context(), "/bin/sh", "-c", spec.ProgramPath+" "+spec.Arguments)
		_ = cmd.Run()
		return dir, cmd.ProcessState.ExitCode()
	}
	const word = "a b; $(false) \"é\" \\ '\n"
	dir, code := run("sh", "-c", `cat; printf %s "$1" >&2; exit 7`, "sh", word)
	check.Equal(t, []any{string(check.Must(os.ReadFile(dir + "/out"))(t)), string(check.Must(os.ReadFile(dir + "/err"))(t)), code}, []any{"input", word, 7})
	_, code = run("sh", "-c", "kill -9 $$")
	check.Equal(t, code, 137)
	for _, program := range []string{"no-such-program", "/no/such/program"} {
		dir, _ = run(program)
		check.Is(t, check.Err(os.Stat(dir+"/out")), fs.ErrNotExist)
	}
}

func TestWindowsWordsAreQuotedAsItsProgramsSplitThem(t *testing.T) {
	t.Parallel()
	arguments := windowsProgram(`C:\T`, []string{"app", "plain", "", `a "b"`, `c:\a b\`, `\"`, "%PATH%&"}).Arguments
	script := check.Must(base64.StdEncoding.DecodeString(arguments[strings.LastIndex(arguments, " ")+1:]))(t)
	line := `plain "" "a \"b\"" "c:\a b\\" "\\\"" %PATH%&`
	check.Contains(t, strings.ReplaceAll(string(script), "\x00", ""), base64.StdEncoding.EncodeToString([]byte(line)))
}

// Nothing is dialled here.
func TestAGuestsWordDoesNotSteerTheManager(t *testing.T) {
	t.Parallel()
	const mac = "52:54:00:00:00:01"
	guest := func(id, namespace string, network *driverv1.Network, given []string, reports ...string) *inventory.VM {
		m := &driverv1.Machine{Owner: &driverv1.Owner{Namespace: namespace}, Nics: []*driverv1.Nic{{Name: "a", Network: network, Ip: &driverv1.IpConfig{Addresses: given}}}}
		return &inventory.VM{
			Ref: inventory.Ref{Value: id}, Owner: m.GetOwner(), Tools: true,
			Record: &record.Record{Applied: m, NICs: map[string]string{"a": mac}}, Net: []types.GuestNicInfo{{MacAddress: mac, IpAddress: reports}},
		}
	}
	lan := &driverv1.Network{Name: "home/lan", Subnets: []string{"192.0.2.0/24"}}
	others := []*inventory.VM{guest("reports", "x", nil, nil, "192.0.2.7"), guest("given", "x", lan, []string{"192.0.2.8/24"})}
	own := []net.Addr{&net.IPNet{IP: net.ParseIP("192.0.2.9"), Mask: net.CIDRMask(24, 32)}}
	for name, c := range map[string]struct {
		vm   *inventory.VM
		want string
	}{
		"given":                        {guest("vm", "tenant", lan, []string{"192.0.2.5/24"}, "192.0.2.6"), "192.0.2.5"},
		"given at home":                {guest("vm", "home", nil, []string{"192.0.2.5/24"}), "192.0.2.5"},
		"reported in the subnet":       {guest("vm", "tenant", lan, nil, "198.51.100.1", "192.0.2.1", "192.0.2.7", "192.0.2.8", "192.0.2.9", "192.0.2.20"), "192.0.2.20"},
		"reported with no subnet":      {guest("vm", "home", nil, nil, "192.0.2.20"), ""},
		"chosen by a tenant":           {guest("vm", "tenant", nil, []string{"192.0.2.5/24"}), ""},
		"on a tenant's network":        {guest("vm", "tenant", &driverv1.Network{Name: "tenant/lan", Subnets: lan.GetSubnets()}, nil, "192.0.2.20"), ""},
		"given, and the manager's own": {guest("vm", "home", lan, []string{"127.0.0.1/8", "192.0.2.9/24"}), ""},
	} {
		var want []netip.Addr
		if c.want != "" {
			want = append(want, netip.MustParseAddr(c.want))
		}
		got := direct.Destinations(driver.Config{Namespace: "home"}, guestOf(c.vm, append(others, c.vm)), own)
		check.That(t, len(got) == len(want) && (len(got) == 0 || got[0] == want[0]), "%s: got %v, want %v", name, got, want)
	}
}

func TestAnApplianceBringsNothingOfTheHosts(t *testing.T) {
	t.Parallel()
	with := func(key, value string, devices ...types.BaseVirtualDevice) *types.VirtualMachineImportSpec {
		spec := &types.VirtualMachineImportSpec{}
		spec.ConfigSpec.ExtraConfig = []types.BaseOptionValue{&types.OptionValue{Key: key, Value: value}}
		for _, device := range devices {
			spec.ConfigSpec.DeviceChange = append(spec.ConfigSpec.DeviceChange, &types.VirtualDeviceConfigSpec{Device: device})
		}
		return spec
	}
	check.Equal(t, vet(with("nvram", "ovf:/file/file2", &types.VirtualCdrom{}), false), "")
	check.Contains(t, vet(with("nvram", "/vmfs/volumes/a/b.nvram"), true), `"nvram"`)
	check.Contains(t, vet(with("drover.owner", "{}"), true), `"drover.owner"`)
	check.Contains(t, vet(with("isolation.tools.copy.disable", "FALSE"), false), "isolation.tools.copy.disable")
	check.Contains(t, vet(with("svga.present", "TRUE", &types.VirtualPCIPassthrough{}), true), "VirtualPCIPassthrough")
	check.Contains(t, vet(with("svga.present", "TRUE", &types.VirtualDisk{}), true), "file of the host")
}

// A template is found by its note, and a VM whose files cannot be read by its name.
func TestDerivedNamesNeverChange(t *testing.T) {
	t.Parallel()
	d := &Driver{config: driver.Config{Namespace: "home", Name: "vc"}}
	stored, _ := shelf{d}.mark("content", &driverv1.Image{})
	appliance := d.applianceMark(&driverv1.Image{Ref: &driverv1.ImageRef{Namespace: "a", Name: "b"}, Format: "ova"})
	check.Equal(t, []string{stored.Image, stored.Name, appliance.Image}, []string{
		"image:46545874e59fd81044e9e8ccde360e41", "drover-image-4093985ddf074b6b", "image:a951947a2bef0fdf2b901cf552dff82d",
	})
	check.Equal(t, namesFor(&driverv1.Owner{Id: "id", Namespace: "a", Name: "vm"}, ""), []string{"vm.a", "vm.a-02d58956"})
}

func TestAnApplianceBringsNoPortOrDriveOfTheHosts(t *testing.T) {
	t.Parallel()
	file := func(name string) types.VirtualDeviceFileBackingInfo {
		return types.VirtualDeviceFileBackingInfo{FileName: name}
	}
	with := func(backing types.BaseVirtualDeviceBackingInfo) (*types.VirtualDevice, string) {
		port := &types.VirtualSerialPort{VirtualDevice: types.VirtualDevice{
			Backing: backing, Connectable: &types.VirtualDeviceConnectInfo{StartConnected: true, AllowGuestControl: true},
		}}
		changes := []types.BaseVirtualDeviceConfigSpec{&types.VirtualDeviceConfigSpec{Device: port}}
		return &port.VirtualDevice, vet(&types.VirtualMachineImportSpec{ConfigSpec: types.VirtualMachineConfigSpec{DeviceChange: changes}}, false)
	}
	for _, backing := range []types.BaseVirtualDeviceBackingInfo{
		&types.VirtualSerialPortFileBackingInfo{VirtualDeviceFileBackingInfo: file("[datastore] other/other.vmx")},
		&types.VirtualSerialPortFileBackingInfo{VirtualDeviceFileBackingInfo: file("own.vmx")},
		&types.VirtualCdromIsoBackingInfo{VirtualDeviceFileBackingInfo: file("[datastore] other.iso")},
		&types.VirtualSerialPortPipeBackingInfo{VirtualDevicePipeBackingInfo: types.VirtualDevicePipeBackingInfo{PipeName: "shared"}},
	} {
		_, why := with(backing)
		check.Contains(t, why, "something of the host's")
	}
	for _, name := range []string{"", "[datastore]", "serial.log", "_deviceImage-0.ISO"} {
		_, why := with(&types.VirtualSerialPortFileBackingInfo{VirtualDeviceFileBackingInfo: file(name)})
		check.Equal(t, why, "")
	}
	for _, backing := range []types.BaseVirtualDeviceBackingInfo{&types.VirtualSerialPortDeviceBackingInfo{}, &types.VirtualCdromAtapiBackingInfo{}} {
		port, why := with(backing)
		check.That(t, why == "" && !port.Connectable.StartConnected && !port.Connectable.AllowGuestControl, "%T gives %q and %+v", backing, why, port.Connectable)
	}
}
