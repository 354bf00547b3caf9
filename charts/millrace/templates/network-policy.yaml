{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: millrace-broker
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "millrace.brokerSelector" . | nindent 4 }}
    {{- include "millrace.releaseLabels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "millrace.brokerSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {protocol: TCP, port: 7070}
        - {protocol: TCP, port: 7071}
      from:
        - podSelector:
            matchLabels:
              {{- include "millrace.brokerSelector" . | nindent 14 }}
    - ports:
        - {protocol: TCP, port: 7070}
        {{- if (.Values.kafka).enabled }}
        - {protocol: TCP, port: 9093}
        {{- end }}
      from:
        - podSelector:
            matchLabels:
              {{- include "millrace.operatorSelector" . | nindent 14 }}
        - podSelector:
            matchLabels:
              {{- include "millrace.backupSelector" . | nindent 14 }}
        {{- with .Values.networkPolicy.from }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: millrace-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "millrace.operatorLabels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "millrace.operatorSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # The webhook and the metrics, from anywhere: the addresses of the API server and of Prometheus are unknown.
    - ports:
        - protocol: TCP
          port: {{ include "millrace.webhookPort" . }}
        - {protocol: TCP, port: 8080}
{{- end }}
