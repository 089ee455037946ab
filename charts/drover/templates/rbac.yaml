{{- /* Tests run the controllers under these rules. They render this file without Helm, so it uses none of Helm's functions. */}}
{{- $namespace := printf "%q" .Release.Namespace }}
{{- $home := printf "%q" (or .Values.home .Release.Namespace) }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: drover, namespace: {{ $namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "drover:manager"}
rules:
  - apiGroups: [infra.virtrigaud.io, drover.dev]
    resources: ["*"]
    verbs: [get, list, watch, update, patch]
  - apiGroups: [infra.virtrigaud.io]
    resources: [virtualmachines, vmmigrations, vmsnapshots]
    verbs: [create, delete]
  # Adoption makes these, and a preview tries them.
  - apiGroups: [infra.virtrigaud.io]
    resources: [vmclasses, vmimages, vmnetworkattachments, vmplacementpolicies]
    verbs: [create]
  - apiGroups: [drover.dev]
    resources: [diskclaims, ipclaims]
    verbs: [create, delete]
  - apiGroups: [instancetype.kubevirt.io]
    resources: [virtualmachineinstancetypes, virtualmachineclusterinstancetypes]
    verbs: [get, list, watch]
  - apiGroups: [deckhouse.io]
    resources: [instances, instances/status]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [agents.x-k8s.io, extensions.agents.x-k8s.io]
    resources: ["*"]
    verbs: [get, list, watch, update, patch]
  - apiGroups: [agents.x-k8s.io, extensions.agents.x-k8s.io]
    resources: [sandboxes, sandboxclaims]
    verbs: [create, delete]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  # VMs and Providers name Secrets in any namespace. One that is in use gets a finalizer.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [namespaces, services, resourcequotas]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [resourcequotas/status]
    verbs: [update]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: [v1alpha1.subresources.drover.dev]
    verbs: [get, patch]
  {{- if .Values.allow.runtime }}
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [services, secrets]
    verbs: [create, update, delete]
  # A migration may stage its disks on one.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, create, delete]
  {{- end }}
  {{- if .Values.sandboxes.enabled }}
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
  - {apiGroups: [""], resources: [services], verbs: [create, delete]}
  {{- end }}
  {{- if .Values.allow.nodePools }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "drover:manager"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "drover:manager"}
subjects: [{kind: ServiceAccount, name: drover, namespace: {{ $namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "drover:election", namespace: {{ $namespace }}}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "drover:election", namespace: {{ $namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "drover:election"}
subjects: [{kind: ServiceAccount, name: drover, namespace: {{ $namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "drover:front-proxy", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: [{kind: ServiceAccount, name: drover, namespace: {{ $namespace }}}]
---
# For the Pod of a KubeVirt Provider at home that has no kubeconfig.
apiVersion: v1
kind: ServiceAccount
metadata: {name: drover-provider, namespace: {{ $home }}}
{{- if .Values.sandboxes.enabled }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: drover-sandboxes, namespace: {{ $namespace }}}
---
# A node runs untrusted code, and so may read no Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "drover:sandbox-node"}
rules:
  - {apiGroups: [extensions.agents.x-k8s.io], resources: [nodeinventories], verbs: [get, list, create, update]}
  - {apiGroups: [agents.x-k8s.io], resources: [sandboxes], verbs: [get]}
  - {apiGroups: [authentication.k8s.io, authorization.k8s.io], resources: [tokenreviews, subjectaccessreviews], verbs: [create]}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], resourceNames: [v1alpha1.subresources.drover.dev], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "drover:sandbox-node"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "drover:sandbox-node"}
subjects: [{kind: ServiceAccount, name: drover-sandboxes, namespace: {{ $namespace }}}]
{{- end }}
{{- with .Values.allow.kubevirtNamespaces }}
{{- $drivers := printf "[{kind: ServiceAccount, name: drover, namespace: %s}, {kind: ServiceAccount, name: drover-provider, namespace: %s}]" $namespace $home }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "drover:kubevirt-inventory"}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  - {apiGroups: [cdi.kubevirt.io], resources: [cdiconfigs], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "drover:kubevirt-inventory"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "drover:kubevirt-inventory"}
subjects: {{ $drivers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "drover:kubevirt"}
rules:
  - apiGroups: ["", kubevirt.io, snapshot.kubevirt.io, clone.kubevirt.io, export.kubevirt.io, cdi.kubevirt.io, upload.cdi.kubevirt.io]
    resources:
      - datavolumes
      - datavolumes/source
      - persistentvolumeclaims
      - secrets
      - uploadtokenrequests
      - virtualmachineclones
      - virtualmachineexports
      - virtualmachineinstancemigrations
      - virtualmachinerestores
      - virtualmachines
      - virtualmachinesnapshotcontents
      - virtualmachinesnapshots
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - {apiGroups: [kubevirt.io], resources: [virtualmachineinstances], verbs: [get, list, watch]}
  - {apiGroups: [subresources.kubevirt.io], resources: [virtualmachines/stop, virtualmachineinstances/unpause], verbs: [update]}
  - {apiGroups: [subresources.kubevirt.io], resources: [virtualmachineinstances/console, virtualmachineinstances/vnc], verbs: [get]}
{{- range . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "drover:kubevirt", namespace: {{ printf "%q" . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "drover:kubevirt"}
subjects: {{ $drivers }}
{{- end }}
{{- end }}
