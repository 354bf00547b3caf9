# Generated from the types in crds/src by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: consumergroups.millrace.dev
spec:
  group: millrace.dev
  names:
    categories:
    - millrace
    kind: ConsumerGroup
    plural: consumergroups
    shortNames:
    - mgroup
    singular: consumergroup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.subscriptionRef.name
      name: Subscription
      type: string
    - jsonPath: .status.replicas
      name: Replicas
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
        description: The workers of a subscription.
        properties:
          spec:
            properties:
              handler:
                description: Where the sidecar pushes messages. If omitted, the workers pull.
                properties:
                  batch:
                    description: >-
                      Sends several messages in each request, as a CloudEvents batch in JSON of at
                      most 4 MiB.
                    properties:
                      maxMessages:
                        description: The most messages in one request. 100 if omitted.
                        format: int32
                        maximum: 10000
                        minimum: 1
                        type: integer
                      maxWait:
                        description: >-
                          How long a message may wait for its batch to fill, up to 1m. Nothing waits
                          under `Exclusive` and `Partitioned` delivery. 50ms if omitted.
                        maxLength: 32
                        pattern: ^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+$
                        type: string
                    type: object
                  concurrency:
                    default: 8
                    description: >-
                      The requests that one pod handles at once. Each has one message, unless there
                      is a `batch`.
                    format: int32
                    maximum: 10000
                    minimum: 1
                    type: integer
                  format:
                    default: Binary
                    description: >-
                      The CloudEvents mode of a request with one message. With `batch`, every request
                      is in batched mode.
                    enum:
                    - Binary
                    - Structured
                    type: string
                  path:
                    default: /
                    description: The path that messages are POSTed to.
                    maxLength: 1024
                    pattern: ^/
                    type: string
                  port:
                    description: On the pod's loopback.
                    format: int32
                    maximum: 65535
                    minimum: 1
                    type: integer
                  rejectOn:
                    description: The statuses that dead-letter a message at once, such as 422.
                    items:
                      format: int32
                      maximum: 599
                      minimum: 300
                      type: integer
                    type: array
                  timeout:
                    default: 1m
                    description: How long the handler may take. Its lease is renewed meanwhile.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+$
                    type: string
                    x-kubernetes-validations:
                    - message: must be more than 0
                      rule: self.matches('[1-9]')
                required:
                - port
                type: object
              replicas:
                description: >-
                  The pods of `template` or `scaleTargetRef`, where there is no `scaling`. If
                  omitted, a template has 1, and a target is left alone.
                format: int32
                minimum: 0
                type: integer
              scaleTargetRef:
                description: A workload of your own, in place of `template`.
                properties:
                  apiVersion:
                    description: apps/v1, if omitted.
                    maxLength: 320
                    pattern: ^([a-z0-9][-a-z0-9.]*/)?[a-z0-9]+$
                    type: string
                  kind:
                    description: Deployment, if omitted.
                    maxLength: 63
                    pattern: ^[A-Za-z][A-Za-z0-9]*$
                    type: string
                  name:
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
              scaling:
                description: Makes the pods follow the work.
                properties:
                  drainWithin:
                    default: 30s
                    description: There are enough pods to work off the backlog in this time.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+$
                    type: string
                    x-kubernetes-validations:
                    - message: must be more than 0
                      rule: self.matches('[1-9]')
                  maxReplicas:
                    description: The most pods.
                    format: int32
                    minimum: 1
                    type: integer
                  minReplicas:
                    default: 1
                    description: The fewest pods; may be 0.
                    format: int32
                    minimum: 0
                    type: integer
                  scaleDownAfter:
                    default: 2m
                    description: Replicas fall to the highest need seen in this period.
                    maxLength: 32
                    pattern: ^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+$
                    type: string
                required:
                - maxReplicas
                type: object
                x-kubernetes-validations:
                - message: minReplicas must not exceed maxReplicas
                  rule: self.minReplicas <= self.maxReplicas
              subscriptionRef:
                description: The Subscription to work for.
                properties:
                  name:
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
              template:
                description: >-
                  A pod template. The operator owns a Deployment of it, named like the group,
                  with the sidecar added.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              tier:
                description: Serves only the tenants that are in this tier of the topic.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
            required:
            - subscriptionRef
            type: object
            x-kubernetes-validations:
            - message: give either template or scaleTargetRef, not both
              rule: "!(has(self.template) && has(self.scaleTargetRef))"
            - message: scaling needs a template or a scaleTargetRef
              rule: "!has(self.scaling) || has(self.template) || has(self.scaleTargetRef)"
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
              lastScaling:
                description: The last step that was taken, and why.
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
              replicas:
                description: The group's pods.
                format: int32
                minimum: 0
                type: integer
              selector:
                description: The label selector of the group's pods.
                type: string
            type: object
        required:
        - spec
        title: ConsumerGroup
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
