apiVersion: v2
name: millrace
description: A message broker that is declared in Kubernetes resources, and its operator
type: application
version: 0.2.0
appVersion: "0.2.0"
# Native sidecars are on by default from 1.29. The -0 admits versions such as 1.29.4-eks-036c24b.
kubeVersion: ">=1.29.0-0"
keywords: [messaging, queue, stream, cloudevents, operator]
