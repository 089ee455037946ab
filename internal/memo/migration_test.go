package memo_test

import (
	"strings"
	"testing"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/memo"
	"github.com/drover-vm/drover/test/check"
)

func TestAJourneyOfFormat1IsRead(t *testing.T) {
	const at = `"2027-01-02T03:04:05Z"`
	const text = `{"format":1,"step":"undoing","sourceID":"s","provider":"ns/p","mode":"Warm","moves":true,"host":"h","givenSnapshot":"g","began":` + at + `,"retries":1,` +
		`"adapts":true,"getsVirtio":true,` +
		`"round":3,"kept":2,"inRound":true,"starts":1,"hurried":true,"marks":[{"staged":2,"arrived":1}],"done":[{"number":1,"bytes":5,"duration":"2s"}],"lastEnd":` + at +
		`,"rehearsed":{"request":"r","step":"undoing","since":` + at + `,"rate":1,"passed":true,"message":"m"},"altering":true` +
		`,"proven":true,"staged":true,"stopped":` + at + `,"started":` + at + `,"committed":` + at + `,"paused":7,"failure":{"reason":"r","message":"m"},"retryAt":` + at + `}`
	noted := func(text string) *api.VMMigration {
		return parse[api.VMMigration](t, `metadata: {namespace: ns, name: a, annotations: {drover.dev/object: ns/a/u, drover.dev/journey: '`+text+`'}}`)
	}
	j, again := check.Must(memo.JourneyOf(noted(text)))(t), noted("")
	check.That(t, j.Step == memo.Undoing && j.Committed.Year() == 2027, "the journey is %+v", j)
	j.Note(again)
	check.Equal(t, again, noted(text))
	for _, other := range []string{strings.Replace(text, `"format":1`, `"format":2`, 1), "null", "{"} {
		check.Fails(t, check.Err(memo.JourneyOf(noted(other))), "from a later Drover")
	}

	vm := parse[api.VirtualMachine](t, `metadata: {annotations: {drover.dev/arriving: '{"disks":[{"name":"a","bytes":1}],"datastore":"d","stage":"landed","power":"On","isolated":true}'}}`)
	check.Equal(t, memo.ArrivalOf(vm), &memo.Arrival{Disks: []memo.ArrivingDisk{{Name: "a", Bytes: 1}}, Datastore: "d", Stage: memo.Landed, Power: api.PowerStateOn, Isolated: true})
}
