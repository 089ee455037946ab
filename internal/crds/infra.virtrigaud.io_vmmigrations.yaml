---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: vmmigrations.infra.virtrigaud.io
spec:
  group: infra.virtrigaud.io
  names:
    categories:
    - drover
    kind: VMMigration
    listKind: VMMigrationList
    plural: vmmigrations
    shortNames:
    - vmmig
    singular: vmmigration
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.source.vmRef.name
      name: Source
      type: string
    - jsonPath: .spec.target.name
      name: Target
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.progress.percentage
      name: Progress
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: VMMigration is one move of a VM to another Provider.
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
            description: VMMigrationSpec asks to move a VM to another Provider.
            properties:
              metadata:
                description: Notes for people.
                properties:
                  createdBy:
                    description: Who asked for it.
                    maxLength: 255
                    type: string
                  environment:
                    description: Stage that it belongs to.
                    enum:
                    - dev
                    - staging
                    - prod
                    - test
                    - qa
                    - uat
                    type: string
                  project:
                    description: Project that it belongs to.
                    maxLength: 255
                    type: string
                  purpose:
                    description: Why it is done.
                    enum:
                    - disaster-recovery
                    - cloud-migration
                    - provider-change
                    - testing
                    - maintenance
                    type: string
                  tags:
                    additionalProperties:
                      type: string
                    description: Labels for sorting migrations.
                    maxProperties: 50
                    type: object
                type: object
              options:
                description: How to move it.
                properties:
                  adaptGuest:
                    description: Have virt-v2v install virtio drivers and qemu-guest-agent,
                      and keep the guest's static addresses.
                    properties:
                      nics:
                        description: Those of its NICs that have static addresses.
                        items:
                          description: StaticNIC is a NIC whose addresses are set
                            in its guest.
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
                              description: Its default gateways. Only Windows has
                                to be told.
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
                    type: object
                  bandwidthLimit:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Most bytes per second, for all disks together.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?[0-9]{1,2}))?$
                    x-kubernetes-int-or-string: true
                  cleanupPolicy:
                    default: OnSuccess
                    description: When intermediate data is removed.
                    enum:
                    - Always
                    - OnSuccess
                    - Never
                    type: string
                  compress:
                    default: false
                    description: Compress data on the way.
                    type: boolean
                  cutover:
                    description: When the source is stopped.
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
                  devices:
                    description: The target's disks and NICs. Unset is Virtio for
                      a guest that has run on those, and otherwise Emulated.
                    enum:
                    - Virtio
                    - Native
                    - Emulated
                    type: string
                  diskFormat:
                    description: Format of the target's disks.
                    enum:
                    - qcow2
                    - vmdk
                    - raw
                    type: string
                  mode:
                    description: Whether the source is off (Cold, the default), runs
                      until a cutover (Warm), or never stops (Live).
                    enum:
                    - Cold
                    - Warm
                    - Live
                    type: string
                  preflightOnly:
                    description: Report the findings, and move nothing until this
                      is false.
                    type: boolean
                  rehearsalNetworkRef:
                    description: The VMNetworkAttachment for a rehearsal's copy, which
                      must lead nowhere. Without one, that has no NICs.
                    properties:
                      name:
                        description: Name of the object.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                  retryPolicy:
                    description: What follows a failure.
                    properties:
                      backoffMultiplier:
                        default: 2
                        description: Factor by which each wait grows.
                        format: int32
                        maximum: 10
                        minimum: 1
                        type: integer
                      maxRetries:
                        default: 3
                        description: Attempts after the first.
                        format: int32
                        maximum: 10
                        minimum: 0
                        type: integer
                      retryDelay:
                        default: 5m
                        description: Wait before the first of them.
                        maxLength: 64
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration such as 90s or 1h30m
                          rule: duration(self) >= duration('0s')
                    type: object
                  timeout:
                    default: 4h
                    description: Time that the migration may take.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s or 1h30m
                      rule: duration(self) >= duration('0s')
                  validationChecks:
                    description: Proofs that the target must give.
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
                  verifyChecksums:
                    default: true
                    description: Compare digests of both sides.
                    type: boolean
                type: object
              source:
                description: The VM to move.
                properties:
                  createSnapshot:
                    default: true
                    description: Copy a source that runs on from a snapshot taken
                      for the purpose. One that is off needs none.
                    type: boolean
                  deleteAfterMigration:
                    default: false
                    description: Delete it once the target is proven.
                    type: boolean
                  powerOffBeforeMigration:
                    default: false
                    description: Stop it before copying.
                    type: boolean
                  providerRef:
                    description: Its Provider; found from the VM if unset.
                    properties:
                      name:
                        description: Name of the object.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      namespace:
                        description: Namespace of the object; the referrer's own if
                          empty.
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  snapshotRef:
                    description: A VMSnapshot to copy in place of its present state.
                    properties:
                      name:
                        description: Name of the object.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                  vmRef:
                    description: The VirtualMachine.
                    properties:
                      name:
                        description: Name of the object.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - vmRef
                type: object
              storage:
                description: Where disks rest on the way.
                properties:
                  nfs:
                    description: The export, for type nfs.
                    properties:
                      export:
                        description: Its path on the server.
                        maxLength: 4096
                        type: string
                      gid:
                        description: Group ID to act as.
                        format: int64
                        maximum: 4294967295
                        minimum: 0
                        type: integer
                      path:
                        description: Directory within it.
                        maxLength: 4096
                        type: string
                      readOnly:
                        default: false
                        description: Never write to it.
                        type: boolean
                      server:
                        description: Its server.
                        maxLength: 253
                        type: string
                      uid:
                        description: User ID to act as.
                        format: int64
                        maximum: 4294967295
                        minimum: 0
                        type: integer
                    required:
                    - export
                    - server
                    type: object
                  pvc:
                    description: The claim, for type pvc.
                    properties:
                      accessMode:
                        default: ReadWriteMany
                        description: Access mode of the temporary claim.
                        enum:
                        - ReadWriteOnce
                        - ReadWriteMany
                        - ReadOnlyMany
                        type: string
                      mountPath:
                        default: /mnt/migration-storage
                        description: Where drivers mount it.
                        type: string
                      name:
                        description: An existing claim; a temporary one is made if
                          empty.
                        type: string
                      size:
                        description: Size of the temporary claim.
                        pattern: ^[0-9]+(\.[0-9]+)?(Ei?|Pi?|Ti?|Gi?|Mi?|Ki?)$
                        type: string
                      storageClassName:
                        description: Class of the temporary claim.
                        type: string
                    type: object
                  s3:
                    description: The bucket, for type s3.
                    properties:
                      bucket:
                        description: Its name.
                        type: string
                      credentialsSecretRef:
                        description: Secret with accessKeyID, secretAccessKey and
                          perhaps sessionToken.
                        properties:
                          name:
                            description: Name of the object.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          namespace:
                            description: Namespace of the object; the referrer's own
                              if empty.
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      endpoint:
                        description: URL of the service; Amazon's if empty.
                        maxLength: 263
                        type: string
                      prefix:
                        description: Start of every object's key.
                        type: string
                      region:
                        description: Its region.
                        type: string
                      usePathStyle:
                        default: false
                        description: Put the bucket in the path and not in the host
                          name.
                        type: boolean
                    required:
                    - bucket
                    - credentialsSecretRef
                    type: object
                  transferMode:
                    default: auto
                    description: |-
                      With direct, preflight insists that data goes straight between the store and both hypervisors' hosts. With relay it
                      passes through the manager, and with auto through each driver, wherever that runs.
                    enum:
                    - auto
                    - relay
                    - direct
                    type: string
                  type:
                    default: pvc
                    description: Kind of storage.
                    enum:
                    - pvc
                    - nfs
                    - s3
                    type: string
                required:
                - type
                type: object
                x-kubernetes-validations:
                - message: type s3 needs the s3 section
                  rule: self.type != 's3' || has(self.s3)
                - message: type nfs needs the nfs section
                  rule: self.type != 'nfs' || has(self.nfs)
              target:
                description: The VM to make.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Its annotations.
                    maxProperties: 50
                    type: object
                  classRef:
                    description: Its class; the source's if unset.
                    properties:
                      name:
                        description: Name of the object.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                  datastore:
                    description: Its datastore; one that placement chooses if empty.
                    maxLength: 255
                    type: string
                  disks:
                    description: Its data disks.
                    items:
                      description: DiskSpec is one data disk.
                      properties:
                        claimRef:
                          description: The DiskClaim that owns the disk, which then
                            outlives the VM.
                          properties:
                            name:
                              description: Name of the object.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                          required:
                          - name
                          type: object
                        expandPolicy:
                          default: Offline
                          description: Whether it may grow while the VM runs.
                          enum:
                          - Online
                          - Offline
                          type: string
                        name:
                          description: Name of the disk within this VM. The guest
                            sees it as the serial number.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        scsi:
                          description: The SCSI controller to attach it to.
                          properties:
                            controller:
                              description: Its bus number.
                              format: int32
                              maximum: 3
                              minimum: 0
                              type: integer
                            controllerType:
                              default: pvscsi
                              description: Its model.
                              enum:
                              - lsilogic
                              - buslogic
                              - lsilogic-sas
                              - pvscsi
                              type: string
                            sharedBus:
                              default: noSharing
                              description: Whether other VMs may use the same disks.
                              enum:
                              - noSharing
                              - virtualSharing
                              - physicalSharing
                              type: string
                          type: object
                        sizeGiB:
                          description: Its size. It can grow and never shrink.
                          format: int32
                          maximum: 65536
                          minimum: 1
                          type: integer
                        storageClass:
                          description: Class of storage to put it on.
                          type: string
                        type:
                          default: thin
                          description: How its space is allocated.
                          enum:
                          - thin
                          - thick
                          - eagerzeroedthick
                          - ssd
                          - hdd
                          type: string
                      required:
                      - name
                      - sizeGiB
                      type: object
                    maxItems: 20
                    type: array
                  host:
                    description: Its host; one that placement chooses if empty.
                    maxLength: 255
                    type: string
                  imageRef:
                    description: The VMImage to record for it.
                    properties:
                      name:
                        description: Name of the object.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: Its labels.
                    maxProperties: 50
                    type: object
                  name:
                    description: Its name, which must be free. For a live move within
                      one Provider, it is the source's.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  namespace:
                    description: Its namespace; the migration's own if empty.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  networks:
                    description: Its NICs.
                    items:
                      description: VMNetworkRef is one NIC.
                      properties:
                        dns:
                          description: Name servers, separated by commas.
                          type: string
                        gateway:
                          description: Default route for the fixed address.
                          pattern: ^((25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)\.){3}(25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)$
                          type: string
                        ipAddress:
                          description: Fixed IPv4 address.
                          pattern: ^((25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)\.){3}(25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)$
                          type: string
                        macAddress:
                          description: Fixed MAC. Without it the NIC gets one that
                            never changes.
                          pattern: ^([0-9A-Fa-f]{2}[:-]){5}([0-9A-Fa-f]{2})$
                          type: string
                        name:
                          description: Name of the NIC within this VM.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        networkRef:
                          description: The VMNetworkAttachment to join; the Provider's
                            default network if unset.
                          properties:
                            name:
                              description: Name of the object.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                            namespace:
                              description: Namespace of the object; the referrer's
                                own if empty.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                          required:
                          - name
                          type: object
                        ports:
                          description: Ports of the host that lead to the guest.
                          items:
                            description: PortForward leads a port of the hypervisor's
                              host to the guest.
                            properties:
                              guestPort:
                                description: Port in the guest.
                                format: int32
                                maximum: 65535
                                minimum: 1
                                type: integer
                              hostIP:
                                description: IPv4 address that the host listens on;
                                  127.0.0.1 if empty. Only VMs in the home namespace
                                  may choose another.
                                format: ipv4
                                type: string
                              hostPort:
                                description: Port that the host listens on.
                                format: int32
                                maximum: 65535
                                minimum: 1
                                type: integer
                              protocol:
                                default: TCP
                                description: Transport to forward.
                                enum:
                                - TCP
                                - UDP
                                type: string
                            required:
                            - guestPort
                            - hostPort
                            type: object
                          maxItems: 64
                          type: array
                        prefix:
                          description: Prefix length of the fixed address.
                          format: int32
                          maximum: 32
                          minimum: 1
                          type: integer
                      required:
                      - name
                      type: object
                    maxItems: 10
                    type: array
                  placementRef:
                    description: The VMPlacementPolicy to obey.
                    properties:
                      name:
                        description: Name of the object.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                  powerOn:
                    default: false
                    description: Start it.
                    type: boolean
                  providerRef:
                    description: Its Provider.
                    properties:
                      name:
                        description: Name of the object.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      namespace:
                        description: Namespace of the object; the referrer's own if
                          empty.
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - name
                - providerRef
                type: object
            required:
            - source
            - target
            type: object
            x-kubernetes-validations:
            - message: source.vmRef cannot change; create another VMMigration
              rule: self.source.vmRef == oldSelf.source.vmRef
            - message: target.name cannot change; create another VMMigration
              rule: self.target.name == oldSelf.target.name
            - message: the target's Provider and namespace cannot change; create another
                VMMigration
              rule: self.target.providerRef == oldSelf.target.providerRef && has(self.target.__namespace__)
                == has(oldSelf.target.__namespace__) && (!has(self.target.__namespace__)
                || self.target.__namespace__ == oldSelf.target.__namespace__)
          status:
            default:
              observedGeneration: 0
            description: VMMigrationStatus is how far a migration has come.
            properties:
              commitTime:
                description: From then on the target stays whatever fails, and only
                  a rollback returns to the source.
                format: date-time
                type: string
              completionTime:
                description: When it ended.
                format: date-time
                type: string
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
              diskInfo:
                description: The disk on both sides.
                properties:
                  checksum:
                    description: SHA-256 of what was transferred.
                    type: string
                  sourceChecksum:
                    description: SHA-256 as read from the source.
                    type: string
                  sourceDiskID:
                    description: What the source calls it.
                    type: string
                  sourceFormat:
                    description: Its format there.
                    type: string
                  sourceSize:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Its size there.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?[0-9]{1,2}))?$
                    x-kubernetes-int-or-string: true
                  targetChecksum:
                    description: SHA-256 as read from the target.
                    type: string
                  targetDiskID:
                    description: What the target calls it.
                    type: string
                  targetFormat:
                    description: Its format there.
                    type: string
                  targetPath:
                    description: Its file on the target.
                    type: string
                  targetSize:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Its size there.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?[0-9]{1,2}))?$
                    x-kubernetes-int-or-string: true
                type: object
              downtime:
                description: From asking the source to shut down until the target
                  ran; for a live move, the hypervisor's figure.
                type: string
              exportID:
                description: 'The source''s disks as they are read: a snapshot''s
                  ID, or the VM''s.'
                type: string
              findings:
                description: What preflight has found.
                items:
                  description: MigrationFinding is something that preflight has found.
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
                  required:
                  - cause
                  - message
                  - severity
                  type: object
                type: array
              importID:
                description: The ID that this attempt's target has, and marks its
                  disks with.
                type: string
              lastRetryTime:
                description: When the latest of them began.
                format: date-time
                type: string
              message:
                description: The state in one sentence.
                type: string
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              phase:
                description: One-word summary.
                enum:
                - Pending
                - Validating
                - Snapshotting
                - Exporting
                - Transferring
                - Converting
                - Importing
                - Creating
                - Validating-Target
                - Ready
                - Failed
                type: string
              progress:
                description: Progress of the copying.
                properties:
                  currentPhase:
                    description: The step under way.
                    enum:
                    - Pending
                    - Validating
                    - Snapshotting
                    - Exporting
                    - Transferring
                    - Converting
                    - Importing
                    - Creating
                    - Validating-Target
                    - Ready
                    - Failed
                    type: string
                  eta:
                    description: Time left.
                    type: string
                  percentage:
                    description: Share that is done.
                    format: int32
                    maximum: 100
                    minimum: 0
                    type: integer
                  phaseStartTime:
                    description: When this step began.
                    format: date-time
                    type: string
                  totalBytes:
                    description: Bytes to move.
                    format: int64
                    type: integer
                  transferRate:
                    description: Bytes per second.
                    format: int64
                    type: integer
                  transferredBytes:
                    description: Bytes moved so far.
                    format: int64
                    type: integer
                type: object
              rehearsal:
                description: The latest rehearsal.
                properties:
                  message:
                    description: What was seen.
                    type: string
                  passed:
                    description: The copy ran, and passed the checks that were asked
                      for.
                    type: boolean
                  request:
                    description: The value of the annotation drover.dev/rehearse that
                      asked for it.
                    type: string
                  screenshot:
                    description: The copy's screen at the end, as a JPEG.
                    format: byte
                    type: string
                  transferRate:
                    description: Bytes per second that were read from the source for
                      it.
                    format: int64
                    type: integer
                required:
                - message
                - passed
                - request
                type: object
              retryCount:
                description: Attempts after the first.
                format: int32
                type: integer
              rounds:
                description: The latest 20 rounds.
                items:
                  description: MigrationRound is one pass over the disks that has
                    been verified.
                  properties:
                    bytes:
                      description: Bytes that it covered.
                      format: int64
                      type: integer
                    duration:
                      description: How long it took.
                      type: string
                    number:
                      description: The first is 1, and copies everything.
                      format: int32
                      type: integer
                  required:
                  - bytes
                  - duration
                  - number
                  type: object
                type: array
              snapshotID:
                description: What the source hypervisor calls that snapshot.
                type: string
              snapshotRef:
                description: The VMSnapshot being copied.
                type: string
              startTime:
                description: When it began.
                format: date-time
                type: string
              storageInfo:
                description: The intermediate copy.
                properties:
                  cleanedUp:
                    description: It has been removed.
                    type: boolean
                  size:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Space that it takes.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?[0-9]{1,2}))?$
                    x-kubernetes-int-or-string: true
                  uploadedAt:
                    description: When it was complete.
                    format: date-time
                    type: string
                  url:
                    description: Where it is.
                    type: string
                type: object
              storagePVCName:
                description: The claim that holds that copy.
                type: string
              targetVMID:
                description: What the target hypervisor calls the new VM.
                type: string
              targetVMRef:
                description: The VirtualMachine that it made.
                properties:
                  name:
                    description: Name of the object.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
              taskRef:
                description: The hypervisor's task under way.
                type: string
              transport:
                description: The way that the data takes.
                type: string
              validationResults:
                description: Outcome of the proofs.
                properties:
                  bootSuccess:
                    description: The guest started.
                    type: boolean
                  checksumMatch:
                    description: The content agrees.
                    type: boolean
                  connectivitySuccess:
                    description: The guest was reachable.
                    type: boolean
                  diskSizeMatch:
                    description: The sizes agree.
                    type: boolean
                  validationErrors:
                    description: What went wrong.
                    items:
                      type: string
                    type: array
                type: object
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
