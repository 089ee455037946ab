---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: migrationplans.drover.dev
spec:
  group: drover.dev
  names:
    categories:
    - drover
    kind: MigrationPlan
    listKind: MigrationPlanList
    plural: migrationplans
    singular: migrationplan
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.from
      name: From
      type: string
    - jsonPath: .spec.to.name
      name: To
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: MigrationPlan moves many VMs from one Provider to another, in
          waves. Until it is started it only reports.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: MigrationPlanSpec says what moves where, and in which order.
              An edit holds for the VMs that have yet to begin.
            properties:
              adaptGuests:
                description: Have virt-v2v make each guest fit for virtio, and keep
                  its static addresses.
                type: boolean
              checks:
                description: Proofs that each VM must give, in a rehearsal too.
                properties:
                  checkBoot:
                    default: false
                    description: Its guest starts.
                    type: boolean
                  checkChecksum:
                    default: true
                    description: Its disks have the source's content.
                    type: boolean
                  checkConnectivity:
                    default: false
                    description: Its guest is reachable.
                    type: boolean
                  checkDiskSize:
                    default: true
                    description: Its disks have the source's sizes.
                    type: boolean
                type: object
              from:
                description: The Provider that the VMs leave, in this namespace.
                maxLength: 253
                type: string
              limits:
                default: {}
                description: How much goes on at once.
                properties:
                  bandwidth:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Most bytes per second for each.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?[0-9]{1,2}))?$
                    x-kubernetes-int-or-string: true
                  perDatastore:
                    default: 8
                    description: On one of its datastores.
                    format: int32
                    minimum: 1
                    type: integer
                  perHost:
                    default: 4
                    description: On one of the source's hosts.
                    format: int32
                    minimum: 1
                    type: integer
                  total:
                    default: 16
                    description: In all.
                    format: int32
                    minimum: 1
                    type: integer
                type: object
              networks:
                description: Where each of the source's networks leads.
                items:
                  description: NetworkMapping is unmapped until it has one of networkRef,
                    bridge and default.
                  properties:
                    bridge:
                      description: A bridge or network of the target's, for which
                        the plan makes one.
                      type: string
                    default:
                      description: The target's default network, where addresses change.
                      type: boolean
                    from:
                      description: The source's port group, bridge or network.
                      type: string
                    networkRef:
                      description: A VMNetworkAttachment for the target.
                      properties:
                        name:
                          description: Name of the object.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      required:
                      - name
                      type: object
                    vlan:
                      description: The VLAN on that bridge.
                      format: int32
                      maximum: 4094
                      minimum: 1
                      type: integer
                  required:
                  - from
                  type: object
                  x-kubernetes-validations:
                  - message: give one of networkRef, bridge and default
                    rule: '[has(self.networkRef), has(self.bridge), has(self.default)].filter(x,
                      x).size() <= 1'
                maxItems: 1000
                type: array
                x-kubernetes-list-map-keys:
                - from
                x-kubernetes-list-type: map
              paused:
                description: Begin nothing more. What is under way goes on.
                type: boolean
              rehearsalNetworkRef:
                description: The VMNetworkAttachment for a rehearsal's copies, which
                  must lead nowhere. Without one they have no NICs.
                properties:
                  name:
                    description: Name of the object.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
              started:
                description: Copy, and cut each wave over when it is due.
                type: boolean
              storage:
                description: Where the VMs of each datastore go.
                items:
                  description: StorageMapping holds for all disks of a VM whose boot
                    disk is on a datastore.
                  properties:
                    from:
                      description: The source's datastore.
                      type: string
                    to:
                      description: The target's; one that placement chooses if empty.
                      type: string
                  required:
                  - from
                  type: object
                maxItems: 1000
                type: array
                x-kubernetes-list-map-keys:
                - from
                x-kubernetes-list-type: map
              to:
                description: The Provider that they go to.
                properties:
                  name:
                    description: Name of the object.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  namespace:
                    description: Namespace of the object; the referrer's own if empty.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              vms:
                description: The VMs as they were when they were planned.
                items:
                  description: PlannedVM is one of the source's VMs.
                  properties:
                    fingerprint:
                      description: A digest of its firmware, disks and NICs. If those
                        change it is blocked; without one, it is taken as it is.
                      type: string
                    id:
                      description: Its ID on the hypervisor.
                      type: string
                    mode:
                      description: Whether it is copied after its cutover (Cold, the
                        default), or before.
                      enum:
                      - Cold
                      - Warm
                      type: string
                    name:
                      description: The name of its VirtualMachine, which the plan
                        makes if there is none. Its target's has the Provider's name
                        added.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    nics:
                      description: Those of its NICs that have static addresses.
                      items:
                        description: StaticNIC is a NIC whose addresses are set in
                          its guest.
                        properties:
                          addresses:
                            description: Its addresses, each with its prefix length.
                            items:
                              type: string
                            maxItems: 16
                            minItems: 1
                            type: array
                          dns:
                            description: Its name servers, likewise.
                            items:
                              type: string
                            maxItems: 8
                            type: array
                          gateways:
                            description: Its default gateways. Only Windows has to
                              be told.
                            items:
                              type: string
                            maxItems: 2
                            type: array
                          mac:
                            description: Its MAC.
                            maxLength: 17
                            type: string
                        required:
                        - addresses
                        - mac
                        type: object
                      maxItems: 10
                      type: array
                    title:
                      description: Its name there, for people.
                      type: string
                  required:
                  - id
                  - name
                  type: object
                maxItems: 2000
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              waves:
                description: The waves, in their order.
                items:
                  description: Wave is VMs that are cut over together, once all of
                    them are ready for that.
                  properties:
                    after:
                      description: For each target that runs, once all have moved.
                      properties:
                        exec:
                          description: Run a command in the guest.
                          properties:
                            command:
                              description: Program and arguments; no shell reads them.
                              items:
                                type: string
                              minItems: 1
                              type: array
                          required:
                          - command
                          type: object
                        httpGet:
                          description: Request a URL.
                          properties:
                            host:
                              description: Host of the URL; the VM's address if empty.
                              type: string
                            path:
                              description: Path of the URL.
                              type: string
                            port:
                              description: Port of the URL.
                              format: int32
                              maximum: 65535
                              minimum: 1
                              type: integer
                            scheme:
                              default: HTTP
                              description: Scheme of the URL.
                              enum:
                              - HTTP
                              - HTTPS
                              type: string
                          required:
                          - port
                          type: object
                      type: object
                    before:
                      description: For each source that runs, before any is stopped.
                      properties:
                        exec:
                          description: Run a command in the guest.
                          properties:
                            command:
                              description: Program and arguments; no shell reads them.
                              items:
                                type: string
                              minItems: 1
                              type: array
                          required:
                          - command
                          type: object
                        httpGet:
                          description: Request a URL.
                          properties:
                            host:
                              description: Host of the URL; the VM's address if empty.
                              type: string
                            path:
                              description: Path of the URL.
                              type: string
                            port:
                              description: Port of the URL.
                              format: int32
                              maximum: 65535
                              minimum: 1
                              type: integer
                            scheme:
                              default: HTTP
                              description: Scheme of the URL.
                              enum:
                              - HTTP
                              - HTTPS
                              type: string
                          required:
                          - port
                          type: object
                      type: object
                    cutover:
                      description: When; as soon as it can if unset.
                      properties:
                        at:
                          description: At this time, or after the first round if that
                            is later.
                          format: date-time
                          type: string
                        manual:
                          description: Only on `drover migrate cutover`, which also
                            comes before the other two.
                          type: boolean
                      type: object
                      x-kubernetes-validations:
                      - message: give at or manual, not both
                        rule: '!(has(self.at) && has(self.manual) && self.manual)'
                    name:
                      description: Its name.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    vms:
                      description: Names from spec.vms.
                      items:
                        type: string
                      maxItems: 2000
                      type: array
                  required:
                  - name
                  - vms
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            required:
            - from
            - to
            - vms
            - waves
            type: object
            x-kubernetes-validations:
            - message: from and to cannot change; create another MigrationPlan
              rule: self.from == oldSelf.from && self.to == oldSelf.to
          status:
            default:
              observedGeneration: 0
            description: MigrationPlanStatus is a plan's report and its progress.
            properties:
              conditions:
                description: Ready, and the conditions that explain it.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              findings:
                description: What preflight has found about the VMs that have yet
                  to begin.
                items:
                  description: PlanFinding is one that some VMs share.
                  properties:
                    cause:
                      description: What it is about, in one word, such as Firmware
                        or Network.
                      type: string
                    message:
                      description: What is the matter, and the fix.
                      type: string
                    severity:
                      description: A Blocker keeps the migration from starting, and
                        a Warning does not.
                      enum:
                      - Blocker
                      - Warning
                      type: string
                    vms:
                      description: Their names.
                      items:
                        type: string
                      type: array
                  required:
                  - cause
                  - message
                  - severity
                  type: object
                type: array
              message:
                description: The state in one sentence.
                type: string
              observedGeneration:
                description: The generation that this status is about.
                format: int64
                type: integer
              transferRate:
                description: Bytes per second that one VM has been copied at between
                  these Providers; zero until one has.
                format: int64
                type: integer
              vms:
                description: Each VM that is in one.
                items:
                  description: PlannedVMStatus is how far a VM has come.
                  properties:
                    bytes:
                      description: About how much its disks hold.
                      format: int64
                      type: integer
                    message:
                      description: Why it has failed, or how its rehearsal went.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    percentage:
                      description: The share of its present copy that is done.
                      format: int32
                      type: integer
                    phase:
                      description: One word for it.
                      enum:
                      - Pending
                      - Blocked
                      - Copying
                      - Rehearsing
                      - Staged
                      - CuttingOver
                      - Moved
                      - Failed
                      - RollingBack
                      - RolledBack
                      type: string
                  required:
                  - name
                  - phase
                  type: object
                type: array
              waves:
                description: Each wave.
                items:
                  description: WaveStatus is how far a wave has come.
                  properties:
                    bytes:
                      description: About how much its disks hold.
                      format: int64
                      type: integer
                    estimate:
                      description: The time for that at transferRate, one VM after
                        another.
                      type: string
                    message:
                      description: What holds it.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    phase:
                      description: One word for it.
                      enum:
                      - Pending
                      - Blocked
                      - Copying
                      - Rehearsing
                      - Staged
                      - CuttingOver
                      - Moved
                      - Failed
                      - RollingBack
                      - RolledBack
                      type: string
                  required:
                  - name
                  - phase
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
