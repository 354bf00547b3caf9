# Where the outbox's rows go, and how they reach handler.py.
apiVersion: millrace.dev/v1
kind: Topic
metadata: {name: order-events}
spec:
  partitions: 3
  deduplicationWindow: 1h
---
apiVersion: millrace.dev/v1
kind: Subscription
metadata: {name: fulfilment}
spec:
  topicRef: {name: order-events}
  delivery: Keyed
  ackDeadline: 10s
  retry: {onExhausted: KeepRetrying}
---
apiVersion: millrace.dev/v1
kind: ConsumerGroup
metadata: {name: fulfilment}
spec:
  subscriptionRef: {name: fulfilment}
  handler: {port: 8080}
---
# Connect's own state.
apiVersion: millrace.dev/v1
kind: Topic
metadata: {name: connect-configs}
spec: {compaction: true, partitioner: Client}
---
apiVersion: millrace.dev/v1
kind: Topic
metadata: {name: connect-offsets}
spec: {compaction: true, partitioner: Client}
---
apiVersion: millrace.dev/v1
kind: Topic
metadata: {name: connect-status}
spec: {compaction: true, partitioner: Client}
