apiVersion: v1
kind: Service
metadata:
  name: millrace-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "millrace.operatorLabels" . | nindent 4 }}
spec:
  selector:
    {{- include "millrace.operatorSelector" . | nindent 4 }}
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
---
# The operator fills in the caBundle, so the chart renders the same every time.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: millrace-sidecar
  labels:
    {{- include "millrace.operatorLabels" . | nindent 4 }}
  annotations:
    # AKS would otherwise add to the namespaceSelector, and a GitOps tool would take that away again.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: sidecar.millrace.dev
    admissionReviewVersions: [v1]
    # It copies the ConfigMap millrace-ca into the pod's namespace.
    sideEffects: NoneOnDryRun
    # A labelled pod has its sidecar or is refused. The API server asks about no other pod.
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    objectSelector:
      matchLabels:
        millrace.dev/inject: "true"
    {{- if .Values.watchNamespaces }}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values: {{ include "millrace.namespaces" . }}
    {{- else if not (or .Values.operator.actInKubeSystem (eq .Release.Namespace "kube-system")) }}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: [kube-system]
    {{- end }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
        scope: Namespaced
    clientConfig:
      service:
        name: millrace-operator
        namespace: {{ .Release.Namespace | quote }}
        path: /inject
        port: 443
