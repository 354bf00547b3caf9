# The operator, from your copy of the Millrace repository.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: millrace, namespace: argocd}
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/millrace.git
    targetRevision: main
    path: charts/millrace
    helm:
      releaseName: millrace
      values: |
        image:
          repository: registry.example.com/millrace
          tag: "0.1.0"
  destination: {server: "https://kubernetes.default.svc", namespace: millrace-system}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true, ServerSideApply=true]
---
# An application's Topics, Schemas, Subscriptions and ConsumerGroups.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: shop, namespace: argocd}
spec:
  project: default
  source:
    repoURL: https://git.example.com/shop/deploy.git
    targetRevision: main
    path: manifests
  destination: {server: "https://kubernetes.default.svc", namespace: shop}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions:
      - CreateNamespace=true
      - ServerSideApply=true
    # The first sync may come before the definitions.
    retry:
      limit: 10
      backoff: {duration: 5s, factor: 2, maxDuration: 1m}
