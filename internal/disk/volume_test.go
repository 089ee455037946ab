package disk_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-vm/drover/internal/disk"
	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/test/check"
)

const format1 = `{"format": 1, "owner": {"id": "i", "namespace": "n", "name": "web"}, "layers": ["../../images/base.qcow2", "0.qcow2"]}`

var owner = disk.Mark{ID: "i", Namespace: "n", Name: "web"}

func storeIn(t *testing.T, root string) disk.Store {
	check.OK(t, os.MkdirAll(filepath.Join(root, "volumes"), 0o700))
	return disk.Store{Dir: filepath.Join(root, "volumes"), Scratch: check.Must(durable.OpenScratch(filepath.Join(root, "scratch")))(t)}
}

func TestAVolumeOfFormat1Opens(t *testing.T) {
	store := storeIn(t, t.TempDir())
	for id, text := range map[string]string{"old": format1, "newer": strings.Replace(format1, "1", "2", 1)} {
		check.OK(t, os.Mkdir(filepath.Join(store.Dir, id), 0o700))
		check.OK(t, os.WriteFile(filepath.Join(store.Dir, id, "volume.json"), []byte(text), 0o600))
	}
	v := check.Must(store.Open("old"))(t)
	check.Equal(t, v.Owner, owner)
	check.Equal(t, v.Top(), filepath.Join(store.Dir, "old", "0.qcow2"))

	check.OK(t, store.RemoveOwned(owner))
	check.Is(t, check.Err(store.Open("old")), os.ErrNotExist)
	check.Fails(t, check.Err(store.Open("newer")), "upgrade Drover")
}

func TestAChainCanBeMovedWithItsImage(t *testing.T) {
	before, after := filepath.Join(t.TempDir(), "before"), filepath.Join(t.TempDir(), "after")
	store := storeIn(t, before)
	check.Must(disk.QemuImg.Run(t.Context(), before, "create", "-f", "qcow2", "base.qcow2", "8M"))(t)
	check.OK(t, store.Create(t.Context(), "boot", owner, filepath.Join(before, "base.qcow2"), 1<<20))
	check.OK(t, os.Rename(before, after))

	v := check.Must(storeIn(t, after).Open("boot"))(t)
	check.OK(t, v.Whole())
	check.Equal(t, check.Must(disk.VirtualSize(v.Top()))(t), 8<<20)
	check.Must(disk.QemuImg.Run(t.Context(), after, "compare", "-f", "qcow2", "-F", "qcow2", "base.qcow2", v.Top()))(t)
}
