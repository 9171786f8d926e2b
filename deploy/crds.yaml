apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumedeclarations.moorage.io
spec:
  group: moorage.io
  names:
    categories:
    - moorage
    kind: VolumeDeclaration
    plural: volumedeclarations
    singular: volumedeclaration
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.volume
      name: Volume
      type: string
    - jsonPath: .spec.declared.user
      name: User
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: What clients have declared of one volume. Its name is a hash of the volume's.
        properties:
          spec:
            description: What clients have declared of one volume. Change it through Moorage's API.
            properties:
              declared:
                description: Who declared the volume.
                properties:
                  client:
                    default: ""
                    description: The caller's user agent.
                    type: string
                  time:
                    description: When the entry was first stored.
                    format: date-time
                    type: string
                  user:
                    description: The caller's user name.
                    type: string
                required:
                - time
                - user
                type: object
              nodes:
                additionalProperties:
                  properties:
                    declared:
                      description: Who declared the volume on this node.
                      properties:
                        client:
                          default: ""
                          description: The caller's user agent.
                          type: string
                        time:
                          description: When the entry was first stored.
                          format: date-time
                          type: string
                        user:
                          description: The caller's user name.
                          type: string
                      required:
                      - time
                      - user
                      type: object
                    pods:
                      additionalProperties:
                        properties:
                          declared:
                            description: Who declared the pod.
                            properties:
                              client:
                                default: ""
                                description: The caller's user agent.
                                type: string
                              time:
                                description: When the entry was first stored.
                                format: date-time
                                type: string
                              user:
                                description: The caller's user name.
                                type: string
                            required:
                            - time
                            - user
                            type: object
                        required:
                        - declared
                        type: object
                      default: {}
                      description: The pods that are declared to use it here, by name.
                      type: object
                  required:
                  - declared
                  type: object
                default: {}
                description: The nodes that it is declared on, by name.
                type: object
              volume:
                description: The volume's name.
                type: string
            required:
            - declared
            - volume
            type: object
        required:
        - spec
        title: VolumeDeclaration
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodefailures.moorage.io
spec:
  group: moorage.io
  names:
    categories:
    - moorage
    kind: NodeFailure
    plural: nodefailures
    singular: nodefailure
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.cause
      name: Cause
      type: string
    - jsonPath: .status.claimsTold
      name: Claims
      type: integer
    - jsonPath: .status.podsTold
      name: Pods
      type: integer
    - jsonPath: .spec.since
      name: Since
      type: date
    - jsonPath: .status.endTime
      name: Ended
      type: date
    - jsonPath: .status.failover.step
      name: Failover
      type: string
    - jsonPath: .status.failover.message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: One episode of one node being down. Moorage's node-health writes it.
        properties:
          spec:
            description: Which node went down, and when. It never changes.
            properties:
              bootID:
                default: ""
                description: The node's boot ID when the episode was recorded.
                type: string
              nodeName:
                description: The node's name.
                maxLength: 253
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
              nodeUID:
                default: ""
                description: The Node's UID. Empty if the Node was gone before node-health saw it.
                type: string
              since:
                description: When the node stopped being Ready, or was first seen so.
                format: date-time
                type: string
            required:
            - nodeName
            - since
            type: object
          status:
            description: How the episode stands, and what has been done about it.
            nullable: true
            properties:
              cause:
                default: Other
                description: NotReady, Unreachable, Terminated or Deleted.
                type: string
              claimsTold:
                default: 0
                description: How many claims have had NodeFailed.
                format: int32
                type: integer
              endTime:
                description: When the episode ended.
                format: date-time
                nullable: true
                type: string
              failTime:
                description: When the node was declared failed.
                format: date-time
                nullable: true
                type: string
              failover:
                description: Getting the volumes off the node, once that has a proof or seeks one.
                nullable: true
                properties:
                  adoptedRenewTime:
                    description: The renewTime of the node's Lease when a taint without a proof was adopted.
                    format: date-time
                    nullable: true
                    type: string
                  attachments:
                    default: []
                    description: The VolumeAttachments that have to go.
                    items:
                      type: string
                    type: array
                  claims:
                    default: []
                    description: Their claims, as namespace/name.
                    items:
                      type: string
                    type: array
                  claimsPinned:
                    default: []
                    description: >-
                      Those of the claims that the other Ready nodes could not take, or had no room
                      for, when they came off this one.
                    items:
                      type: string
                    type: array
                  falseProof:
                    description: >-
                      How the machine showed life after the taint without a reboot. Its volumes may
                      have had two writers.
                    nullable: true
                    type: string
                  hasInlineDisk:
                    default: false
                    description: One of the volumes was a pod's inline disk, so where it can attach is not known.
                    type: boolean
                  history:
                    default: []
                    description: The latest steps, oldest first.
                    items:
                      description: A step that was taken.
                      properties:
                        step:
                          default: Waiting
                          description: The step.
                          type: string
                        time:
                          default: "1970-01-01T00:00:00Z"
                          description: When it was recorded.
                          format: date-time
                          type: string
                      type: object
                    type: array
                  installation:
                    description: >-
                      The Lease namespace of the installation that runs the failover. Any other
                      leaves it alone.
                    nullable: true
                    type: string
                  message:
                    default: ""
                    description: What the failover waits for, why the taint stays, or how it ended.
                    type: string
                  pods:
                    additionalProperties:
                      description: A pod whose volumes are to be released.
                      properties:
                        claims:
                          default: []
                          description: Its claims, as namespace/name. Its replacement needs them all on one node.
                          items:
                            type: string
                          type: array
                        name:
                          default: ""
                          description: Its name.
                          type: string
                        namespace:
                          default: ""
                          description: Its namespace.
                          type: string
                        wasTerminating:
                          default: false
                          description: >-
                            It was being deleted when first listed, so that says nothing of the taint's
                            effect.
                          type: boolean
                      type: object
                    default: {}
                    description: The pods to force-delete, by UID.
                    type: object
                    x-kubernetes-map-type: atomic
                  podsLeft:
                    default: []
                    description: "The pods that keep their volumes, as namespace/name: they tolerate the taint for ever, or are static."
                    items:
                      type: string
                    type: array
                  powerOff:
                    description: >-
                      An operator's request to power the machine off, until the webhook has answered
                      it.
                    nullable: true
                    properties:
                      time:
                        default: "1970-01-01T00:00:00Z"
                        description: When it was made.
                        format: date-time
                        type: string
                      user:
                        default: ""
                        description: The operator's user name.
                        type: string
                    type: object
                  proof:
                    description: The latest proof that the node is off.
                    nullable: true
                    properties:
                      bootID:
                        default: ""
                        description: The node's boot ID.
                        type: string
                      dryRun:
                        default: false
                        description: It was given to a dry run, and is never acted on.
                        type: boolean
                      heartbeatTime:
                        description: The Ready condition's lastHeartbeatTime.
                        format: date-time
                        nullable: true
                        type: string
                      leaseRenewTime:
                        description: The renewTime of the node's Lease.
                        format: date-time
                        nullable: true
                        type: string
                      nodeDeleted:
                        default: false
                        description: It was given after the Node was deleted.
                        type: boolean
                      reading:
                        default:
                          health: Unreported
                          transitionTime: null
                        description: What the Node said.
                        properties:
                          health:
                            default: Unreported
                            description: Ready, NotReady, Unreachable, Terminated or Unreported.
                            type: string
                          transitionTime:
                            description: The Ready condition's lastTransitionTime.
                            format: date-time
                            nullable: true
                            type: string
                        type: object
                      source:
                        default: Other
                        description: Operator, Webhook or ShutdownTaint.
                        type: string
                      time:
                        default: "1970-01-01T00:00:00Z"
                        description: When it was given.
                        format: date-time
                        type: string
                      user:
                        description: The operator's user name.
                        nullable: true
                        type: string
                      voidReason:
                        description: Why it no longer counts.
                        nullable: true
                        type: string
                    type: object
                  steadyReading:
                    description: >-
                      What the Node said when its hold-down ended, so that a new leader does not wait
                      again.
                    nullable: true
                    properties:
                      health:
                        default: Unreported
                        description: Ready, NotReady, Unreachable, Terminated or Unreported.
                        type: string
                      transitionTime:
                        description: The Ready condition's lastTransitionTime.
                        format: date-time
                        nullable: true
                        type: string
                    type: object
                  step:
                    default: Waiting
                    description: |-
                      The step that is being taken, recorded before it begins: Waiting, PoweringOff, Tainting,
                      Releasing, Detaching, Fenced, Halted, Untainting, Done or DryRun.
                    type: string
                  unfencedBy:
                    description: The user who called the failover off.
                    nullable: true
                    type: string
                  volumes:
                    default: []
                    description: The volumes that were on the node when it was tainted, by their unique names.
                    items:
                      type: string
                    type: array
                  volumesFree:
                    default: false
                    description: Every volume was seen to be off the node, and able to attach on another.
                    type: boolean
                  webhookFailures:
                    default: 0
                    description: How many calls of the webhook gave no proof.
                    format: int32
                    type: integer
                type: object
              installation:
                description: The Lease namespace of the installation that opened the record.
                nullable: true
                type: string
              lastSeen:
                description: What a failover needs to know of the Node, should it be deleted.
                nullable: true
                properties:
                  bootID:
                    default: ""
                    description: Its boot ID.
                    type: string
                  optedOut:
                    default: false
                    description: It had opted out of failover.
                    type: boolean
                  providerID:
                    default: ""
                    description: Its spec.providerID.
                    type: string
                  zone:
                    default: ""
                    description: Its zone.
                    type: string
                type: object
              phase:
                default: Other
                description: >-
                  Suspected or Failed while the episode goes on; then Recovered, Halted, Removed
                  or Superseded.
                type: string
              podsTold:
                default: 0
                description: How many pods have had NodeFailed.
                format: int32
                type: integer
              reading:
                default:
                  health: Unreported
                  transitionTime: null
                description: What the Node last said during the episode.
                properties:
                  health:
                    default: Unreported
                    description: Ready, NotReady, Unreachable, Terminated or Unreported.
                    type: string
                  transitionTime:
                    description: The Ready condition's lastTransitionTime.
                    format: date-time
                    nullable: true
                    type: string
                type: object
              recipients:
                additionalProperties:
                  description: A claim or pod. It is listed before its Event is recorded, and marked after.
                  properties:
                    kind:
                      default: Other
                      description: PersistentVolumeClaim or Pod.
                      type: string
                    name:
                      default: ""
                      description: Its name.
                      type: string
                    namespace:
                      default: ""
                      description: Its namespace.
                      type: string
                    toldFailed:
                      default: false
                      description: Its NodeFailed Event is recorded.
                      type: boolean
                    toldHalted:
                      default: false
                      description: Its FailoverHalted Event is recorded.
                      type: boolean
                    toldRecovered:
                      default: false
                      description: Its NodeRecovered Event is recorded.
                      type: boolean
                  type: object
                default: {}
                description: The claims and pods that get Events of the episode, by UID.
                type: object
                x-kubernetes-map-type: atomic
              surveyed:
                default: false
                description: volume-cache has said, at least once, what is on the node.
                type: boolean
            type: object
        required:
        - spec
        title: NodeFailure
        type: object
    served: true
    storage: true
