//go:build never

package standalone

// k8s.io/kubernetes requires its staging modules at v0.0.0, which does not exist, so go.mod must name each at a real
// version. These imports keep `go mod tidy` from dropping the ones that nothing else uses, without a replace line,
// which would break `go install`.
import (
	_ "k8s.io/cli-runtime/pkg/printers"
	_ "k8s.io/code-generator/pkg/util"
	_ "k8s.io/cri-api/pkg/errors"
	_ "k8s.io/cri-client/pkg/util"
	_ "k8s.io/cri-streaming/pkg/streaming"
	_ "k8s.io/kube-controller-manager/config/v1alpha1"
	_ "k8s.io/kube-proxy/config/v1alpha1"
	_ "k8s.io/kube-scheduler/config/v1"
	_ "k8s.io/kubectl/pkg/util/slice"
	_ "k8s.io/metrics/pkg/apis/metrics"
	_ "k8s.io/mount-utils"
	_ "k8s.io/sample-apiserver/pkg/apis/wardle"
	_ "k8s.io/sample-cli-plugin/pkg/cmd"
	_ "k8s.io/sample-controller/pkg/signals"
)
