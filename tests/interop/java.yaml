# What JavaClient.java needs declared. It creates its other topics itself.
apiVersion: millrace.dev/v1
kind: Topic
metadata: {name: orders}
spec: {partitions: 3}
---
apiVersion: millrace.dev/v1
kind: Subscription
metadata: {name: analytics}
spec: {topicRef: {name: orders}, delivery: Partitioned}
---
apiVersion: millrace.dev/v1
kind: Topic
metadata: {name: events}
spec: {}
---
apiVersion: millrace.dev/v1
kind: Topic
metadata: {name: shipments}
spec: {type: Queue, partitions: 3}
---
apiVersion: millrace.dev/v1
kind: Subscription
metadata: {name: shipping}
spec: {topicRef: {name: shipments}, delivery: Keyed}
---
apiVersion: millrace.dev/v1
kind: Topic
metadata: {name: charges}
spec: {type: Queue}
---
apiVersion: millrace.dev/v1
kind: Subscription
metadata: {name: payments}
spec:
  topicRef: {name: charges}
  delivery: Competing
  retry: {backoff: 100ms}
---
apiVersion: millrace.dev/v1
kind: Topic
metadata: {name: videos}
spec: {type: Queue}
---
apiVersion: millrace.dev/v1
kind: Subscription
metadata: {name: encoding}
spec: {topicRef: {name: videos}, delivery: Competing, ackDeadline: 3s}
