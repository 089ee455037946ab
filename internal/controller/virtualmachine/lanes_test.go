package virtualmachine

import (
	"fmt"
	"testing"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/drover-vm/drover/test/check"
)

func TestNamespacesTakeTurnsInALane(t *testing.T) {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())
	defer queue.ShutDown()
	var (
		l       lanes
		leaves  []func()
		entered = map[string]int{}
		lane    = client.ObjectKey{Name: "p"}
	)
	check.OK(t, l.Start(t.Context(), queue))
	for _, burst := range []struct {
		namespace string
		size      int
	}{{"a", 100}, {"b", 100}, {"c", 1}} {
		for i := range burst.size {
			if leave := l.enter(reconcile.Request{NamespacedName: client.ObjectKey{Namespace: burst.namespace, Name: fmt.Sprint(i)}}, lane); leave != nil {
				leaves = append(leaves, leave)
				entered[burst.namespace]++
			}
		}
	}
	check.Equal(t, entered, map[string]int{"a": shareWidth, "b": laneWidth - shareWidth})

	var order string
	for ; len(leaves) > 0; leaves = leaves[1:] {
		if leaves[0](); queue.Len() > 0 {
			next, _ := queue.Get()
			leaves, order = append(leaves, l.enter(next, lane)), order+next.Namespace
			queue.Done(next)
		}
	}
	check.Equal(t, order[:7], "abcabab")
	check.Equal(t, []int{len(order), len(l.all), len(l.parked), len(l.called)}, []int{201 - laneWidth, 0, 0, 0})
}
