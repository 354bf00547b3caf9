# Generated from the types in crds/src by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: schemas.millrace.dev
spec:
  group: millrace.dev
  names:
    categories:
    - millrace
    kind: Schema
    plural: schemas
    shortNames:
    - mschema
    singular: schema
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.topicRef.name
      name: Topic
      type: string
    - jsonPath: .spec.type
      name: Type
      type: string
    - jsonPath: .spec.compatibility
      name: Compatibility
      type: string
    - jsonPath: .spec.enforcement
      name: Enforcement
      type: string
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
        description: The shape that the data of one type of event must have in a topic.
        properties:
          spec:
            properties:
              compatibility:
                description: "Backward: a new version must accept all that the earlier ones allowed. Full: the reverse must hold too. None: versions are not compared. Backward if omitted."
                enum:
                - Backward
                - Full
                - None
                type: string
              enforcement:
                description: "Refuse: an event that does not fit is not stored. Report: it is stored, counted and logged. Refuse if omitted."
                enum:
                - Refuse
                - Report
                type: string
              topicRef:
                description: The Topic whose publishes are checked.
                properties:
                  name:
                    description: The Topic's name, in the Schema's namespace.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: is fixed once created
                  rule: self == oldSelf
              type:
                description: >-
                  The events that it is for, by their attribute `type`. A topic has at most one
                  Schema for each.
                maxLength: 512
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: is fixed once created
                  rule: self == oldSelf
              versions:
                description: >-
                  Oldest first. A version that is in force can be retired, but neither edited nor
                  removed.
                items:
                  properties:
                    jsonSchema:
                      description: >-
                        Written inline, or as a string of JSON. Up to 64 KiB. `$ref` reaches only
                        within it.
                      x-kubernetes-preserve-unknown-fields: true
                    name:
                      description: An event picks this version with a `dataschema` that ends in `/NAME` or `:NAME`.
                      maxLength: 63
                      minLength: 1
                      pattern: ^[A-Za-z0-9._-]+$
                      type: string
                    retired:
                      description: >-
                        Refuses this version from publishers, and keeps it for readers. False if
                        omitted.
                      type: boolean
                  required:
                  - jsonSchema
                  - name
                  type: object
                maxItems: 32
                minItems: 1
                type: array
            required:
            - topicRef
            - type
            - versions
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
              observedGeneration:
                default: -1
                description: The generation that this status describes.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: Schema
        type: object
    served: true
    storage: true
    subresources:
      status: {}
