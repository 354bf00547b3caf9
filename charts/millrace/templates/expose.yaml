{{- with (.Values.expose).type }}
{{- if not $.Values.expose.hosts }}
{{- fail "expose.hosts must name what programs will call, so that the brokers' certificate has it" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: millrace-external
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "millrace.brokerSelector" $ | nindent 4 }}
    {{- include "millrace.releaseLabels" $ | nindent 4 }}
  {{- with $.Values.expose.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ . }}
  selector:
    {{- include "millrace.brokerSelector" $ | nindent 4 }}
  ports:
    - name: client
      port: 7070
    {{- if ($.Values.kafka).enabled }}
    {{- $kafka := include "millrace.kafka" $ | fromJson }}
    {{- if $kafka.outside }}
    - name: kafka
      port: {{ eq . "LoadBalancer" | ternary (int $kafka.port) 9093 }}
      targetPort: kafka
      {{- if eq . "NodePort" }}
      nodePort: {{ int $kafka.port }}
      {{- end }}
    {{- end }}
    {{- end }}
{{- end }}
