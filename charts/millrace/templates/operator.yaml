apiVersion: apps/v1
kind: Deployment
metadata:
  name: millrace-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "millrace.operatorLabels" . | nindent 4 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels:
      {{- include "millrace.operatorSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "millrace.operatorLabels" . | nindent 8 }}
      {{- with .Values.operator.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- with .Values.operator.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      serviceAccountName: millrace-operator
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      # The Service `millrace` would otherwise add MILLRACE_* variables of its own.
      enableServiceLinks: false
      {{- $security := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
      {{- if not (include "millrace.assignedUserIds" .) }}
      {{- $security = merge $security (dict "runAsUser" 65532 "runAsGroup" 65532) }}
      {{- end }}
      securityContext: {{ .Values.operator.securityContext | default dict | mergeOverwrite $security | toJson }}
      {{- if .Values.operator.affinity }}
      affinity: {{ toJson .Values.operator.affinity }}
      {{- else }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "millrace.operatorSelector" . | nindent 20 }}
      {{- end }}
      {{- with .Values.operator.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.operator.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "millrace.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [millrace-operator, '--webhook-listen=0.0.0.0:{{ include "millrace.webhookPort" . }}']
          env:
            - name: MILLRACE_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: MILLRACE_POD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: MILLRACE_POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            {{- if include "millrace.assignedUserIds" . }}
            - name: MILLRACE_ASSIGNED_USER_IDS
              value: "true"
            {{- end }}
            {{- if .Values.operator.actInKubeSystem }}
            - name: MILLRACE_ACT_IN_KUBE_SYSTEM
              value: "true"
            {{- end }}
            {{- with (.Values.expose).hosts }}
            - name: MILLRACE_EXTERNAL_HOSTS
              value: {{ join "," . | quote }}
            {{- end }}
            {{- if (.Values.kafka).enabled }}
            - name: MILLRACE_KAFKA_ADVERTISE
              value: {{ (include "millrace.kafka" . | fromJson).address | quote }}
            {{- end }}
            {{- if (.Values.kafka).createTopics }}
            - name: MILLRACE_KAFKA_CREATE_TOPICS
              value: "true"
            {{- end }}
            {{- with (.Values.tokens).keys }}
            - name: MILLRACE_TOKEN_KEYS
              value: {{ kindIs "string" . | ternary . (toJson .) | quote }}
            {{- end }}
            {{- with .Values.watchNamespaces }}
            - name: MILLRACE_WATCH_NAMESPACES
              value: {{ join "," . | quote }}
            {{- end }}
            - name: MILLRACE_IMAGE
              value: {{ include "millrace.image" . | quote }}
            - name: MILLRACE_IMAGE_PULL_POLICY
              value: {{ .Values.image.pullPolicy | quote }}
            {{- with .Values.image.pullSecrets }}
            - name: MILLRACE_IMAGE_PULL_SECRETS
              value: {{ join "," . | quote }}
            {{- end }}
            - name: MILLRACE_DEFAULT_POOL
              value: {{ .Values.defaultPool | default dict | toJson | quote }}
            - name: MILLRACE_SIDECAR_RESOURCES
              value: {{ .Values.sidecar.resources | default dict | toJson | quote }}
            {{- with .Values.tls.secretName }}
            - name: MILLRACE_TLS_SECRET
              value: {{ . | quote }}
            {{- end }}
            - name: MILLRACE_TLS_LIFETIME
              value: {{ .Values.tls.lifetime | quote }}
            {{- /* With --reuse-values, a release of chart 0.1 has no `upgrade`. */}}
            {{- with (.Values.upgrade).finalizeAfter }}
            - name: MILLRACE_FINALIZE_AFTER
              value: {{ . | quote }}
            {{- end }}
            {{- if (.Values.restore).hold }}
            - name: MILLRACE_RESTORE_HOLD
              value: "true"
            {{- end }}
            - name: MILLRACE_LOG_FORMAT
              value: {{ .Values.logs.format | quote }}
            {{- if .Values.tracing.endpoint }}
            - name: MILLRACE_OTLP_ENDPOINT
              value: {{ .Values.tracing.endpoint | quote }}
            - name: MILLRACE_OTLP_PROTOCOL
              value: {{ .Values.tracing.protocol | quote }}
            {{- end }}
            {{- with int .Values.metrics.sidecarPort }}
            - name: MILLRACE_SIDECAR_METRICS_PORT
              value: {{ . | quote }}
            {{- end }}
          ports:
            - name: http
              containerPort: 8080
            - name: webhook
              containerPort: {{ include "millrace.webhookPort" . }}
          startupProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            {{- .Values.operator.resources | default dict | toYaml | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
{{- if gt (int .Values.operator.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: millrace-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "millrace.operatorLabels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "millrace.operatorSelector" . | nindent 6 }}
{{- end }}
