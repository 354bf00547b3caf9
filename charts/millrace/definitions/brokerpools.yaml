# Generated from the types in crds/src by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: brokerpools.millrace.dev
spec:
  group: millrace.dev
  names:
    categories:
    - millrace
    kind: BrokerPool
    plural: brokerpools
    shortNames:
    - mpool
    singular: brokerpool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.replicas
      name: Replicas
      type: integer
    - jsonPath: .spec.storage.size
      name: Storage
      type: string
    - jsonPath: .status.releases
      name: Releases
      type: string
    - jsonPath: .status.format
      name: Format
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A StatefulSet of brokers, in the installation's namespace.
        properties:
          spec:
            default: {}
            properties:
              affinity:
                description: "As in a pod's spec. Omitted: brokers prefer different nodes and zones."
                type: object
                x-kubernetes-preserve-unknown-fields: true
              allowedNamespaces:
                description: The namespaces whose topics may use the pool. All, if omitted.
                items:
                  type: string
                type: array
              namespaceQuotas:
                description: What the topics of each namespace may take of this pool.
                items:
                  properties:
                    bytesPerSecond:
                      description: How fast its topics may be published to, together.
                      maxLength: 32
                      minimum: 0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                      x-kubernetes-int-or-string: true
                    maxBytes:
                      description: >-
                        What its topics may hold on one replica, with delayed messages, dead letters
                        and retained topics.
                      maxLength: 32
                      minimum: 0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                      x-kubernetes-int-or-string: true
                    namespace:
                      description: "`*` stands for each namespace that no other entry names."
                      maxLength: 63
                      pattern: ^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$
                      type: string
                    partitions:
                      description: The open partitions of its topics, with those of tiers and of retained topics.
                      format: int32
                      minimum: 0
                      type: integer
                  required:
                  - namespace
                  type: object
                maxItems: 1024
                type: array
                x-kubernetes-list-map-keys:
                - namespace
                x-kubernetes-list-type: map
              nodeSelector:
                additionalProperties:
                  type: string
                description: As in a pod's spec.
                type: object
              podAnnotations:
                additionalProperties:
                  type: string
                description: Added to the brokers' pods.
                type: object
              podLabels:
                additionalProperties:
                  type: string
                description: Added to the brokers' pods.
                type: object
              priorityClassName:
                description: As in a pod's spec.
                type: string
              replicas:
                default: 3
                description: How many brokers.
                format: int32
                maximum: 256
                minimum: 1
                type: integer
              resources:
                description: "A broker budgets for its memory limit, or for 1Gi if it has none. Omitted: the chart's `defaultPool.resources`."
                properties:
                  limits:
                    additionalProperties:
                      maxLength: 32
                      minimum: 0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                      x-kubernetes-int-or-string: true
                    description: As in a container's spec.
                    type: object
                  requests:
                    additionalProperties:
                      maxLength: 32
                      minimum: 0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                      x-kubernetes-int-or-string: true
                    description: As in a container's spec.
                    type: object
                type: object
              securityContext:
                description: As in a pod's spec, in place of the operator's choice of user and group.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              storage:
                default:
                  size: 10Gi
                description: Each broker's volume. Volumes outlive the pool.
                properties:
                  size:
                    default: 10Gi
                    description: Of each broker's volume.
                    maxLength: 32
                    minimum: 0
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  storageClassName:
                    description: "Omitted: the cluster's default."
                    type: string
                type: object
              tolerations:
                description: As in a pod's spec.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              topologySpreadConstraints:
                description: As in a pod's spec.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
            type: object
          status:
            default:
              observedGeneration: -1
            description: The part of a status that every kind has, in the form that kstatus reads.
            properties:
              conditions:
                description: Ready, Reconciling and Stalled.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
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
              format:
                description: The cluster's format. It rises when an upgrade is finalized.
                format: int32
                minimum: 0
                type: integer
              image:
                description: >-
                  The image that all of its brokers run, once all are ready. Wait for this after
                  an upgrade.
                type: string
              observedGeneration:
                default: -1
                description: The generation that this status describes.
                format: int64
                type: integer
              readyReplicas:
                description: The pods that are ready.
                format: int32
                minimum: 0
                type: integer
              releases:
                description: "The releases that its brokers run: more than one during an upgrade."
                items:
                  type: string
                type: array
              replicas:
                description: The pool's brokers.
                format: int32
                minimum: 0
                type: integer
            type: object
        required:
        - spec
        title: BrokerPool
        type: object
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
