package memo

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drover-vm/drover/internal/driver"
)

const (
	// waves, on a MigrationPlan, is Waves as JSON, and planned, on one of its VMMigrations, a Planned.
	waves, planned = "drover.dev/waves", "drover.dev/planned"
	planFormat     = 1
)

// WaveOrder is what has been asked of a wave, or has fallen due.
type WaveOrder string

// The orders. CutOver waits until the wave is ready, which then is Committed to it.
const (
	CutOver    WaveOrder = "cutover"
	Committed  WaveOrder = "committed"
	RollBack   WaveOrder = "rollback"
	RolledBack WaveOrder = "rolledBack"
)

// Wave is all that a plan must remember of one.
type Wave struct {
	Order WaveOrder `json:"order,omitempty"`
	// Rehearsal is the latest request for one.
	Rehearsal string `json:"rehearsal,omitempty"`
	// Retry says that what has failed in it is yet to be cleared away.
	Retry bool `json:"retry,omitempty"`
}

// Waves has them by name.
type Waves struct {
	Format int             `json:"format"`
	Of     map[string]Wave `json:"of"`
}

// WavesOf returns those of a plan.
func WavesOf(plan metav1.Object) (Waves, error) {
	w := Waves{Format: planFormat, Of: map[string]Wave{}}
	if text := plan.GetAnnotations()[waves]; text != "" && (json.Unmarshal([]byte(text), &w) != nil || w.Format != planFormat || w.Of == nil) {
		return w, driver.Errorf(driver.ErrInvalid, "its annotation %s is damaged, or from a later Drover", waves)
	}
	return w, nil
}

// Note stores w.
func (w Waves) Note(plan metav1.Object) {
	if text, _ := json.Marshal(w); len(w.Of) > 0 {
		Set(plan, waves, string(text))
	}
}

// Planned is what a plan notes on a VMMigration.
type Planned struct {
	// These are of the source, as it was then.
	Host       string   `json:"host,omitempty"`
	Datastores []string `json:"datastores,omitempty"`
	Bytes      int64    `json:"bytes,omitempty"`
	// AskedBack says that it has been asked to roll back.
	AskedBack bool `json:"askedBack,omitempty"`
	// Hooks has those that have ended, with why they failed if they did.
	Hooks map[string]string `json:"hooks,omitempty"`
}

// PlannedOf is empty for a note that is damaged.
func PlannedOf(migration metav1.Object) (p Planned) {
	p.Hooks = map[string]string{}
	_ = json.Unmarshal([]byte(migration.GetAnnotations()[planned]), &p)
	return p
}

// Note stores p.
func (p Planned) Note(migration metav1.Object) {
	text, _ := json.Marshal(p)
	Set(migration, planned, string(text))
}
