package remote

import (
	"errors"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/memory"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

func TestAnErrorKeepsItsKindAndText(t *testing.T) {
	for _, sent := range kinds {
		got := fromStatus(toStatus(driver.Errorf(sent.kind, "100%% gone")))
		check.Equal(t, got.Error(), "100% gone")
		for _, other := range kinds {
			check.Equal(t, errors.Is(got, other.kind), other.code == sent.code)
		}
	}
	check.That(t, !errors.Is(fromStatus(toStatus(errors.New("not found"))), driver.ErrNotFound), "an error was matched by its text")
}

func TestAFieldThatTheDriverDoesNotKnowIsRefused(t *testing.T) {
	disk := &driverv1.Volume{}
	disk.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
	_, err := server{driver: &memory.Driver{}}.Apply(t.Context(), &driverv1.ApplyRequest{Machine: &driverv1.Machine{Disks: []*driverv1.Volume{disk}}})
	check.Is(t, fromStatus(err), driver.ErrUnsupported, "too old")
}
