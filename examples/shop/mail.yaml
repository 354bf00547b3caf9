# What keeps the shop's events in shape, and its mail to customers who did not pay.
apiVersion: millrace.dev/v1
kind: Schema
metadata: {name: order-placed}
spec:
  topicRef: {name: orders}
  type: order.placed
  versions:
    - name: v1
      jsonSchema:
        type: object
        required: [customer, order, step]
        properties:
          customer: {type: string}
          order: {type: string}
          step: {type: integer, minimum: 0}
---
apiVersion: millrace.dev/v1
kind: Topic
metadata: {name: reminders}
spec:
  type: Queue
  deduplicationWindow: 10m
---
apiVersion: millrace.dev/v1
kind: Subscription
metadata: {name: mail}
spec:
  topicRef: {name: reminders}
  delivery: Competing
---
# The mail provider takes up to 100 mails in one call.
apiVersion: millrace.dev/v1
kind: ConsumerGroup
metadata: {name: mail}
spec:
  subscriptionRef: {name: mail}
  handler:
    port: 8080
    path: /mail
    batch: {maxMessages: 100, maxWait: 200ms}
