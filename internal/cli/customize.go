package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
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
	l.sizing.applyTo(spec)
	if l.userData != "" {
		spec.UserData, err = readUserData(l.userData, s.in)
	}
	return err
}

// connect gives spec its NICs. Ports lead to the first.
func (l *launch) connect(ctx context.Context, s *session, spec *api.VirtualMachineSpec) (err error) {
	if len(l.networks)+len(l.addresses)+len(l.ports) == 0 {
		return nil
	}
	nics := make([]api.VMNetworkRef, max(len(l.networks), 1))
	if len(l.addresses) > len(nics) {
		return errors.New("there are more --ip than NICs; give a --network for each")
	}
	for i := range nics {
		if nics[i].Name = "default"; i > 0 {
			nics[i].Name = fmt.Sprint("nic", i)
		}
	}
	for i, name := range l.networks {
		if nics[i].NetworkRef, err = s.find(ctx, "VMNetworkAttachment", name, &api.VMNetworkAttachmentList{}); err != nil {
			return err
		}
	}
	for i, text := range l.addresses {
		address, _, hasPrefix := strings.Cut(text, "/")
		if !hasPrefix {
			text += "/32"
		}
		prefix, err := netip.ParsePrefix(text)
		if err != nil || !prefix.Addr().Is4() {
			return fmt.Errorf("--ip %q is not an IPv4 address such as 192.0.2.10 or 192.0.2.10/24", l.addresses[i])
		}
		if nics[i].IPAddress = address; hasPrefix {
			nics[i].Prefix = new(int32(prefix.Bits()))
		}
	}
	for _, text := range l.ports {
		ports, err := parsePorts(text)
		if err != nil {
			return err
		}
		nics[0].Ports = append(nics[0].Ports, ports)
	}
	spec.Networks = nics
	return nil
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
