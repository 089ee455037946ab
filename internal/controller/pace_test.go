package controller_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/drover-vm/drover/test/check"
)

func TestABurstWhoseWritesHangHoldsNoOtherNamespace(t *testing.T) {
	w := newWorld(t)
	var held atomic.Int32
	gate := make(chan struct{})
	w.stop()
	w.writeFault = func(ctx context.Context, write string, call func(context.Context) error) error {
		if strings.Contains(write, "/burst-") {
			held.Add(1)
			<-gate
		}
		return call(ctx)
	}
	w.start()
	var burst []client.Object
	for i := range 40 {
		burst = append(burst, w.vm(w.tenant, fmt.Sprint("burst-", i), "providerRef: {name: p, namespace: "+w.home+"}"))
	}
	check.Eventually(t, "its writes", func() (bool, any) { return held.Load() >= 4, held.Load() })
	w.running("other", "providerRef: {name: p}")
	atOnce := held.Load()
	close(gate)
	for _, vm := range burst {
		w.await(vm, "Ready")
	}
	check.Equal(t, atOnce, 4)
}
