{{/* A Deployment's selector cannot change, so these must be the same in every version. */}}
{{- define "millrace.operatorSelector" -}}
app.kubernetes.io/name: millrace
app.kubernetes.io/component: operator
{{- end }}

{{/* The operator gives these to the brokers of every pool. */}}
{{- define "millrace.brokerSelector" -}}
app.kubernetes.io/name: millrace
app.kubernetes.io/component: broker
{{- end }}

{{/* The operator gives these to the pods of a BackupPlan's Jobs. */}}
{{- define "millrace.backupSelector" -}}
app.kubernetes.io/name: millrace
app.kubernetes.io/component: backup
{{- end }}

{{- define "millrace.releaseLabels" -}}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "millrace.operatorLabels" -}}
{{ include "millrace.operatorSelector" . }}
{{ include "millrace.releaseLabels" . }}
{{- end }}

{{/* The metadata of the monitoring object `.name`. Its `.labels` win over the chart's. */}}
{{- define "millrace.monitoringMetadata" -}}
{{- $own := dict "app.kubernetes.io/name" "millrace" "app.kubernetes.io/component" "monitoring" -}}
name: {{ .name }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- mergeOverwrite $own (include "millrace.releaseLabels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 2 }}
{{- end }}

{{/* The alerts and the dashboard tell targets apart by `job`, whatever the release's namespace. */}}
{{- define "millrace.job" -}}
relabelings:
  - action: replace
    targetLabel: job
    replacement: {{ . }}
{{- end }}

{{- define "millrace.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* With --reuse-values, a release of chart 0.1 lacks the values that came later. So they are read through these. */}}
{{- define "millrace.webhookPort" -}}
{{ .Values.operator.webhookPort | default 9443 | int }}
{{- end }}

{{/* "true" or nothing. */}}
{{- define "millrace.assignedUserIds" -}}
{{- if kindIs "bool" .Values.assignedUserIds }}{{ if .Values.assignedUserIds }}true{{ end }}
{{- else if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}true{{ end -}}
{{- end }}

{{/*
What the brokers tell Kafka's clients to call, as JSON: the `address`, its `port`, and whether it is `outside`
the cluster. A client goes there after its first call, so an address that cannot work is refused here.
*/}}
{{- define "millrace.kafka" -}}
{{- $expose := .Values.expose | default dict }}
{{- $service := printf "millrace.%s" .Release.Namespace }}
{{- $address := .Values.kafka.advertise }}
{{- if and (not $address) $expose.type $expose.hosts }}
{{- if eq $expose.type "NodePort" }}
{{- fail (printf "with expose.type NodePort, set kafka.advertise to one of expose.hosts and a free node port, as HOST:30093, or to %s.svc:9093 to keep Kafka's protocol inside the cluster" $service) }}
{{- end }}
{{- $first := first $expose.hosts }}
{{- $address = printf (contains ":" $first | ternary "[%s]:9093" "%s:9093") $first }}
{{- end }}
{{- $address = $address | default (printf "%s.svc:9093" $service) }}
{{- $port := splitList ":" $address | last | atoi }}
{{- $host := regexReplaceAll ":[0-9]+$" $address "" | trimAll "[]" }}
{{- $inside := has $host (list $service (printf "%s.svc" $service) (printf "%s.svc.cluster.local" $service)) }}
{{- if gt $port 65535 }}
{{- fail "kafka.advertise: a port is at most 65535" }}
{{- else if and $inside (ne $port 9093) }}
{{- fail "kafka.advertise: the Service millrace has Kafka's protocol on port 9093" }}
{{- else if and (eq $port 7070) (eq ($expose.type | default "") "LoadBalancer") }}
{{- fail "kafka.advertise: port 7070 of the load balancer is taken by Millrace's own protocol, so choose another" }}
{{- else if not (or $inside .Values.tls.secretName (has $host (concat (list "localhost" "127.0.0.1") ($expose.hosts | default list)))) }}
{{- fail (printf "kafka.advertise: add %s to expose.hosts, so that the brokers' certificate has it" $host) }}
{{- end }}
{{- dict "address" $address "port" $port "outside" (not $inside) | toJson }}
{{- end }}

{{- define "millrace.kinds" -}}
[topics, subscriptions, consumergroups, schemas, brokerpools, backupplans]
{{- end }}

{{/* The metadata of an object of RBAC that is called `.name`, in `.namespace` if that is given. */}}
{{- define "millrace.rbacMetadata" -}}
name: {{ .name }}
{{- with .namespace }}
namespace: {{ . | quote }}
{{- end }}
labels:
  app.kubernetes.io/name: millrace
  {{- include "millrace.releaseLabels" .root | nindent 2 }}
{{- end }}

{{/*
Whether this release may write the CustomResourceDefinition `.name`: "true" or nothing. Helm refuses
to install over an object that another release, or none, owns.
*/}}
{{- define "millrace.managesDefinition" -}}
{{- $live := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" .name -}}
{{- $name := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $live -}}
{{- $namespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $live -}}
{{- if or (not $live) (and (eq $name .release.Name) (eq $namespace .release.Namespace)) }}true{{ end -}}
{{- end }}

{{/* With watchNamespaces: those and the release's own, as JSON. */}}
{{- define "millrace.namespaces" -}}
{{ append .Values.watchNamespaces .Release.Namespace | uniq | sortAlpha | toJson }}
{{- end }}

{{/* Binds the operator to the role `.role` of the kind `.kind`: in `.namespace`, or else everywhere. */}}
{{- define "millrace.binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if .namespace }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ .role }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "millrace.operatorLabels" .root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ .role }}
subjects:
  - kind: ServiceAccount
    name: millrace-operator
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
