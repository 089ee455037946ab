# Two sandboxes are kept warm, and the claim takes one. `kubectl get sandboxclaim job -o yaml` names it.
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxTemplate
metadata:
  name: shell
spec:
  podTemplate:
    spec:
      containers:
        - name: main
          image: tiny
          resources:
            limits: {memory: 256Mi}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxWarmPool
metadata:
  name: shell
spec:
  replicas: 2
  sandboxTemplateRef: {name: shell}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxClaim
metadata:
  name: job
spec:
  warmPoolRef: {name: shell}
