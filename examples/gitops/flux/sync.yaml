# Your copy of the Millrace repository.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: millrace, namespace: flux-system}
spec:
  interval: 5m
  url: https://git.example.com/platform/millrace.git
  ref: {branch: main}
---
# It holds the HelmRelease, since a Kustomization can depend only on another Kustomization.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: millrace, namespace: flux-system}
spec:
  interval: 10m
  sourceRef: {kind: GitRepository, name: millrace}
  path: ./examples/gitops/flux/operator
  prune: true
  wait: true
  timeout: 5m
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: shop, namespace: flux-system}
spec:
  interval: 1m
  url: https://git.example.com/shop/deploy.git
  ref: {branch: main}
---
# An application's Topics, Schemas, Subscriptions and ConsumerGroups.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: shop, namespace: flux-system}
spec:
  dependsOn: [{name: millrace}]
  interval: 10m
  retryInterval: 30s
  sourceRef: {kind: GitRepository, name: shop}
  path: ./manifests
  # It must exist, or be among the manifests.
  targetNamespace: shop
  prune: true
  wait: true
  # The first Topic starts the brokers.
  timeout: 5m
