# Generated from the types in crds/src by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: subscriptions.millrace.dev
spec:
  group: millrace.dev
  names:
    categories:
    - millrace
    kind: Subscription
    plural: subscriptions
    shortNames:
    - msub
    singular: subscription
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.topicRef.name
      name: Topic
      type: string
    - jsonPath: .spec.delivery
      name: Delivery
      type: string
    - jsonPath: .status.backlog
      name: Backlog
      type: integer
    - jsonPath: .status.inFlight
      name: In-Flight
      type: integer
    - jsonPath: .status.deadLetters
      name: Dead-Letters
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
        description: A position in a topic, and the rules by which its messages are delivered.
        properties:
          spec:
            properties:
              ackDeadline:
                default: 30s
                description: How long a worker holds a message without renewing its lease.
                maxLength: 32
                pattern: ^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+$
                type: string
                x-kubernetes-validations:
                - message: must be at least 100ms
                  rule: self.matches('[1-9]') && !self.matches('^[0-9]{1,2}ms$')
              deletionPolicy:
                default: Retain
                description: Whether the position and the dead letters outlive this resource.
                enum:
                - Retain
                - Delete
                type: string
              delivery:
                default: Keyed
                description: "Keyed: any member, one message per key at a time. Competing: any member, oldest first. Partitioned: one member per partition, in the log's order. Exclusive: one member for all."
                enum:
                - Exclusive
                - Partitioned
                - Keyed
                - Competing
                type: string
                x-kubernetes-validations:
                - message: is fixed once created
                  rule: self == oldSelf
              filter:
                description: Both parts must hold.
                properties:
                  expression:
                    description: >-
                      CEL, such as `event.region == "eu"`. Every attribute is a string, and has()
                      works.
                    maxLength: 2048
                    type: string
                  types:
                    description: "The values of the attribute `type` that match. One that ends in `*` is a prefix. Empty: all."
                    items:
                      type: string
                    maxItems: 256
                    type: array
                type: object
              kafkaGroup:
                description: "The id of the Kafka group that it stands for: a classic group if it is Partitioned, a share group if it is Keyed or Competing. If omitted, its name."
                maxLength: 512
                minLength: 1
                type: string
              limits:
                description: For the whole subscription, however many brokers and workers it has.
                properties:
                  inFlightPerTenant:
                    description: How many of one tenant's messages may be out at once.
                    format: int32
                    minimum: 1
                    type: integer
                  perSecond:
                    description: Deliveries a second.
                    format: int32
                    minimum: 1
                    type: integer
                  perTenantPerSecond:
                    description: Deliveries a second for each tenant.
                    format: int32
                    minimum: 1
                    type: integer
                type: object
              onExpired:
                description: >-
                  What becomes of a message that expires before it is settled. Drop, which counts
                  it, if omitted.
                enum:
                - Drop
                - DeadLetter
                type: string
              paused:
                default: false
                description: Stops delivery, and keeps the position.
                type: boolean
              replay:
                description: Delivers a Stream's messages again. It runs once per id, ever.
                properties:
                  from:
                    description: Like `start`.
                    pattern: >-
                      ^([Ee]arliest|[Ll]atest|[0-9]{4}-[0-9]{2}-[0-9]{2}[Tt
                      ][0-9:.]+([Zz]|[+-][0-9:]+))$
                    type: string
                  id:
                    description: A replay runs once for each id, ever.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - from
                - id
                type: object
              retainFor:
                default: 7d
                description: >-
                  How long a deleted subscription keeps its position, its dead letters and its
                  hold on a Queue.
                maxLength: 32
                pattern: ^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+$
                type: string
              retry:
                default:
                  backoff: 1s
                  maxAttempts: 10
                  maxBackoff: 5m
                  onExhausted: DeadLetter
                description: What happens after a failed attempt.
                properties:
                  backoff:
                    default: 1s
                    description: The pause after the first failure. It doubles, with jitter.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+$
                    type: string
                  maxAttempts:
                    default: 10
                    description: How often a message is tried.
                    format: int32
                    minimum: 1
                    type: integer
                  maxBackoff:
                    default: 5m
                    description: The longest wait between attempts, even if `backoff` is longer.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+$
                    type: string
                  onExhausted:
                    default: DeadLetter
                    description: >-
                      With KeepRetrying only a person dead-letters, and a reject is one more failed
                      attempt.
                    enum:
                    - DeadLetter
                    - KeepRetrying
                    type: string
                type: object
              start:
                description: "Earliest, Latest or an RFC 3339 time. If omitted: Earliest on a Stream; Latest on a Queue, whose first subscription gets whatever has been waiting."
                pattern: >-
                  ^([Ee]arliest|[Ll]atest|[0-9]{4}-[0-9]{2}-[0-9]{2}[Tt
                  ][0-9:.]+([Zz]|[+-][0-9:]+))$
                type: string
              topicRef:
                description: The Topic to deliver from.
                properties:
                  name:
                    description: The Topic's name.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  namespace:
                    description: The subscription's own, if omitted.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: is fixed once created
                  rule: self == oldSelf
            required:
            - topicRef
            type: object
          status:
            default:
              observedGeneration: -1
            description: The part of a status that every kind has, in the form that kstatus reads.
            properties:
              backlog:
                description: The matching messages that are not settled, those in flight included.
                format: int64
                minimum: 0
                type: integer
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
              deadLetters:
                description: Messages that were given up.
                format: int64
                minimum: 0
                type: integer
              inFlight:
                description: Messages that workers hold.
                format: int64
                minimum: 0
                type: integer
              observedGeneration:
                default: -1
                description: The generation that this status describes.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: Subscription
        type: object
    served: true
    storage: true
    subresources:
      status: {}
