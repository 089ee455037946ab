package memo_test

import (
	"strings"
	"testing"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/test/check"
)

func TestAPlansNotesOfFormat1AreRead(t *testing.T) {
	const text = `metadata: {annotations: {drover.dev/waves: '{"format":1,"of":{"a":{"order":"committed","rehearsal":"r","retry":true}}}',
  drover.dev/planned: '{"host":"h","datastores":["d"],"bytes":1,"askedBack":true,"hooks":{"before":""}}'}}`
	noted := parse[api.VMMigration](t, text)
	check.Equal(t, check.Must(memo.WavesOf(noted))(t).Of, map[string]memo.Wave{"a": {Order: memo.Committed, Rehearsal: "r", Retry: true}})
	check.Equal(t, memo.PlannedOf(noted), memo.Planned{Host: "h", Datastores: []string{"d"}, Bytes: 1, AskedBack: true, Hooks: map[string]string{"before": ""}})
	check.Fails(t, check.Err(memo.WavesOf(parse[api.VMMigration](t, strings.Replace(text, `"format":1`, `"format":2`, 1)))), "from a later Drover")
}
