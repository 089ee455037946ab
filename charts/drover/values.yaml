# Drover's image, for the managers and for drivers' Pods. `make dist` builds it.
image:
  repository: localhost/drover
  # Empty is the chart's version.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The namespace whose Providers, classes and images are open to all. Empty is the release's.
home: ""

# Managers of each shard. One leads, and the others stand by.
replicas: 2
# More shards. Each takes the Providers that have its name in the label drover.dev/shard.
shards: []

resources:
  requests: {cpu: 100m, memory: 256Mi}
nodeSelector: {}
tolerations: []
priorityClassName: ""
# More environment, such as HTTPS_PROXY or OTEL_EXPORTER_OTLP_ENDPOINT.
env: []
log:
  format: json
  level: info

# The groups of CRDs that the chart installs and upgrades. Uninstalling leaves them.
crds:
  # infra.virtrigaud.io and drover.dev. Without this, apply files/crds yourself at each upgrade.
  drover: true
  # Turn each of these off where that product is installed.
  kubevirt: true
  deckhouse: true
  agentSandbox: true

# What the manager may do in this cluster, besides looking after Drover's own kinds.
allow:
  # Make Deployments for Providers with spec.runtime. Without it, their drivers run in the manager.
  runtime: true
  # Drain and delete Nodes, for node pools that supply this cluster.
  nodePools: false
  # The namespaces in which a Provider without a kubeconfig may have VMs of this cluster's KubeVirt.
  kubevirtNamespaces: []

# The nodes for sandboxes. Their Pods are privileged, so the release's namespace must allow that.
sandboxes:
  enabled: false
  # Empty is the image above, with -sandboxes after its repository.
  image: ""
  nodeSelector: {}
  tolerations: []
  # Where each host keeps images, and the volumes of its sandboxes.
  hostPath: /var/lib/drover-sandboxes
  # The memory of all sandboxes of one node. 0 is three quarters of the host's.
  memoryMiB: 0

networkPolicy:
  enabled: true
  # The API server's addresses, as CIDRs. Empty admits anyone to the managers' port, which asks for a certificate.
  apiServer: []
  # Selects the namespaces that may read metrics.
  metricsFrom: {}

monitoring:
  # A PodMonitor and a PrometheusRule, for the Prometheus operator.
  prometheusOperator: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  labels: {}
