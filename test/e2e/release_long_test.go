//go:build long

package e2e_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

var release = flag.String("release", "", "keep the data directory as testdata/releases/THIS.tar.zst")

// bootSector sends the text at its 256th byte to the serial port, and halts.
var bootSector = []byte{
	0x31, 0xc0, 0x8e, 0xd8, // xor ax, ax; mov ds, ax
	0xbe, 0x00, 0x7d, 0xba, 0xf8, 0x03, // mov si, 0x7d00; mov dx, 0x3f8
	0xac, 0x84, 0xc0, 0x74, 0x03, 0xee, 0xeb, 0xf8, // next: lodsb; test al, al; jz halt; out dx, al; jmp next
	0xf4, 0xeb, 0xfd, // halt: hlt; jmp halt
	510: 0x55, 0xaa,
}

const releasedObjects = `
{apiVersion: v1, kind: Secret, metadata: {name: setup}, stringData: {userdata: "#cloud-config\n"}}
---
apiVersion: infra.virtrigaud.io/v1beta1
kind: VirtualMachine
metadata: {name: web}
spec:
  classRef: {name: tiny}
  imageRef: {name: teller}
  powerState: "Off"
  networks: [{name: lan, networkRef: {name: lan}, ipAddress: 192.0.2.9}]
  userData: {cloudInit: {secretRef: {name: setup}}}
`

const releasedSet = `
apiVersion: infra.virtrigaud.io/v1beta1
kind: VMSet
metadata: {name: store}
spec:
  replicas: 1
  selector: {matchLabels: {app: store}}
  template: {metadata: {labels: {app: store}}, spec: {classRef: {name: tiny}, imageRef: {name: teller}, powerState: "Off"}}
  volumeClaimTemplates: [{metadata: {name: data}, spec: {resources: {requests: {storage: 1Gi}}}}]
`

func TestLongThisReleaseWritesItsDataDirectory(t *testing.T) {
	s, dir := testenv.Up(t), t.TempDir()
	image := filepath.Join(dir, "teller.raw")
	check.OK(t, os.WriteFile(image, append(slices.Clone(bootSector), make([]byte, 1<<20-len(bootSector))...), 0o600))
	// tiny is made of other people's programs.
	s.Do("image", "delete", "tiny")
	s.Do("image", "import", image)
	awaitImages(s, 1)
	s.Do("network", "create", "lan", "--subnet", "192.0.2.0/24")
	s.Feed(releasedObjects, "apply", "--wait", "-f", "-")
	volume := s.Local("volumes", host.Entries(t, s.Local("volumes"))[0])
	write := func(letter byte) {
		layers := slices.DeleteFunc(host.Entries(t, volume), func(name string) bool { return filepath.Ext(name) != ".qcow2" })
		top := slices.MaxFunc(layers, func(a, b string) int {
			return check.Must(os.Stat(filepath.Join(volume, a)))(t).ModTime().Compare(check.Must(os.Stat(filepath.Join(volume, b)))(t).ModTime())
		})
		out, err := exec.Command("qemu-io", "-f", "qcow2", "-c", fmt.Sprintf("write -P %d 256 4", letter), filepath.Join(volume, top)).CombinedOutput()
		check.That(t, err == nil, "%s", out)
	}
	write('A')
	s.Do("snapshot", "create", "web", "first")
	write('B')
	s.Do("clone", "web", "twin", "--linked")
	write('C')
	s.Feed(releasedSet, "apply", "--wait", "-f", "-")
	s.Do("down")

	archive := filepath.Join(dir, "new.tar.zst")
	if *release != "" {
		archive = filepath.Join("testdata", "releases", *release+".tar.zst")
	}
	out, err := exec.Command("tar", "-C", string(s.Dir), "-I", "zstd -19 --long=27", "--sparse", "--owner=0", "--group=0", "--numeric-owner",
		"--exclude=*.log", "--exclude=./port", "--exclude=./router-port", "--exclude=./sandboxes", "-cf", archive, ".").CombinedOutput()
	check.That(t, err == nil, "%s", out)
	opensWhole(t, archive)
}
