package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/cloudinit"
)

// customize puts the flags that need no server into spec.
func (l *launch) customize(s *session, spec *api.VirtualMachineSpec) (err error) {
	var resources api.VirtualMachineResources
	if l.cpus != 0 {
		resources.CPU, spec.Resources = &l.cpus, &resources
	}
	if l.memory != 0 {
		resources.MemoryMiB, spec.Resources = new(int64(l.memory)), &resources
	}
	if l.disk != 0 {
		spec.BootDisk = &api.BootDisk{SizeGiB: new(int32((l.disk + 1023) / 1024))}
	}
	nic := api.VMNetworkRef{Name: "default"}
	for _, text := range l.ports {
		ports, err := parsePorts(text)
		if err != nil {
			return err
		}
		nic.Ports = append(nic.Ports, ports)
		spec.Networks = []api.VMNetworkRef{nic}
	}
	if l.userData != "" {
		spec.UserData, err = readUserData(l.userData, s.in)
	}
	return err
}

func readUserData(name string, in io.Reader) (*api.UserData, error) {
	if name != "-" {
		f, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		in = f
	}
	data, err := io.ReadAll(io.LimitReader(in, cloudinit.MaxDocumentBytes+1))
	switch text := cloudinit.Mend(data); {
	case err != nil:
		return nil, err
	case len(data) > cloudinit.MaxDocumentBytes:
		return nil, fmt.Errorf("%s is longer than the %d MiB that user data may be", name, cloudinit.MaxDocumentBytes>>20)
	case !utf8.Valid(text):
		return nil, fmt.Errorf("%s is not UTF-8 text; save it as that, or put it in a Secret and name that in a manifest", name)
	case bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")):
		return &api.UserData{Ignition: &api.Ignition{Inline: string(text)}}, nil
	default:
		return &api.UserData{CloudInit: &api.CloudInit{Inline: string(text)}}, nil
	}
}

// size is a flag in MiB. G means GiB, as it does to every hypervisor.
type size int64

var sizeWithUnit = regexp.MustCompile(`^(\d{1,7}(?:\.\d+)?) ?([MGT])I?B?$`)

func (z *size) String() string { return "" }
func (*size) Type() string     { return "size" }

func (z *size) Set(text string) error {
	match := sizeWithUnit.FindStringSubmatch(strings.ToUpper(text))
	if match == nil {
		return errors.New("give a size with its unit, such as 512M or 4G")
	}
	number, err := strconv.ParseFloat(match[1], 64)
	if *z = size(math.Ceil(math.Ldexp(number, 10*strings.Index("MGT", match[2])))); *z == 0 || *z > 1<<30 {
		return errors.New("give a size between 1M and 1024T")
	}
	return err
}
