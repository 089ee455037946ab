# These join Kubernetes' own roles: edit includes view, and admin includes edit. The chart installs the same file.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover:view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [infra.virtrigaud.io, drover.dev, instancetype.kubevirt.io, agents.x-k8s.io, extensions.agents.x-k8s.io]
    resources: ["*"]
    verbs: [get, list, watch]
  - apiGroups: [deckhouse.io]
    resources: [instances]
    verbs: [get, list, watch]
  - apiGroups: [subresources.drover.dev]
    resources: [virtualmachines/log, virtualmachines/usage, sandboxes/log, sandboxleases]
    verbs: [get, list]
---
# IPClaims are left out: one could name a VM of any namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover:edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [infra.virtrigaud.io]
    resources:
      - virtualmachines
      - vmclasses
      - vmclones
      - vmimages
      - vmmigrations
      - vmnetworkattachments
      - vmplacementpolicies
      - vmsets
      - vmsets/scale
      - vmsnapshots
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [drover.dev]
    resources: [diskclaims, ippools]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [instancetype.kubevirt.io]
    resources: [virtualmachineinstancetypes]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [agents.x-k8s.io, extensions.agents.x-k8s.io]
    resources: [sandboxes, sandboxclaims, sandboxtemplates, sandboxwarmpools, sandboxwarmpools/scale]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [subresources.drover.dev]
    resources: [sandboxleases]
    verbs: [create, update, delete]
  - apiGroups: [subresources.drover.dev]
    resources: [virtualmachines/ranking, virtualmachines/forecast]
    verbs: [create]
  - apiGroups: [subresources.drover.dev]
    resources: [vmimages/proxy]
    verbs: [update]
---
# A Provider decides which hypervisors its users reach, and in the home namespace which host files.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover:admin
  labels:
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [infra.virtrigaud.io]
    resources: [providers]
    verbs: [create, update, patch, delete, deletecollection]
  # A plan adopts VMs, and its hooks run commands in them.
  - apiGroups: [drover.dev]
    resources: [migrationplans]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [subresources.drover.dev]
    resources: [providers/discovery]
    verbs: [get]
  - apiGroups: [subresources.drover.dev]
    resources: [providers/trial]
    verbs: [create]
  - apiGroups: [subresources.drover.dev]
    resources: [providers/orphans]
    verbs: [get, delete]
---
# The serial console and the screen.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover:console
  labels:
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [subresources.drover.dev]
    resources: [virtualmachines/attach]
    verbs: [get, create]
---
# Commands, shells, copies and forwarded ports.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover:exec
  labels:
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [subresources.drover.dev]
    resources: [virtualmachines/exec, virtualmachines/portforward]
    verbs: [get, create]
---
# The way into sandboxes: the router, commands, forks and tokens.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover:sandbox
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [subresources.drover.dev]
    resources: [sandboxes/exec, sandboxes/fork, sandboxes/proxy, sandboxes/token]
    verbs: [get, create]
