openapi: 3.1.0
info:
  title: Millrace
  version: v1
  license: {name: Apache License 2.0, identifier: Apache-2.0}
  description: |
    The HTTP API of a broker and of a sidecar.

    - Routes under `/v1` act in the namespace of the sidecar or the token, or else in `default`. For
      another, replace `/v1` with `/v1/namespaces/NAMESPACE`.
    - A request body has at most 32 MiB, and may be encoded with `gzip` or `deflate`.
    - Except in a publish, a body is read as JSON whatever its `Content-Type`. An empty body is `{}`,
      and an optional member that is `null` counts as absent.
    - A route that has query parameters refuses unknown ones.
    - An unknown path gets 404, and a wrong method 405 with `Allow`, each with a `Problem`.
servers:
  - url: http://127.0.0.1:7070
security:
  - {}
  - token: []

paths:
  /v1/topics/{name}:
    parameters: [{$ref: "#/components/parameters/Topic"}]
    get:
      operationId: describeTopic
      summary: Get a topic's size, partitions and tiers
      responses:
        "200":
          description: The status.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/TopicStatus"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/topics/{name}/messages:
    parameters: [{$ref: "#/components/parameters/Topic"}]
    get:
      operationId: read
      summary: Read without a subscription
      parameters:
        - name: from
          in: query
          description: "`earliest`, `latest`, an RFC 3339 time, or a cursor."
          schema: {type: string, default: earliest}
        - name: fromVersion
          in: query
          description: Only with `key`, in entity streams. The first version to return.
          schema: {$ref: "#/components/schemas/Uint64"}
        - name: wait
          in: query
          description: How long to wait for a first message; shortened to 5 minutes.
          schema: {$ref: "#/components/schemas/Duration"}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Tenant"}
        - {$ref: "#/components/parameters/Key"}
        - {$ref: "#/components/parameters/Data"}
      responses:
        "200":
          description: A page, which can be short or empty before the end.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Page"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "410": {$ref: "#/components/responses/Gone"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}
    post:
      operationId: publish
      summary: Publish one message or a batch
      description: |
        With a CloudEvents content type, `ce-` headers are ignored, and one invalid event refuses the whole
        batch. `application/octet-stream` stands for any other content type, `application/json` included: the
        body is then the data, and each `ce-NAME` header is an attribute, percent-encoded. A missing `id` is
        random, `source` is `millrace` and `type` is `message`.
      parameters:
        - name: expectedVersion
          in: query
          description: Only in entity streams. The events have one key, which must be at this version; 0 if it is new.
          schema: {$ref: "#/components/schemas/Uint64"}
        - name: delay
          in: query
          description: Deliver the events no sooner than this long from now; at most 366 days. It sets their `millracedeliverat`.
          schema: {$ref: "#/components/schemas/Duration"}
        - name: deliverAt
          in: query
          description: The same, as an RFC 3339 time. One in the past means now. Not together with `delay`.
          schema: {type: string}
        - name: ttl
          in: query
          description: Hand the events out only within this long of when they are due. It sets their `millraceexpiresat`.
          schema: {$ref: "#/components/schemas/Duration"}
        - {$ref: "#/components/parameters/CeSpecversion"}
        - {$ref: "#/components/parameters/CeId"}
        - {$ref: "#/components/parameters/CeSource"}
        - {$ref: "#/components/parameters/CeType"}
        - {$ref: "#/components/parameters/CePartitionkey"}
        - {$ref: "#/components/parameters/CeTenant"}
        - {$ref: "#/components/parameters/CePriority"}
        - {$ref: "#/components/parameters/Traceparent"}
        - {$ref: "#/components/parameters/Tracestate"}
      requestBody:
        content:
          application/cloudevents+json:
            schema: {$ref: "#/components/schemas/NewEvent"}
            example: {specversion: "1.0", id: a, source: checkout, type: order.placed, partitionkey: order-1, data: {total: 42}}
          application/cloudevents-batch+json:
            # openapi-python-client cannot choose between an array and other bodies: every publish would raise.
            # With the items under `allOf` it leaves this body out, and other tools read the same schema.
            schema:
              type: array
              maxItems: 10000
              allOf: [{type: array, items: {$ref: "#/components/schemas/NewEvent"}}]
            example:
              - {specversion: "1.0", id: b, source: checkout, type: order.placed, partitionkey: order-2, data: {total: 7}}
              - {specversion: "1.0", id: c, source: checkout, type: order.cancelled, partitionkey: order-2}
          # Generators prefer `application/json` where it is listed, and would send an event as its own data.
          application/octet-stream:
            schema: {type: string, format: binary}
            example: two kettles
      responses:
        "201":
          description: On the disks of a majority. A batch gets an array, in its own order.
          content:
            application/json:
              schema:
                oneOf:
                  - {$ref: "#/components/schemas/Published"}
                  - {type: array, items: {$ref: "#/components/schemas/PublishedInBatch"}}
        "207":
          description: Only some keys of a batch were confirmed. The events of one key are stored all or none.
          content:
            application/json:
              schema:
                type: array
                items:
                  oneOf:
                    - {$ref: "#/components/schemas/Published"}
                    - {$ref: "#/components/schemas/NotPublished"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Unsupported"}
        "422": {$ref: "#/components/responses/SchemaViolation"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/topics/{name}/delayed:
    parameters: [{$ref: "#/components/parameters/Topic"}]
    get:
      operationId: listDelayed
      summary: List the messages that wait for their time
      parameters:
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
        - {$ref: "#/components/parameters/Tenant"}
        - {$ref: "#/components/parameters/Key"}
        - {$ref: "#/components/parameters/Data"}
      responses:
        "200":
          description: A page, by partition, then by tenant, and then by due time.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/DelayedPage"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/topics/{name}/delayed/cancel:
    parameters: [{$ref: "#/components/parameters/Topic"}]
    post:
      operationId: cancelDelayed
      summary: Cancel delayed messages
      description: A message that is counted is never delivered. One that is not counted was no longer waiting.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Cancel"}
            example: {tenant: acme, key: order-1}
      responses:
        "200": {$ref: "#/components/responses/Count"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Unsupported"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/topics/{name}/schemas:
    parameters: [{$ref: "#/components/parameters/Topic"}]
    get:
      operationId: listSchemas
      summary: List the schemas that are in force for a topic's events
      responses:
        "200":
          description: All of them, by name.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Schemas"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/topics/{name}/forget:
    parameters: [{$ref: "#/components/parameters/Topic"}]
    post:
      operationId: forget
      summary: Erase a subject's data
      description: A topic without `erasure` answers 400.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Forget"}
            example: {tenant: acme, subject: customer-17}
      responses:
        "200":
          description: It is erased.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Forgotten"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Unsupported"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/subscriptions/{name}:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    get:
      operationId: describeSubscription
      summary: Get a subscription's backlog
      responses:
        "200":
          description: The status.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/SubscriptionStatus"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/subscriptions/{name}/receive:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    post:
      operationId: receive
      summary: Lease messages
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Receive"}
            example: {max: 10, wait: 100ms}
      responses:
        "200":
          description: The messages, if any. Settle or extend each within `ackDeadline`.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Received"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Unsupported"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/subscriptions/{name}/ack:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    post:
      operationId: ack
      summary: Mark messages as done
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Receipts"}
            example: {receipts: []}
      responses:
        "200": {$ref: "#/components/responses/Settled"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Unsupported"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/subscriptions/{name}/nack:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    post:
      operationId: nack
      summary: Count a failed attempt
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Nack"}
            example: {receipts: [], delay: 5s, reason: the carrier is down}
      responses:
        "200": {$ref: "#/components/responses/Settled"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Unsupported"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/subscriptions/{name}/release:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    post:
      operationId: release
      summary: Give messages back without using an attempt
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Release"}
            example: {receipts: [], delay: 5s}
      responses:
        "200": {$ref: "#/components/responses/Settled"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Unsupported"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/subscriptions/{name}/reject:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    post:
      operationId: reject
      summary: Make messages dead letters
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Reject"}
            example: {receipts: [], reason: no such address}
      responses:
        "200": {$ref: "#/components/responses/Settled"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Unsupported"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/subscriptions/{name}/extend:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    post:
      operationId: extend
      summary: Renew leases for `ackDeadline` from now
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Receipts"}
            example: {receipts: []}
      responses:
        "200": {$ref: "#/components/responses/Settled"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Unsupported"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/subscriptions/{name}/seek:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    post:
      operationId: seek
      summary: Move a subscription's position
      description: >-
        After a 504 because messages are still out, the seek happens when their leases have ended.
        A Queue refuses a time that is more than a minute ahead.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Seek"}
            example: {to: earliest}
      responses:
        "200":
          description: The position has moved.
          content:
            application/json:
              schema: {type: object, additionalProperties: false}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Unsupported"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/subscriptions/{name}/dead-letters:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    get:
      operationId: listDeadLetters
      summary: List dead letters
      parameters:
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
        - {$ref: "#/components/parameters/Tenant"}
        - {$ref: "#/components/parameters/Key"}
        - {$ref: "#/components/parameters/Data"}
      responses:
        "200": {$ref: "#/components/responses/Failures"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/subscriptions/{name}/dead-letters/redrive:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    post:
      operationId: redrive
      summary: Deliver dead letters again
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Selection"}
            example: {all: true}
      responses:
        "200": {$ref: "#/components/responses/Count"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Unsupported"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/subscriptions/{name}/dead-letters/purge:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    post:
      operationId: purge
      summary: Delete dead letters
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Selection"}
            example: {ids: [d0-17]}
      responses:
        "200": {$ref: "#/components/responses/Count"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Unsupported"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/subscriptions/{name}/failing:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    get:
      operationId: listFailing
      summary: List the messages that have failed and will be tried again
      parameters:
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Cursor"}
        - {$ref: "#/components/parameters/Tenant"}
        - {$ref: "#/components/parameters/Key"}
        - {$ref: "#/components/parameters/Data"}
      responses:
        "200": {$ref: "#/components/responses/Failures"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/subscriptions/{name}/failing/dead-letter:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    post:
      operationId: deadLetter
      summary: Give up on failing messages
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Selection"}
            example: {ids: [f0-4031]}
      responses:
        "200": {$ref: "#/components/responses/Count"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Unsupported"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /healthz:
    get:
      operationId: health
      summary: Check that the process serves
      security: []
      responses:
        "200": {$ref: "#/components/responses/Ok"}
        "403": {$ref: "#/components/responses/Forbidden"}

  /readyz:
    get:
      operationId: ready
      summary: Check that a broker is ready, or that a sidecar has first reached one
      security: []
      responses:
        "200": {$ref: "#/components/responses/Ok"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /metrics:
    get:
      operationId: metrics
      summary: Get the metrics
      security: []
      responses:
        "200":
          description: OpenMetrics 1.0.0 text.
          content:
            application/openmetrics-text:
              schema: {type: string}
        "403": {$ref: "#/components/responses/Forbidden"}

webhooks:
  message:
    post:
      operationId: handleMessage
      # Untagged, it would replace the routes in the code of OpenAPI Generator, which also resolves no
      # `$ref` in a webhook's headers.
      tags: [handler]
      summary: A message for a ConsumerGroup's handler
      description: |
        Sent to `handler.port` and `handler.path` on loopback, at least once, and always with `Content-Length`.
        In binary mode the body is the data, `Content-Type` is its `datacontenttype` if it has one, and every
        other attribute is a `ce-NAME` header, percent-encoded. With `handler.format: Structured`, or if the
        data is itself a CloudEvent, the body is the event and there are no `ce-` headers.
      security: []
      parameters:
        - {name: Millrace-Subscription, in: header, required: true, schema: {type: string}, example: shipping}
        - {name: Millrace-Partition, in: header, required: true, schema: {type: integer, minimum: 0}, example: 0}
        - {name: Millrace-Offset, in: header, required: true, schema: {type: integer, minimum: 0}, example: 17}
        - {name: Millrace-Attempt, in: header, required: true, schema: {type: integer, minimum: 1}, example: 1}
        - {name: Millrace-Version, in: header, schema: {type: integer, minimum: 1}, description: Only in entity streams.}
        - {$ref: "#/components/parameters/CeSpecversion"}
        - {$ref: "#/components/parameters/CeId"}
        - {$ref: "#/components/parameters/CeSource"}
        - {$ref: "#/components/parameters/CeType"}
        - {$ref: "#/components/parameters/CePartitionkey"}
        - {$ref: "#/components/parameters/CeTenant"}
        - {$ref: "#/components/parameters/CePriority"}
        - {$ref: "#/components/parameters/Traceparent"}
        - {$ref: "#/components/parameters/Tracestate"}
      requestBody:
        content:
          application/cloudevents+json:
            schema: {$ref: "#/components/schemas/Event"}
            example:
              {specversion: "1.0", id: a, source: checkout, type: order.placed, datacontenttype: application/json, data: {total: 42}}
          "*/*":
            example: two kettles
      responses:
        2XX: {description: An ack once the body has ended.}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
        default:
          description: |
            A reject if the status is in `handler.rejectOn`, or else a failed attempt, as is a broken connection
            or no complete answer within `handler.timeout`. The start of the body becomes the reason.
            A 413 with `Retry-After` counts like a 429, unless it is in `handler.rejectOn`.
  batch:
    post:
      operationId: handleBatch
      tags: [handler]
      summary: Several messages for a handler that has a `batch`
      description: |
        Each event also has the attributes `millraceattempt`, `millracepartition` and `millraceoffset`, and in
        entity streams `millraceversion`. The body has at most 4 MiB, unless one message is larger.
      security: []
      parameters:
        - {name: Millrace-Subscription, in: header, required: true, schema: {type: string}, example: reporting}
      requestBody:
        content:
          application/cloudevents-batch+json:
            schema: {type: array, minItems: 1, items: {$ref: "#/components/schemas/Event"}}
      responses:
        "207":
          description: The messages that it names have failed, and the others are acked.
          content:
            application/json:
              schema:
                type: object
                required: [failed]
                properties:
                  failed:
                    type: array
                    items:
                      type: object
                      required: [index]
                      properties:
                        index: {type: integer, minimum: 0}
                        reason: {type: string}
                        reject: {type: boolean, description: Make it a dead letter at once.}
        2XX: {description: An ack of all.}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
        default:
          description: The batch is tried again in halves. Only a message that fails alone spends an attempt.

components:
  securitySchemes:
    token:
      type: http
      scheme: bearer
      bearerFormat: JWT
      description: For a broker that asks for tokens, as on Kubernetes. A sidecar uses its own.

  parameters:
    Topic: {name: name, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}, example: orders}
    Subscription: {name: name, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}, example: shipping}
    Limit:
      name: limit
      in: query
      description: The most messages to return. An answer also ends at about 2 MiB.
      schema: {type: integer, minimum: 1, maximum: 10000, default: 100}
    Cursor: {name: cursor, in: query, description: That of the page before., schema: {type: string}}
    Tenant: {name: tenant, in: query, description: Only this tenant's messages., schema: {type: string}}
    Key: {name: key, in: query, description: Only this key's messages., schema: {type: string}}
    Data: {name: data, in: query, schema: {$ref: "#/components/schemas/DataForm"}}
    CeSpecversion: {name: ce-specversion, in: header, schema: {type: string, pattern: '^1\.0$'}, example: "1.0"}
    CeId: {name: ce-id, in: header, schema: {type: string, minLength: 1}}
    CeSource: {name: ce-source, in: header, schema: {type: string, minLength: 1}}
    CeType: {name: ce-type, in: header, schema: {type: string, minLength: 1}}
    CePartitionkey: {name: ce-partitionkey, in: header, schema: {type: string}}
    CeTenant: {name: ce-tenant, in: header, schema: {type: string}}
    CePriority: {name: ce-priority, in: header, schema: {type: string, pattern: "^[0-9]$"}}
    Traceparent:
      name: traceparent
      in: header
      description: The W3C trace context. A published event that has none takes this one.
      schema: {type: string}
    Tracestate: {name: tracestate, in: header, schema: {type: string}}

  headers:
    RetryAfter: {description: Seconds., required: true, schema: {type: integer, minimum: 0}}

  responses:
    Ok:
      description: It is so.
      content:
        text/plain:
          schema: {type: string, const: "ok\n"}
    Settled:
      description: Done, except for the stale receipts.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Settled"}
    Failures:
      description: A page, by partition and oldest first.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Failures"}
    Count:
      description: Done.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Count"}
    Later:
      description: With `Retry-After`, the message returns later and no attempt is used. Without it, like any other failure.
      headers:
        Retry-After:
          description: Seconds or an HTTP date; held between `retry.backoff` and `retry.maxBackoff`.
          schema: {type: string}
    Invalid:
      description: The request is wrong.
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    Unauthenticated:
      description: The token is missing or bad.
      headers:
        WWW-Authenticate: {required: true, schema: {type: string}}
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    Forbidden:
      description: The caller lacks access, or its `Origin`, `Sec-Fetch-Site` or `Host` is that of a web page.
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    NotFound:
      description: No such topic, subscription or group.
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    Conflict:
      description: The request contradicts what is stored. A wrong `expectedVersion` adds `currentVersion`.
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    Gone:
      description: Retention has removed messages that the cursor had not reached.
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    TooLarge:
      description: Over a limit of size or count.
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    SchemaViolation:
      description: The topic's schemas do not allow an event. `errors` names the places in its data.
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    Unsupported:
      description: An unknown encoding or event format.
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    Busy:
      description: Overloaded, or over a quota. Nothing was done.
      headers:
        Retry-After: {$ref: "#/components/headers/RetryAfter"}
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    Internal:
      description: A fault in Millrace.
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    Unavailable:
      description: Not ready, or a disk or a Queue is full. Nothing was done.
      headers:
        Retry-After: {$ref: "#/components/headers/RetryAfter"}
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    UnknownOutcome:
      description: The outcome is unknown. Without deduplication, repeating a publish may store it twice.
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}

  schemas:
    Uint32: {type: integer, minimum: 0, maximum: 4294967295}
    Uint64: {type: integer, minimum: 0, maximum: 18446744073709551615}
    Attempt: {type: integer, minimum: 1}
    Version: {type: integer, minimum: 1, description: Only in entity streams. The message's place in its key.}
    Name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$'}
    Duration:
      description: Such as `500ms`, `1.5h` or `1h30m`. Only 0 needs no unit, and may also be sent as a number.
      type: string
      maxLength: 32
      pattern: '^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+)$'
    DataForm:
      description: |
        When an event has its data in `data`, rather than in `data_base64`. With `exact`, the default, the data must
        be declared as JSON, be valid, and have no whitespace around it. With `json`, it must be valid JSON and not be
        declared as anything else; whitespace around it and a byte order mark are left out.
      type: string
      enum: [exact, json]
    Reason: {type: string, description: Cut to 512 bytes. A topic with erasure does not store it.}
    ReceiptList: {type: array, maxItems: 10000, items: {type: string}, description: From this subscription's `receive`.}
    FailureId: {type: string, pattern: "^[df][0-9]+-[0-9]+$", description: "`d` for a dead letter, `f` for a failing message."}

    Problem:
      type: object
      additionalProperties: false
      required: [type, title, status, detail]
      properties:
        type: {type: string, const: "about:blank"}
        title: {type: string, description: The status's reason phrase.}
        status: {type: integer, minimum: 400, maximum: 599}
        detail: {type: string}
        currentVersion: {$ref: "#/components/schemas/Uint64"}
        errors: {type: array, maxItems: 10, items: {$ref: "#/components/schemas/Violation"}, description: Only with status 422.}
    Violation:
      type: object
      additionalProperties: false
      required: [pointer, detail]
      properties:
        pointer: {type: string, description: A JSON Pointer into the event's data. Empty for the whole of it.}
        detail: {type: string}

    Event:
      description: A CloudEvent 1.0. Further members are extension attributes, each a string, a number or a boolean.
      type: object
      required: [specversion, id, source, type]
      not: {required: [data, data_base64]}
      propertyNames: {pattern: "^([a-z0-9]+|data_base64)$"}
      # TypeScript would hold `data` to any narrower type too.
      additionalProperties: true
      properties:
        specversion: {type: string, const: "1.0"}
        id: {type: string, minLength: 1}
        source: {type: string, minLength: 1}
        type: {type: string, minLength: 1}
        datacontenttype: {type: string}
        dataschema: {type: string}
        subject: {type: string}
        # As a `date-time`, generated clients would parse it, and fail on a leap second or the year 0.
        time: {type: string, description: "An RFC 3339 time, as it was published."}
        partitionkey: {$ref: "#/components/schemas/Attribute", description: "The ordering key, unless the topic names another."}
        tenant: {$ref: "#/components/schemas/Attribute", description: "The tenant, unless the topic names another."}
        priority: {type: [integer, string], minimum: 0, maximum: 9, pattern: "^[0-9]$"}
        millracedeliverat: {type: string, description: The RFC 3339 time until which it was delayed.}
        millraceexpiresat: {type: string, description: The RFC 3339 time after which it is not handed out.}
        millraceerased: {type: boolean, const: true, description: Set by the broker if the data is erased.}
        data: {description: "In answers, JSON data as far as `DataForm` allows. Other data is in `data_base64`."}
        data_base64: {type: string, contentEncoding: base64}
    Attribute: {type: [string, number, boolean]}
    NewEvent:
      description: |
        The attributes have at most 16 KiB, a key and a tenant 512 bytes each, and the data the topic's
        `maxMessageBytes`. An attribute that is `null` counts as absent. `data` is JSON unless
        `datacontenttype` says otherwise, and must then be a string; binary data goes in `data_base64` instead.

        Further members are extension attributes, each a string, a number or a boolean. Names are taken in lower
        case. No two may then be the same, and only the two that are listed may start with `millrace`.
      type: object
      required: [specversion, id, source, type]
      propertyNames: {pattern: "^([A-Za-z0-9]+|data_base64)$", not: {pattern: ^millrace, not: {enum: [millracedeliverat, millraceexpiresat]}}}
      additionalProperties: true
      properties:
        specversion: {type: string, const: "1.0"}
        id: {type: string, minLength: 1}
        source: {type: string, minLength: 1}
        type: {type: string, minLength: 1}
        datacontenttype: {type: string}
        dataschema: {type: string}
        subject: {type: string}
        time: {type: string, description: Any RFC 3339 time.}
        partitionkey: {type: string, description: "The ordering key, unless the topic names another. A number or a boolean is taken too."}
        tenant: {type: string, description: "The tenant, unless the topic names another. A number or a boolean is taken too."}
        priority: {type: integer, minimum: 0, maximum: 9, description: Its digit as a string is taken too.}
        millracedeliverat: {type: string, description: "An RFC 3339 time, up to 366 days ahead, before which it is not delivered."}
        millraceexpiresat: {type: string, description: An RFC 3339 time after which it is not handed out.}
        data: {}
        data_base64: {type: string, contentEncoding: base64}
    Published:
      type: object
      additionalProperties: false
      description: It has either `offset` or `deliverAt`.
      required: [id, partition, duplicate]
      properties:
        id: {type: string}
        partition: {$ref: "#/components/schemas/Uint32"}
        offset: {$ref: "#/components/schemas/Uint64"}
        duplicate: {type: boolean, description: "It was stored before, within `deduplicationWindow`, at this place."}
        deliverAt: {type: string, description: "Only if it is delayed: the RFC 3339 time at which it gets its offset."}
        version: {$ref: "#/components/schemas/Version"}
    # OpenAPI Generator's TypeScript does not compile if a `oneOf` has one schema both alone and in an array.
    PublishedInBatch:
      type: object
      allOf: [{$ref: "#/components/schemas/Published"}]
    NotPublished:
      type: object
      additionalProperties: false
      required: [id, error]
      properties:
        id: {type: string}
        error: {$ref: "#/components/schemas/Problem"}
    Page:
      type: object
      additionalProperties: false
      required: [messages, cursor, caughtUp]
      properties:
        messages: {type: array, items: {$ref: "#/components/schemas/Stored"}}
        cursor: {type: string, description: Pass it as `from` to go on.}
        caughtUp: {type: boolean}
    Stored:
      type: object
      additionalProperties: false
      required: [partition, offset, event]
      properties:
        partition: {$ref: "#/components/schemas/Uint32"}
        offset: {$ref: "#/components/schemas/Uint64"}
        version: {$ref: "#/components/schemas/Version"}
        event: {$ref: "#/components/schemas/Event"}
    DelayedPage:
      type: object
      additionalProperties: false
      required: [messages, cursor]
      properties:
        messages: {type: array, items: {$ref: "#/components/schemas/Delayed"}}
        cursor: {type: [string, "null"], description: Null after the last page.}
    Delayed:
      type: object
      additionalProperties: false
      required: [deliverAt, event]
      properties:
        deliverAt: {type: string, description: An RFC 3339 time.}
        event: {$ref: "#/components/schemas/Event"}
    Cancel:
      description: Give one of `ids`, `key` and `all`.
      type: object
      additionalProperties: false
      properties:
        ids: {type: array, maxItems: 10000, items: {type: string}, description: The events' own.}
        key: {type: string, minLength: 1}
        all: {type: boolean}
        tenant: {type: string, description: "Without it, the messages of any tenant. Empty for the unnamed tenant."}
    Schemas:
      type: object
      additionalProperties: false
      required: [schemas]
      properties:
        schemas: {type: array, items: {$ref: "#/components/schemas/Schema"}}
    Schema:
      type: object
      additionalProperties: false
      required: [name, type, versions, compatibility, enforcement]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        type: {type: string, description: The type of the events that it is for.}
        versions: {type: array, items: {$ref: "#/components/schemas/SchemaVersion"}, description: Oldest first.}
        compatibility: {type: string, description: "`Backward`, `Full` or `None`."}
        enforcement: {type: string, description: "`Refuse` or `Report`."}
    SchemaVersion:
      type: object
      additionalProperties: false
      required: [name, jsonSchema, retired]
      properties:
        name: {type: string}
        jsonSchema: {description: A JSON Schema.}
        retired: {type: boolean, description: Publishers may no longer use it.}
    Forget:
      type: object
      additionalProperties: false
      required: [subject]
      properties:
        tenant: {type: string, maxLength: 512, description: "At most 512 bytes. Without it, the unnamed tenant."}
        subject: {type: string, minLength: 1, maxLength: 512, description: At most 512 bytes.}
    Forgotten:
      type: object
      additionalProperties: false
      required: [hadKey]
      properties:
        hadKey: {type: boolean, description: False if there was nothing to erase.}
    TopicStatus:
      type: object
      additionalProperties: false
      required: [messages, bytes, partitions, tiers]
      properties:
        messages: {$ref: "#/components/schemas/Uint64"}
        bytes: {$ref: "#/components/schemas/Uint64"}
        partitions: {type: array, items: {$ref: "#/components/schemas/PartitionStatus"}}
        tiers: {type: array, items: {$ref: "#/components/schemas/TierStatus"}}
        change: {type: string, description: What a change of tiers or partitions waits for.}
        unmatched: {$ref: "#/components/schemas/Uint64", description: Kept by a Queue although no subscription matches them.}
        unmatchedDropped: {$ref: "#/components/schemas/Uint64", description: Such messages that it has given up.}
        delayed: {$ref: "#/components/schemas/Uint64", description: Those that wait for their time. They are not among `messages`.}
        full: {type: string, description: "If the last publish to one of its partitions, within a minute, found no room: the cause and the cure."}
        delayedBytes: {$ref: "#/components/schemas/Uint64"}
        heldBy: {type: array, items: {$ref: "#/components/schemas/Holder"}}
    Holder:
      type: object
      description: A subscription that holds messages in a Queue, and delivers none.
      additionalProperties: false
      required: [subscription, state, messages]
      properties:
        subscription: {type: string, description: As namespace/name.}
        state: {type: string, description: "`deleted`, `paused` or `not granted`."}
        messages: {$ref: "#/components/schemas/Uint64"}
    PartitionStatus:
      type: object
      additionalProperties: false
      required: [id, sealed, leader, replicas]
      properties:
        id: {$ref: "#/components/schemas/Uint32"}
        sealed: {type: boolean, description: "It takes no more messages, and goes once it is empty."}
        leader: {type: string, description: A broker's client address.}
        replicas: {type: array, items: {type: string}, description: The voters that have caught up.}
        tier: {type: string}
        tenant: {type: string}
    TierStatus:
      type: object
      additionalProperties: false
      required: [name, tenants, weight, partitions]
      properties:
        name: {type: string}
        tenants: {$ref: "#/components/schemas/Uint32"}
        weight: {$ref: "#/components/schemas/Uint32"}
        partitions: {$ref: "#/components/schemas/Uint32"}
        pool: {type: string}

    SubscriptionStatus:
      type: object
      additionalProperties: false
      required: [backlog, inFlight, deadLetters, removed, oldestAgeSeconds, tenants]
      properties:
        backlog: {$ref: "#/components/schemas/Uint64", description: "Matching and unsettled, those in flight included."}
        inFlight: {$ref: "#/components/schemas/Uint64"}
        deadLetters: {$ref: "#/components/schemas/Uint64"}
        removed: {$ref: "#/components/schemas/Uint64", description: Removed before they were settled.}
        oldestAgeSeconds: {type: number, minimum: 0}
        tenants: {type: array, maxItems: 10, items: {$ref: "#/components/schemas/TenantBacklog"}, description: Largest first.}
        removedBy: {$ref: "#/components/schemas/RemovedBy"}
        withheld: {$ref: "#/components/schemas/Uint64", description: What reverting an edit of the filter brings back from a Queue.}
        startsAt: {type: string, format: date-time, description: A `start` or a seek that still lies in the future.}
    RemovedBy:
      type: object
      description: Adds up to `removed`.
      additionalProperties: false
      required: [retention, compaction, erasure, expiry, seek, filter, skip]
      properties:
        retention: {$ref: "#/components/schemas/Uint64"}
        compaction: {$ref: "#/components/schemas/Uint64"}
        erasure: {$ref: "#/components/schemas/Uint64"}
        expiry: {$ref: "#/components/schemas/Uint64"}
        seek: {$ref: "#/components/schemas/Uint64"}
        filter: {$ref: "#/components/schemas/Uint64"}
        skip: {$ref: "#/components/schemas/Uint64"}
    TenantBacklog:
      type: object
      additionalProperties: false
      required: [tenant, backlog]
      properties:
        tenant: {type: string, description: Empty for the unnamed tenant.}
        backlog: {$ref: "#/components/schemas/Uint64"}
    Receive:
      type: object
      additionalProperties: false
      properties:
        max: {type: integer, minimum: 1, maximum: 10000, description: The most messages to lease. 1 if it is absent.}
        wait: {$ref: "#/components/schemas/Duration", description: For a first message; shortened to 5 minutes.}
        member: {type: string, description: A name that the worker keeps. Required for `Exclusive` and `Partitioned` delivery.}
        group: {type: string, description: "A group of the subscription, whose tier decides which tenants are served."}
        data: {$ref: "#/components/schemas/DataForm"}
    Received:
      type: object
      additionalProperties: false
      required: [messages]
      properties:
        messages: {type: array, items: {$ref: "#/components/schemas/Leased"}}
    Leased:
      type: object
      additionalProperties: false
      required: [receipt, attempt, partition, offset, event]
      properties:
        receipt: {type: string}
        attempt: {$ref: "#/components/schemas/Attempt"}
        partition: {$ref: "#/components/schemas/Uint32"}
        offset: {$ref: "#/components/schemas/Uint64"}
        version: {$ref: "#/components/schemas/Version"}
        event: {$ref: "#/components/schemas/Event"}
    Receipts:
      type: object
      additionalProperties: false
      required: [receipts]
      properties:
        receipts: {$ref: "#/components/schemas/ReceiptList"}
    Nack:
      type: object
      additionalProperties: false
      required: [receipts]
      properties:
        receipts: {$ref: "#/components/schemas/ReceiptList"}
        delay: {$ref: "#/components/schemas/Duration", description: In place of the backoff.}
        reason: {$ref: "#/components/schemas/Reason"}
    Release:
      type: object
      additionalProperties: false
      required: [receipts]
      properties:
        receipts: {$ref: "#/components/schemas/ReceiptList"}
        delay: {$ref: "#/components/schemas/Duration"}
    Reject:
      type: object
      additionalProperties: false
      required: [receipts]
      properties:
        receipts: {$ref: "#/components/schemas/ReceiptList"}
        reason: {$ref: "#/components/schemas/Reason"}
    Settled:
      type: object
      additionalProperties: false
      required: [stale]
      properties:
        stale: {type: array, items: {type: string}, description: The receipts whose lease was lost.}
    Seek:
      oneOf:
        - type: object
          additionalProperties: false
          required: [to]
          properties:
            to: {type: string, description: "`earliest`, `latest`, an RFC 3339 time, or a cursor."}
        - type: object
          additionalProperties: false
          required: [partition, offset]
          properties:
            partition: {$ref: "#/components/schemas/Uint32"}
            offset: {$ref: "#/components/schemas/Uint64"}
    Failures:
      type: object
      additionalProperties: false
      required: [messages, cursor]
      properties:
        messages: {type: array, items: {$ref: "#/components/schemas/Failure"}}
        cursor: {type: [string, "null"], description: Null after the last page.}
    Failure:
      type: object
      additionalProperties: false
      required: [id, attempts, reason, event]
      properties:
        id: {$ref: "#/components/schemas/FailureId"}
        attempts: {$ref: "#/components/schemas/Uint32"}
        reason: {type: string}
        event: {$ref: "#/components/schemas/Event"}
    Selection:
      oneOf:
        - type: object
          additionalProperties: false
          required: [ids]
          properties:
            ids: {type: array, maxItems: 10000, items: {$ref: "#/components/schemas/FailureId"}}
            all: {type: boolean, const: false}
        - type: object
          additionalProperties: false
          required: [all]
          properties:
            all: {type: boolean, const: true}
    Count:
      type: object
      additionalProperties: false
      required: [count]
      properties:
        count: {$ref: "#/components/schemas/Uint64", description: Leaves out ids that were not found.}
