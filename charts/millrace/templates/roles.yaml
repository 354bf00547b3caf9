{{- /* What people are given. A role gets tokens for its reserved ServiceAccount, whose rights the brokers know. */}}
{{- $roles := dict "viewer" (list "viewer") "on-call" (list "viewer" "on-call") "admin" (list "viewer" "on-call" "admin") }}
{{- $brokers := list "millrace-default-0" "millrace-default-1" "millrace-default-2" }}
{{- define "millrace.findRules" }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [millrace-sidecar]
    verbs: [get]
{{- end }}
{{- define "millrace.connectRules" }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [millrace-ca]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    resourceNames: {{ toJson . }}
    verbs: [get]
  # A WebSocket asks for both.
  - apiGroups: [""]
    resources: [pods/portforward]
    resourceNames: {{ toJson . }}
    verbs: [get, create]
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "millrace.rbacMetadata" (dict "root" . "name" "millrace-role-admin" "namespace" .Release.Namespace) | nindent 2 }}
automountServiceAccountToken: false
{{- range $role, $accounts := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "millrace.rbacMetadata" (dict "root" $ "name" (print "millrace-" $role)) | nindent 2 }}
rules:
  - apiGroups: [millrace.dev]
    resources: {{ include "millrace.kinds" $ }}
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames:
      {{- range $accounts }}
      - millrace-role-{{ . }}
      {{- end }}
    verbs: [create]
  {{- if eq $role "admin" }}
  {{- include "millrace.findRules" $ }}
  {{- include "millrace.connectRules" $brokers }}
  {{- end }}
{{- end }}
{{- with (.Values.rbac).connectGroups }}
{{- $groups := . }}
{{- range $kind, $namespace := dict "ClusterRole" "" "Role" $.Release.Namespace }}
{{- $metadata := include "millrace.rbacMetadata" (dict "root" $ "name" "millrace-connect" "namespace" $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- $metadata | nindent 2 }}
rules:
  {{- include ($namespace | empty | ternary "millrace.findRules" "millrace.connectRules") $brokers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: millrace-connect
subjects:
  {{- range $groups }}
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}
{{- if dig "aggregate" true (.Values.rbac | default dict) }}
---
# Kubernetes' edit includes its view, and its admin both.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "millrace.rbacMetadata" (dict "root" . "name" "millrace-aggregate-to-view") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [millrace.dev]
    resources: {{ include "millrace.kinds" . }}
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "millrace.rbacMetadata" (dict "root" . "name" "millrace-aggregate-to-edit") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [millrace.dev]
    resources: {{ include "millrace.kinds" . }}
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [millrace.dev]
    resources: [consumergroups/scale, brokerpools/scale]
    verbs: [get, update, patch]
{{- end }}
