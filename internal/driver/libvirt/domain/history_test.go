package domain

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"
	"time"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

const own, sources = "/p/drover-000000000000000000000000-", "/p/drover-111111111111111111111111-"

// history1 is a linked clone in format 1, with a fork: a has the children b and c, and the top is over c.
var history1 = strings.NewReplacer("OWN", own, "SOURCE", sources).Replace(`<domain><metadata>
<vm xmlns="https://drover.dev/libvirt" format="1" id="1" namespace="a" name="vm">{"machine":{"owner":{"id":"1","namespace":"a","name":"vm"},"disks":[{"id":"d"}]},
"disks":{"d":{"path":"OWNtop","below":"OWNc","layers":{"SOURCEbase":{"path":"SOURCEbase","takes":1},"OWNa":{"path":"OWNa","below":"SOURCEbase","takes":10},
"OWNb":{"path":"OWNb","below":"OWNa","takes":100},"OWNc":{"path":"OWNc","below":"OWNa","takes":1000}}}},
"snapshots":[{"info":{"id":"a"},"layers":{"d":"OWNa"}},{"info":{"id":"c","parent":"a"},"layers":{"d":"OWNc"}},
{"info":{"id":"b","parent":"a"},"layers":{"d":"OWNb"},"variables":{"path":"OWNvars"},"tpm":{"path":"OWNtpm"},"tpmVersion":"2.0","memory":{"path":"OWNmemory"},
"media":[{"path":"OWNseed"},{"path":"/p/drover-image-disc"}],"takes":5}],
"current":"c","lastRevert":"r","variables":{"uefi.vars":{"path":"OWNnow"}},"loose":[{"path":"OWNloose"}],"cloned":{"kind":"CLONE_KIND_LINKED"},
"cloning":{"borrowed":[{"path":"SOURCEother"}]},"answers":{"given":"2020-01-01T00:00:00Z"},
"work":{"covering":["d"],"quiescing":true,"saving":true,"merging":{"disk":"d","lower":"l","upper":"u"},"restoring":true,"resuming":true,"agent":true,"tpm":{"tpmVersion":"1.2"}}}
</vm></metadata></domain>`)

func forked(t *testing.T) *Record {
	_, r, err := ReadMark(history1)
	check.OK(t, err)
	return r
}

func names(files []File) (all []string) {
	for _, f := range files {
		all = append(all, strings.TrimPrefix(f.Path, own))
	}
	return all
}

func TestAHistoryOfFormat1Opens(t *testing.T) {
	r, file := forked(t), func(name string) File { return File{Path: own + name} }
	plain := func(id, parent string) Snapshot {
		return Snapshot{Info: driver.Stored[*driverv1.Snapshot]{Message: &driverv1.Snapshot{Id: id, Parent: parent}}, Layers: map[string]string{"d": own + id}}
	}
	check.Equal(t, r.History, History{
		Snapshots: []Snapshot{plain("a", ""), plain("c", "a"), {
			Info: driver.Stored[*driverv1.Snapshot]{Message: &driverv1.Snapshot{Id: "b", Parent: "a"}}, Layers: map[string]string{"d": own + "b"},
			Firmware: Firmware{file("vars"), file("tpm"), "2.0"}, Memory: file("memory"), Media: []File{file("seed"), {Path: "/p/drover-image-disc"}}, Takes: 5,
		}},
		Current: "c", LastRevert: "r", Variables: map[string]File{"uefi.vars": file("now")}, Loose: []File{file("loose")},
		Work:    &Work{[]string{"d"}, true, true, Merge{"d", "l", "u"}, true, true, true, Firmware{TPMVersion: "1.2"}},
		Cloning: &Cloning{[]File{{Path: sources + "other"}}}, Cloned: driver.Stored[*driverv1.CloneInfo]{Message: &driverv1.CloneInfo{Kind: driverv1.CloneKind_CLONE_KIND_LINKED}},
		Answers: &Answers{time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)},
	})
	var sizes []uint64
	for _, s := range r.Listed() {
		sizes = append(sizes, s.GetSizeBytes())
	}
	check.Equal(t, sizes, []uint64{11, 1000, 105})
	def := &libvirtxml.Domain{}
	r.Into(def)
	_, again, err := ReadMark(check.Must(def.Marshal())(t))
	check.OK(t, err)
	check.Equal(t, again, r)
}

func TestOnlyLayersThatNothingShowsAreMerged(t *testing.T) {
	shared := forked(t)
	r := shared.Clone()
	r.Loose = nil
	// The source's layer has one child and no name, and is still not this VM's to write to.
	check.Equal(t, r.Merges(), nil)
	r.Drop("a")
	check.That(t, r.Merges() == nil && r.Loose == nil, "a fork gives the merges %v, and frees %v", r.Merges(), r.Loose)
	r.Drop("b")
	check.Equal(t, names(r.Loose), []string{"vars", "tpm", "memory", "seed", "b"})
	check.Equal(t, r.Merges(), []Merge{{"d", own + "a", own + "c"}})
	r.Merged(r.Merges()[0], 7)
	check.Equal(t, []string{r.Snapshot("c").Layers["d"], r.Disks["d"].Below, r.Snapshot("c").Info.Message.GetParent()}, []string{own + "a", own + "a", ""})
	r.Drop("c")
	r.Merged(r.Merges()[0], 7)
	check.Equal(t, r.Disks["d"].Chain(r.Disks["d"].Path), []Link{{File: File{Path: own + "a"}}, {File: File{Path: sources + "base"}}})
	check.Equal(t, names(r.Loose)[5:], []string{"c", "top"})
	check.Equal(t, shared, forked(t))
}

func saveHead(version uint32, text string, padding int) []byte {
	data := text + "\x00<cookie/>\x00" + strings.Repeat("\x00", padding)
	h := saveHeader{Magic: [16]byte([]byte("LibvirtQemudSave")), Version: version, DataBytes: uint32(len(data)), WasRunning: 1, CookieOffset: uint32(len(text) + 1)}
	header, _ := binary.Append(nil, binary.LittleEndian, h)
	return append(header, data...)
}

func TestAMemoryFilesHeadKeepsItsLengthAndCookie(t *testing.T) {
	const before, after = "<domain><name>a</name><devices></devices></domain>", "<domain><name>a&lt;b</name><devices></devices></domain>"
	rename := func(def *libvirtxml.Domain) { def.Name = "a<b" }
	head := saveHead(2, before, 9)
	check.Equal(t, check.Must(SaveHeadBytes(head[:SaveHeaderBytes]))(t), uint64(len(head)))
	check.Equal(t, string(check.Must(RewriteSaveHead(head, rename))(t)), string(saveHead(2, after, 4)))
	for _, bad := range [][]byte{
		nil, head[:len(head)-1], saveHead(2, before, 4), saveHead(3, before, 9), saveHead(2, "<domain><teleporter/></domain>", 99),
		bytes.Replace(head, []byte("Save"), []byte("Part"), 1),
	} {
		check.Is(t, check.Err(RewriteSaveHead(bad, rename)), ErrSaveImage)
	}
}
