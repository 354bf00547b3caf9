# Generated from the types in crds/src by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: backupplans.millrace.dev
spec:
  group: millrace.dev
  names:
    categories:
    - millrace
    kind: BackupPlan
    plural: backupplans
    shortNames:
    - mbackup
    singular: backupplan
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.to.url
      name: To
      type: string
    - jsonPath: .status.lastBackup.time
      name: Last-Backup
      type: date
    - jsonPath: .status.lastBackup.bytes
      name: Bytes
      type: integer
    - jsonPath: .status.lastRun.outcome
      name: Outcome
      type: string
    - jsonPath: .status.restore.state
      name: Restore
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
        description: >-
          Regular backups of all topics to an object store, and a restore from them. It
          goes in the installation's namespace.
        properties:
          spec:
            properties:
              encryptionKeyRef:
                description: "The key that encrypts the backups. Keep a copy outside the cluster: a restore needs it."
                properties:
                  key:
                    description: The entry of that Secret.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[A-Za-z0-9._-]+$
                    type: string
                  name:
                    description: The Secret's name, in the plan's namespace.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - key
                - name
                type: object
              every:
                description: "The time from the start of one backup to the start of the next, at least 10s. Omitted: 1h."
                maxLength: 32
                pattern: ^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+$
                type: string
                x-kubernetes-validations:
                - message: must be at least 10s
                  rule: >-
                    self.matches('[1-9]') && (self.contains('d') || duration(self) >=
                    duration('10s'))
              keep:
                description: "After each backup, this installation's backups that are older than this are removed. Omitted: 14d."
                maxLength: 32
                pattern: ^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+$
                type: string
                x-kubernetes-validations:
                - message: must be more than 0s
                  rule: self.matches('[1-9]')
              keysTo:
                description: >-
                  Where the keys of topics with `erasure` go. Such a topic needs this or
                  `withoutKeys`.
                properties:
                  secretRef:
                    description: >-
                      A Secret whose entries become the store's environment variables, such as
                      `AWS_ACCESS_KEY_ID`. For `keysTo`, they take precedence over those of `to`.
                    properties:
                      name:
                        description: The Secret's name, in the plan's namespace.
                        maxLength: 253
                        minLength: 1
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                  url:
                    description: "`s3://BUCKET/PATH`, `gs://BUCKET/PATH` or `az://CONTAINER/PATH`."
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must be s3://, gs:// or az://, a bucket, and an optional path of letters,
                        digits and any of ._=/-. Credentials go in secretRef
                      rule: self.matches('^(s3|gs|az)://[A-Za-z0-9][A-Za-z0-9._-]*(/[A-Za-z0-9._=/-]*)?$')
                required:
                - url
                type: object
              podAnnotations:
                additionalProperties:
                  type: string
                description: Added to the Jobs' pods.
                type: object
              podLabels:
                additionalProperties:
                  type: string
                description: >-
                  Added to the Jobs' pods, as Azure's workload identity needs. Labels under
                  `millrace.dev/` are refused.
                type: object
              resources:
                description: "Of the Jobs' pods. Omitted: requests of 50m and 128Mi, and a limit of 1Gi."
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
              restore:
                description: Restores a backup. The plan neither backs up nor prunes until that is complete.
                properties:
                  backup:
                    description: "A backup's id, or `latest`, which is resolved once. Omitted: `latest`."
                    maxLength: 63
                    minLength: 1
                    pattern: ^[A-Za-z0-9][A-Za-z0-9._-]*$
                    type: string
                  id:
                    description: >-
                      A name that you choose. An installation restores once for each id, so this can
                      stay in Git.
                    maxLength: 63
                    minLength: 1
                    pattern: ^[A-Za-z0-9][A-Za-z0-9._-]*$
                    type: string
                required:
                - id
                type: object
              serviceAccountName:
                description: "The ServiceAccount of the Jobs' pods, for workload identity. Omitted: `default`."
                maxLength: 253
                minLength: 1
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              to:
                description: Where the backups go, and where `restore` reads them.
                properties:
                  secretRef:
                    description: >-
                      A Secret whose entries become the store's environment variables, such as
                      `AWS_ACCESS_KEY_ID`. For `keysTo`, they take precedence over those of `to`.
                    properties:
                      name:
                        description: The Secret's name, in the plan's namespace.
                        maxLength: 253
                        minLength: 1
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                  url:
                    description: "`s3://BUCKET/PATH`, `gs://BUCKET/PATH` or `az://CONTAINER/PATH`."
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must be s3://, gs:// or az://, a bucket, and an optional path of letters,
                        digits and any of ._=/-. Credentials go in secretRef
                      rule: self.matches('^(s3|gs|az)://[A-Za-z0-9][A-Za-z0-9._-]*(/[A-Za-z0-9._=/-]*)?$')
                required:
                - url
                type: object
              withoutKeys:
                description: >-
                  Leaves out the keys of topics with `erasure`, whose messages a restore then
                  cannot read.
                type: boolean
            required:
            - to
            type: object
            x-kubernetes-validations:
            - message: >-
                keysTo.url must differ from to.url, so that an erased key does not stay with
                the backups
              rule: "!has(self.keysTo) || self.keysTo.url != self.to.url"
            - message: give either keysTo or withoutKeys, not both
              rule: "!has(self.keysTo) || !has(self.withoutKeys) || !self.withoutKeys"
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
              failures:
                description: The Jobs that have failed since the last one that succeeded.
                format: int32
                minimum: 0
                type: integer
              lastBackup:
                description: The last backup that succeeded.
                properties:
                  bytes:
                    description: Its size.
                    format: int64
                    minimum: 0
                    type: integer
                  id:
                    description: >-
                      What `restore.backup` takes. This and the sizes are missing if the Job's pod
                      was deleted too early.
                    type: string
                  newBytes:
                    description: The part of that size which no earlier backup had copied.
                    format: int64
                    minimum: 0
                    type: integer
                  time:
                    description: When it was taken.
                    format: date-time
                    type: string
                  topics:
                    description: How many topics it holds.
                    format: int64
                    minimum: 0
                    type: integer
                required:
                - time
                type: object
              lastRun:
                description: The last Job that ended, whether it backed up or restored.
                properties:
                  endTime:
                    description: When it ended.
                    format: date-time
                    type: string
                  error:
                    description: Why it failed.
                    type: string
                  generation:
                    description: The plan's generation when the Job was made.
                    format: int64
                    type: integer
                  job:
                    description: The Job's name.
                    type: string
                  number:
                    description: A plan's Jobs are numbered from 1.
                    format: int64
                    minimum: 0
                    type: integer
                  outcome:
                    description: How it ended.
                    enum:
                    - Succeeded
                    - Failed
                    type: string
                  startTime:
                    description: When the Job was made.
                    format: date-time
                    type: string
                  task:
                    description: What the Job was for.
                    enum:
                    - Backup
                    - Restore
                    type: string
                required:
                - endTime
                - generation
                - job
                - number
                - outcome
                - startTime
                - task
                type: object
              observedGeneration:
                default: -1
                description: The generation that this status describes.
                format: int64
                type: integer
              restore:
                description: The restore that the spec asks for, or else the last one that was completed.
                properties:
                  backup:
                    description: The id of the backup that was restored.
                    type: string
                  id:
                    description: The spec's `restore.id`.
                    type: string
                  state:
                    description: A restore that has failed is tried again.
                    enum:
                    - Pending
                    - Running
                    - Failed
                    - Complete
                    type: string
                required:
                - id
                - state
                type: object
            type: object
        required:
        - spec
        title: BackupPlan
        type: object
    served: true
    storage: true
    subresources:
      status: {}
