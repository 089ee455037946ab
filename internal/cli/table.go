package cli

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
)

// table has a row for each object and, below, what is the matter with any of them.
type table struct {
	text, notes   strings.Builder
	rows          *tabwriter.Writer
	withNamespace bool
}

var oneCell = strings.NewReplacer("\n", " ", "\t", " ")

func newTable(withNamespace bool) *table {
	t := &table{withNamespace: withNamespace}
	t.rows = tabwriter.NewWriter(&t.text, 0, 0, 3, ' ', 0)
	return t
}

func (t *table) add(namespace string, cells ...string) {
	if t.withNamespace {
		cells = append([]string{namespace}, cells...)
	}
	for i := range cells {
		cells[i] = cmp.Or(oneCell.Replace(printable(cells[i])), "-")
	}
	fmt.Fprintln(t.rows, strings.Join(cells, "\t"))
}

func (t *table) note(obj metav1.Object, conditions []metav1.Condition) {
	name := obj.GetName()
	if t.withNamespace {
		name = obj.GetNamespace() + "/" + name
	}
	for _, kind := range []string{api.ConditionStalled, api.ConditionReconciling, api.ConditionRestartRequired, api.ConditionMisplaced, api.ConditionFenced, api.ConditionObserved} {
		if condition := meta.FindStatusCondition(conditions, kind); condition != nil {
			fmt.Fprintf(&t.notes, "%s: %s: %s\n", name, condition.Reason, oneCell.Replace(printable(condition.Message)))
		}
	}
}

// noteUnready is note for the kinds of agent-sandbox, which have only Ready.
func (t *table) noteUnready(obj metav1.Object, conditions []metav1.Condition) {
	if ready := meta.FindStatusCondition(conditions, api.ConditionReady); ready != nil && ready.Status != metav1.ConditionTrue && ready.Message != "" {
		t.note(obj, []metav1.Condition{{Type: api.ConditionStalled, Reason: ready.Reason, Message: ready.Message}})
	}
}

func (t *table) String() string {
	if _ = t.rows.Flush(); t.notes.Len() > 0 {
		return t.text.String() + "\n" + t.notes.String()
	}
	return t.text.String()
}
