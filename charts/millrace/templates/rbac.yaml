apiVersion: v1
kind: ServiceAccount
metadata:
  name: millrace-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "millrace.operatorLabels" . | nindent 4 }}
---
# In each namespace that is watched: the users' resources, and their workers.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: millrace-operator
  labels:
    {{- include "millrace.operatorLabels" . | nindent 4 }}
rules:
  - apiGroups: [millrace.dev]
    resources: {{ include "millrace.kinds" . }}
    verbs: [get, list, watch, patch]
  - apiGroups: [millrace.dev]
    resources: [topics/status, subscriptions/status, consumergroups/status, schemas/status, brokerpools/status, backupplans/status]
    verbs: [patch]
  # Some clusters ask for this before a child may name a resource as its owner.
  - apiGroups: [millrace.dev]
    resources: [consumergroups/finalizers, brokerpools/finalizers, backupplans/finalizers]
    verbs: [update]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
  # A scaleTargetRef may be of any kind that has this subresource.
  - apiGroups: ["*"]
    resources: ["*/scale"]
    verbs: [get, patch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  # For their faults, their deletion cost and their zone.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch]
  {{- $lists := (.Values.rbac).tenantLists }}
  {{- if or $lists (not (kindIs "slice" $lists)) }}
  # For tenantsFrom.
  - apiGroups: [""]
    resources: [configmaps]
    {{- with $lists }}
    resourceNames: {{ toJson . }}
    {{- end }}
    verbs: [get]
  {{- end }}
  # The CA, for the sidecars. A server-side apply names what it creates, so this allows no other.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [millrace-ca]
    verbs: [get, list, create, patch]
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [millrace-role-viewer, millrace-role-on-call]
    verbs: [create, patch]
  {{- if .Values.image.pullSecrets }}
  # For their pull secrets, which the chart's would hide.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get]
  {{- end }}
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
{{- if .Values.watchNamespaces }}
{{- range include "millrace.namespaces" . | fromJsonArray }}
{{- include "millrace.binding" (dict "root" $ "kind" "ClusterRole" "role" "millrace-operator" "namespace" .) }}
{{- end }}
{{- else }}
{{- include "millrace.binding" (dict "root" . "kind" "ClusterRole" "role" "millrace-operator") }}
{{- end }}
---
# Outside namespaces: its own webhook, whether its own namespace is being deleted, the nodes' zones, and
# the public keys of ServiceAccount tokens.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: millrace-operator-installation
  labels:
    {{- include "millrace.operatorLabels" . | nindent 4 }}
rules:
  {{- if .Values.watchNamespaces }}
  # A namespace that is deleted loses its RoleBinding at once, and its finalizers must still be removed.
  - apiGroups: [millrace.dev]
    resources: {{ include "millrace.kinds" . }}
    verbs: [list, watch, patch]
  {{- end }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [millrace-sidecar]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [{{ .Release.Namespace | quote }}]
    verbs: [get]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - nonResourceURLs: [/openid/v1/jwks]
    verbs: [get]
{{- include "millrace.binding" (dict "root" . "kind" "ClusterRole" "role" "millrace-operator-installation") }}
---
# In the installation's namespace only: the brokers and their backups.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: millrace-operator-brokers
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "millrace.operatorLabels" . | nindent 4 }}
rules:
  - apiGroups: [millrace.dev]
    resources: [brokerpools]
    verbs: [create]
  # With `delete`, an existing child may be given a new owner where the cluster checks for that.
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, patch, delete]
  # Only an Event says why a Job has no pod, or why its pod cannot mount a Secret.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [millrace-cluster, millrace-leftovers]
    verbs: [get, patch]
  # To try the keys of tokens with.
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [millrace-operator]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [millrace-ca{{ with .Values.tls.secretName }}, {{ quote . }}{{ end }}]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [millrace-tls]
    verbs: [get, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, patch]
{{- include "millrace.binding" (dict "root" . "kind" "Role" "role" "millrace-operator-brokers" "namespace" .Release.Namespace) }}
