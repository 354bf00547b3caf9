# Generated from the types in crds/src by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: topics.millrace.dev
spec:
  group: millrace.dev
  names:
    categories:
    - millrace
    kind: Topic
    plural: topics
    shortNames:
    - mtopic
    singular: topic
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.type
      name: Type
      type: string
    - jsonPath: .spec.partitions
      name: Partitions
      type: integer
    - jsonPath: .status.messages
      name: Messages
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
        description: A stored log of messages, which serves as stream or as queue.
        properties:
          spec:
            default: {}
            properties:
              access:
                description: A list that is omitted means the topic's own namespace.
                properties:
                  admins:
                    description: Who may forget a subject.
                    items:
                      properties:
                        namespace:
                          description: The namespace that is let in.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        serviceAccount:
                          description: Any, if omitted.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      required:
                      - namespace
                      type: object
                    maxItems: 256
                    type: array
                  publishers:
                    description: Who may publish. An empty list admits nobody.
                    items:
                      properties:
                        namespace:
                          description: The namespace that is let in.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        serviceAccount:
                          description: Any, if omitted.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      required:
                      - namespace
                      type: object
                    maxItems: 256
                    type: array
                  subscribers:
                    description: Who may subscribe and read.
                    items:
                      properties:
                        namespace:
                          description: The namespace that is let in.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        serviceAccount:
                          description: Any, if omitted.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      required:
                      - namespace
                      type: object
                    maxItems: 256
                    type: array
                type: object
              compaction:
                default: false
                description: Keeps only the newest message of each key. One without data deletes the key.
                type: boolean
                x-kubernetes-validations:
                - message: is fixed once created
                  rule: self == oldSelf
              deduplicationWindow:
                description: Within this time, a repeated source and id of one tenant and key is stored once.
                maxLength: 32
                pattern: ^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+$
                type: string
              deletionPolicy:
                default: Retain
                description: Whether the messages outlive this resource.
                enum:
                - Retain
                - Delete
                type: string
              entityStreams:
                default: false
                description: Allows reading by key, and publishing with an expected version.
                type: boolean
                x-kubernetes-validations:
                - message: is fixed once created
                  rule: self == oldSelf
              erasure:
                description: >-
                  Encrypts each message with a key for its subject, so that the subject can be
                  forgotten.
                properties:
                  subjectAttribute:
                    default: datasubject
                    description: The attribute that names the person whom a message is about.
                    maxLength: 64
                    pattern: ^[a-z0-9]+$
                    type: string
                type: object
              kafkaName:
                description: >-
                  The name by which Kafka's clients know it, which must be unique in the
                  namespace. If omitted, its own.
                maxLength: 249
                pattern: ^[a-zA-Z0-9._-]+$
                type: string
              keyAttribute:
                default: partitionkey
                description: The attribute that is the ordering key.
                maxLength: 64
                pattern: ^[a-z0-9]+$
                type: string
                x-kubernetes-validations:
                - message: is fixed once created
                  rule: self == oldSelf
              maxMessageBytes:
                default: 1Mi
                description: The largest data of one message, up to 16Mi.
                maxLength: 32
                minimum: 0
                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be from 1 byte to 16Mi
                  rule: >-
                    isQuantity(string(self)) && quantity(string(self)).compareTo(quantity('16Mi'))
                    <= 0 && quantity(string(self)).compareTo(quantity('1')) >= 0
              partitioner:
                description: >-
                  Who chooses the partition of a Kafka producer's record. With Client, order,
                  compaction and deduplication hold within a partition, and partitions may only rise.
                  Broker if omitted.
                enum:
                - Broker
                - Client
                type: string
              partitions:
                default: 1
                description: >-
                  The partitions that tenants share. It may go up or down at any time, and each
                  key keeps its order. With compaction or entityStreams it is fixed.
                format: int32
                maximum: 256
                minimum: 1
                type: integer
              pool:
                default: default
                description: The BrokerPool that holds the partitions.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              replicationFactor:
                description: "The copies of each partition. If omitted: 3, or the pool's size while that is smaller."
                format: int32
                maximum: 7
                minimum: 1
                type: integer
              retention:
                description: If omitted, there is no limit.
                properties:
                  maxAge:
                    description: Counts from when the broker stored the message.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+$
                    type: string
                  maxBytes:
                    description: >-
                      For the whole topic, on one replica. A full Stream drops its oldest; a full
                      Queue refuses publishes.
                    maxLength: 32
                    minimum: 0
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  unmatchedFor:
                    description: >-
                      How long a Queue keeps a message that no subscription matches, or that an edit
                      took out of a filter. 24h if omitted.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+$
                    type: string
                type: object
              tenantAttribute:
                default: tenant
                description: The attribute that names the customer.
                maxLength: 64
                pattern: ^[a-z0-9]+$
                type: string
                x-kubernetes-validations:
                - message: is fixed once created
                  rule: self == oldSelf
              tenantQuota:
                description: >-
                  How fast each tenant may publish, unless its tier has a quota of its own. If
                  omitted, there is no limit.
                properties:
                  bytesPerSecond:
                    description: Their attributes and data.
                    maxLength: 32
                    minimum: 0
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  perSecond:
                    description: Messages a second, over all partitions.
                    format: int32
                    minimum: 1
                    type: integer
                type: object
              tiers:
                description: A tenant belongs to the first tier that names it.
                items:
                  properties:
                    name:
                      description: What a ConsumerGroup's `tier` calls it.
                      maxLength: 253
                      minLength: 1
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    partitions:
                      description: Gives the tier partitions that its tenants share.
                      format: int32
                      maximum: 256
                      minimum: 1
                      type: integer
                    partitionsPerTenant:
                      description: Gives each tenant partitions of its own.
                      format: int32
                      maximum: 256
                      minimum: 1
                      type: integer
                    pool:
                      description: Where those partitions live. The topic's pool if omitted.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    tenantQuota:
                      description: >-
                        How fast each of its tenants may publish, in place of the topic's quota. `{}`
                        is no limit.
                      properties:
                        bytesPerSecond:
                          description: Their attributes and data.
                          maxLength: 32
                          minimum: 0
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        perSecond:
                          description: Messages a second, over all partitions.
                          format: int32
                          minimum: 1
                          type: integer
                      type: object
                    tenants:
                      description: The values of the topic's tenantAttribute that are in it.
                      items:
                        type: string
                      type: array
                    tenantsFrom:
                      description: >-
                        A list of further tenants, one name to a line. A line that begins with `#` is a
                        comment.
                      properties:
                        configMap:
                          description: Its name, in the Topic's namespace.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        key:
                          description: The key whose value is the list.
                          type: string
                      required:
                      - configMap
                      - key
                      type: object
                    weight:
                      description: >-
                        Each tenant's share of the workers that it has in common with others. 1 if
                        omitted.
                      format: int32
                      maximum: 10000
                      minimum: 1
                      type: integer
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: give either partitionsPerTenant or partitions, not both
                    rule: "!(has(self.partitionsPerTenant) && has(self.partitions))"
                  - message: "a pool needs partitions to hold: add partitionsPerTenant or partitions"
                    rule: "!has(self.pool) || has(self.partitionsPerTenant) || has(self.partitions)"
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              type:
                default: Stream
                description: >-
                  A Stream keeps its messages. A Queue forgets one once every subscription has
                  settled it.
                enum:
                - Stream
                - Queue
                type: string
                x-kubernetes-validations:
                - message: is fixed once created
                  rule: self == oldSelf
              unknownTypes:
                description: What becomes of an event whose type has no Schema. Allow if omitted.
                enum:
                - Allow
                - Refuse
                type: string
            type: object
            x-kubernetes-validations:
            - message: compaction needs a Stream
              rule: "!has(self.type) || !self.compaction || self.type == 'Stream'"
            - message: entityStreams needs a Stream without retention or compaction
              rule: "!has(self.type) || !self.entityStreams || (self.type == 'Stream' && !self.compaction && !has(self.retention))"
            - message: with compaction or entityStreams, partitions is fixed once created
              rule: "!has(self.type) || !(self.compaction || self.entityStreams) || self.partitions == oldSelf.partitions || (has(self.partitioner) && self.partitioner == 'Client')"
            - message: partitioner is fixed once created
              rule: >-
                (has(self.partitioner) && self.partitioner == 'Client') ==
                (has(oldSelf.partitioner) && oldSelf.partitioner == 'Client')
            - message: "with partitioner: Client, partitions may only rise"
              rule: "!has(self.partitioner) || self.partitioner != 'Client' || self.partitions >= oldSelf.partitions"
            - message: erasure is fixed once it is on
              rule: "!has(oldSelf.erasure) || (has(self.erasure) && self.erasure == oldSelf.erasure)"
          status:
            default:
              observedGeneration: -1
            description: The part of a status that every kind has, in the form that kstatus reads.
            properties:
              bytes:
                description: Their size, on one replica.
                format: int64
                minimum: 0
                type: integer
              change:
                description: "While the routes are changing: what that waits for."
                type: string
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
              delayed:
                description: Messages that wait for their time. They are not among `messages`.
                format: int64
                minimum: 0
                type: integer
              messages:
                description: The messages that the topic holds.
                format: int64
                minimum: 0
                type: integer
              observedGeneration:
                default: -1
                description: The generation that this status describes.
                format: int64
                type: integer
              tiers:
                description: The tiers in force.
                items:
                  properties:
                    name:
                      type: string
                    partitions:
                      description: The open partitions that only its tenants use.
                      format: int32
                      minimum: 0
                      type: integer
                    pool:
                      description: Where those live.
                      type: string
                    tenants:
                      description: How many it has.
                      format: int32
                      minimum: 0
                      type: integer
                    weight:
                      format: int32
                      minimum: 0
                      type: integer
                  required:
                  - name
                  - partitions
                  - tenants
                  - weight
                  type: object
                type: array
              unmatched:
                description: Messages that a Queue keeps although no subscription matches them.
                format: int64
                minimum: 0
                type: integer
              unmatchedDropped:
                description: Such messages that it has given up.
                format: int64
                minimum: 0
                type: integer
            type: object
        required:
        - spec
        title: Topic
        type: object
    served: true
    storage: true
    subresources:
      status: {}
