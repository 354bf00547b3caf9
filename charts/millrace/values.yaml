# One image serves the operator, the brokers and the sidecars. The Dockerfile builds it.
image:
  repository: localhost/millrace
  # Quote a tag that looks like a number, or use --set-string: YAML would read 1.10 as 1.1.
  tag: dev
  # As sha256:HEX. With it, the tag is only a label.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets, which must be in this namespace and in each that has sidecars.
  pullSecrets: []

# The spec of the BrokerPool `default`. The operator creates that pool for the first Topic, unless
# you have declared it. A value that an upgrade changes here is changed in that pool too.
# `resources` also stands for every pool that has none.
defaultPool:
  replicas: 3
  storage:
    size: 10Gi
  resources:
    requests:
      cpu: 100m
      memory: 256Mi
    limits:
      memory: 1Gi

# The container `millrace` in every worker pod.
sidecar:
  resources:
    requests:
      cpu: 10m
      memory: 32Mi
    limits:
      memory: 256Mi

# The namespaces whose resources and labelled pods the operator looks after, besides its own. In any
# other it has permissions on Millrace's own kinds only. They must exist. Empty: all.
watchNamespaces: []

operator:
  # All serve the sidecar's webhook, and one leads.
  replicas: 2
  nodeSelector: {}
  tolerations: []
  # Empty: its pods prefer different nodes.
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  # Of its pods, over the chart's own.
  securityContext: {}
  # The pods' port for the API server's calls. A private GKE cluster lets only 443 and 10250 through.
  webhookPort: 9443
  # Whether it runs, scales and injects workloads in kube-system too.
  actInKubeSystem: false
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
    limits:
      memory: 256Mi

# Whether the platform gives pods their user ids, so that they ask for none. null: if it is OpenShift.
assignedUserIds: null

rbac:
  # Have Kubernetes' roles view, edit and admin include Millrace's resources.
  aggregate: true
  # The groups that may reach the brokers with `kubectl millrace`. That lets nobody in: they also need a
  # role. system:authenticated stands for everyone.
  connectGroups: []
  # The names of the ConfigMaps that a Topic's tenantsFrom may use. The operator can read no others.
  # null: any.
  tenantLists: null

tokens:
  # A JSON Web Key Set that verifies the cluster's ServiceAccount tokens. Empty: the operator takes the
  # API server's keys, and the issuer's where those do not suffice.
  keys: ""

# One address for programs outside the cluster: the Service millrace-external.
expose:
  # LoadBalancer, NodePort, or ClusterIP for a proxy that passes TLS through. Empty: none.
  type: ""
  # The DNS names and IP addresses that they call. The brokers' certificate gets them.
  hosts: []
  annotations: {}

# Kafka's protocol. A pod with the annotation millrace.dev/kafka: "true" gets it from its sidecar,
# whatever is set here. Changing these restarts the brokers, one at a time.
kafka:
  # The brokers serve it too, on port 9093, with TLS and a token.
  enabled: false
  # With `enabled`: the HOST:PORT that the brokers tell every client to call, inside the cluster or outside.
  # Empty: port 9093 of the first of expose.hosts if expose.type is set, or else of millrace.NAMESPACE.svc.
  # A LoadBalancer listens on its port. A NodePort needs it, and takes its port as the node port.
  advertise: ""
  # Kafka's clients may create and delete topics that no resource declares, also through sidecars.
  createTopics: false

tls:
  # A Secret of your own in the release's namespace, with tls.crt, tls.key and ca.crt. The certificate
  # is for server and client use, and its first DNS name is millrace.NAMESPACE.svc.
  # Empty: the operator issues the certificates.
  secretName: ""
  # Of the certificates that the operator issues. It renews them after a third of this.
  lifetime: 90d

upgrade:
  # An upgrade can be rolled back until it is finalized. That happens once every broker has run the new
  # release for this long, or by `millrace finalize`. 0s: at once. never: only by that command.
  finalizeAfter: 24h

restore:
  # For disaster recovery: a new installation takes no publishes, delivers nothing and is not backed up
  # until a BackupPlan's `restore` is complete. Changing this restarts the brokers, one at a time.
  hold: false

# Limits who reaches the brokers and the operator, if the cluster's network plugin enforces it.
networkPolicy:
  enabled: false
  # The NetworkPolicy peers that may reach the brokers' client ports, besides the operator, the
  # brokers and the backups. Include every pod with a sidecar, and Prometheus.
  from:
    - namespaceSelector: {}

# For the operator, the brokers and the sidecars.
logs:
  # Or json.
  format: text

tracing:
  # An OTLP collector's URL, to which the brokers and the sidecars export spans. Empty: none.
  endpoint: ""
  # Or grpc.
  protocol: http/protobuf

metrics:
  # The pod's port on which each sidecar serves /metrics and nothing else. No app may use it.
  # 0: sidecars listen on loopback only.
  sidecarPort: 0
  # These two need the Prometheus Operator. `labels` are those by which your Prometheus selects them.
  podMonitor:
    enabled: false
    labels: {}
  # The alerts of monitoring/alerts.yaml.
  rules:
    enabled: false
    labels: {}
  # monitoring/dashboard.json, in a ConfigMap with the label grafana_dashboard.
  dashboard:
    enabled: false

crds:
  # Install the CustomResourceDefinitions and upgrade them with the chart. They stay on uninstall.
  # One that was installed some other way, such as `kubectl apply -f crds/`, is left as it is.
  install: true
