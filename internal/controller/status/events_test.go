package status_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/test/check"
)

func TestABurstLosesOnlyItsOwnNormalEvents(t *testing.T) {
	clock := clocktesting.NewFakePassiveClock(time.Now())
	sink := events.NewFakeRecorder(10_000)
	recorder := status.Rationed(sink, clock)
	passed := func(namespace, kind string) int {
		before := len(sink.Events)
		for range 1500 {
			recorder.Eventf(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}}, nil, kind, "Reason", "Action", "note")
		}
		return len(sink.Events) - before
	}
	check.Equal(t, passed("busy", corev1.EventTypeNormal), 1000)
	check.Equal(t, passed("busy", corev1.EventTypeWarning), 1500)
	check.Equal(t, passed("other", corev1.EventTypeNormal), 1000)
	clock.SetTime(clock.Now().Add(2 * time.Second))
	check.Equal(t, passed("busy", corev1.EventTypeNormal), 10)
}
