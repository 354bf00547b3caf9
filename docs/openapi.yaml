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
      and an optional member that is `null` counts as absent, unless it narrows a `Selection`.
    - A time in a query or a seek is in RFC 3339, or relative to the server's clock, like `-15m` or `+1h`.
    - A route that has query parameters refuses unknown ones.
    - An unknown path gets 404, and a wrong method 405 with `Allow`, each with a `Problem`.
servers:
  - url: http://127.0.0.1:7070
security:
  - {}
  - token: []

paths:
  /v1/topics:
    get:
      operationId: listTopics
      summary: List topics with their figures
      parameters:
        - {$ref: "#/components/parameters/OnlyName"}
        - {$ref: "#/components/parameters/AllNamespaces"}
      responses:
        "200":
          description: All that the caller may see.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/TopicList"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "409": {$ref: "#/components/responses/Conflict"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/subscriptions:
    get:
      operationId: listSubscriptions
      summary: List subscriptions with their figures
      parameters:
        - {$ref: "#/components/parameters/OnlyName"}
        - {$ref: "#/components/parameters/AllNamespaces"}
      responses:
        "200":
          description: All that the caller may see.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/SubscriptionList"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "409": {$ref: "#/components/responses/Conflict"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/groups:
    get:
      operationId: listGroups
      summary: List consumer groups with their workers
      parameters:
        - {$ref: "#/components/parameters/OnlyName"}
        - {$ref: "#/components/parameters/AllNamespaces"}
      responses:
        "200":
          description: All that the caller may see.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/GroupList"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "409": {$ref: "#/components/responses/Conflict"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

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
      summary: Read or search without a subscription
      parameters:
        - name: from
          in: query
          description: "`earliest` if it is absent, `latest`, a time, or a cursor. Not together with `partition` and `offset`."
          schema: {type: string}
        - name: until
          in: query
          description: Only what was stored before this time.
          schema: {type: string}
        - name: order
          in: query
          description: With `newest`, go from the newest message back to `from`, without waiting and in no promised order of keys.
          schema: {$ref: "#/components/schemas/Order"}
        - name: type
          in: query
          description: Only events of this type.
          schema: {type: string}
        - {$ref: "#/components/parameters/EventId"}
        - {$ref: "#/components/parameters/Partition"}
        - {$ref: "#/components/parameters/Offset"}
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
        "409": {$ref: "#/components/responses/Conflict"}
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
          description: The same, as a time. One in the past means now. Not together with `delay`.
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
      summary: Erase the data of one subject, or of all of a tenant's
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
        "409": {$ref: "#/components/responses/Conflict"}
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
              schema: {$ref: "#/components/schemas/Moved"}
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

  /v1/subscriptions/{name}/seek/preview:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    post:
      operationId: previewSeek
      summary: Count what a seek would skip or repeat
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Seek"}
            example: {to: "-15m"}
      responses:
        "200":
          description: Nothing has moved.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/SeekPreview"}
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

  /v1/subscriptions/{name}/why:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    get:
      operationId: why
      summary: Say where a message stands, and what it waits for
      description: Give one of `id`, `key`, and `partition` with `offset`.
      parameters:
        - {$ref: "#/components/parameters/EventId"}
        - name: key
          in: query
          description: Stands for this key's oldest unsettled message.
          schema: {type: string}
        - {$ref: "#/components/parameters/Partition"}
        - {$ref: "#/components/parameters/Offset"}
        - {$ref: "#/components/parameters/Tenant"}
        - name: cursor
          in: query
          description: That of an earlier answer to the same question.
          schema: {type: string}
      responses:
        "200":
          description: The message's state, or a `cursor` if the search is not finished.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Explanation"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/subscriptions/{name}/tenants:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    get:
      operationId: listTenants
      summary: List the tenants that have a backlog or dead letters, or are paused
      description: A tenant whose backlog changes between two pages may be listed twice, or missed.
      parameters:
        - name: limit
          in: query
          description: The most tenants to return.
          schema: {type: integer, minimum: 1, maximum: 1000, default: 100}
        - {$ref: "#/components/parameters/Cursor"}
        - name: tenant
          in: query
          description: Only this tenant.
          schema: {type: string}
      responses:
        "200":
          description: A page, largest backlog first.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/TenantPage"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/subscriptions/{name}/tenants/pause:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    post:
      operationId: pauseTenant
      summary: Stop handing out a tenant's messages
      description: >-
        Only for `Keyed` and `Competing` delivery. Messages that are out may finish.
        A subscription holds at most 1,000 paused tenants, with 64 KiB of names.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NamedTenant"}
            example: {tenant: globex}
      responses:
        "200":
          description: It is paused. `count` is its backlog.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Count"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Unsupported"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/subscriptions/{name}/tenants/resume:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    post:
      operationId: resumeTenant
      summary: Hand out a paused tenant's messages again
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NamedTenant"}
            example: {tenant: globex}
      responses:
        "200":
          description: It is not paused. `count` is its backlog.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Count"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Unsupported"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/subscriptions/{name}/tenants/skip:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    post:
      operationId: skipTenant
      summary: Settle a tenant's present backlog without delivering it
      description: >-
        Delayed messages and dead letters stay.
        A message that is out is not counted. It may finish, and is not tried again.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NamedTenant"}
            example: {tenant: globex}
      responses:
        "200":
          description: "`count` is how many were skipped."
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Count"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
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
        - {$ref: "#/components/parameters/Reason"}
        - {$ref: "#/components/parameters/ReasonContains"}
        - {$ref: "#/components/parameters/EventId"}
        - {$ref: "#/components/parameters/Data"}
      responses:
        "200": {$ref: "#/components/responses/Failures"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/subscriptions/{name}/dead-letters/summary:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    get:
      operationId: summarizeDeadLetters
      summary: Count dead letters by reason and by tenant
      parameters:
        - {$ref: "#/components/parameters/Tenant"}
        - {$ref: "#/components/parameters/Key"}
        - {$ref: "#/components/parameters/Reason"}
        - {$ref: "#/components/parameters/ReasonContains"}
        - {$ref: "#/components/parameters/EventId"}
      responses:
        "200":
          description: The counts.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/FailureSummary"}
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
            example: {all: true, tenant: acme}
      responses:
        "200": {$ref: "#/components/responses/Count"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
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
        "409": {$ref: "#/components/responses/Conflict"}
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
        - {$ref: "#/components/parameters/Reason"}
        - {$ref: "#/components/parameters/ReasonContains"}
        - {$ref: "#/components/parameters/EventId"}
        - {$ref: "#/components/parameters/Data"}
      responses:
        "200": {$ref: "#/components/responses/Failures"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "429": {$ref: "#/components/responses/Busy"}
        "500": {$ref: "#/components/responses/Internal"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/UnknownOutcome"}

  /v1/subscriptions/{name}/failing/summary:
    parameters: [{$ref: "#/components/parameters/Subscription"}]
    get:
      operationId: summarizeFailing
      summary: Count failing messages by reason and by tenant
      parameters:
        - {$ref: "#/components/parameters/Tenant"}
        - {$ref: "#/components/parameters/Key"}
        - {$ref: "#/components/parameters/Reason"}
        - {$ref: "#/components/parameters/ReasonContains"}
        - {$ref: "#/components/parameters/EventId"}
      responses:
        "200":
          description: The counts.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/FailureSummary"}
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
        "409": {$ref: "#/components/responses/Conflict"}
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
    EventId: {name: id, in: query, description: The event's own id., schema: {type: string}}
    Partition: {name: partition, in: query, description: With `offset` it names one message., schema: {$ref: "#/components/schemas/Uint32"}}
    Offset: {name: offset, in: query, description: With `partition` it names one message., schema: {$ref: "#/components/schemas/Uint64"}}
    Reason: {name: reason, in: query, description: Only failures with exactly this reason., schema: {type: string}}
    ReasonContains: {name: reasonContains, in: query, description: Only failures whose reason has this text., schema: {type: string}}
    OnlyName: {name: name, in: query, description: Only those of this name., schema: {$ref: "#/components/schemas/Name"}}
    AllNamespaces: {name: allNamespaces, in: query, description: Those of every namespace that the caller may see., schema: {type: boolean}}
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
      description: The request contradicts what is stored, or needs an upgrade to be finished. A wrong `expectedVersion` adds `currentVersion`.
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
    Order: {type: string, enum: [oldest, newest]}
    StoredAt: {type: string, description: The RFC 3339 time at which it got its offset.}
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
        remaining: {$ref: "#/components/schemas/Uint64", description: About how many messages have yet to be looked at.}
    Stored:
      type: object
      additionalProperties: false
      required: [partition, offset, event]
      properties:
        partition: {$ref: "#/components/schemas/Uint32"}
        offset: {$ref: "#/components/schemas/Uint64"}
        version: {$ref: "#/components/schemas/Version"}
        storedAt: {$ref: "#/components/schemas/StoredAt"}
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
      description: Give either `subject`, or `allSubjects` with a `tenant`.
      type: object
      additionalProperties: false
      properties:
        tenant: {type: string, maxLength: 512, description: "At most 512 bytes. Without it, the unnamed tenant."}
        subject: {type: string, minLength: 1, maxLength: 512, description: At most 512 bytes.}
        allSubjects: {type: boolean, description: Every subject that the tenant has when the call begins. An empty `tenant` is the unnamed one.}
    Forgotten:
      type: object
      additionalProperties: false
      required: [hadKey]
      properties:
        hadKey: {type: boolean, description: False if there was nothing to erase.}
        subjects: {$ref: "#/components/schemas/Uint64", description: Only with `allSubjects`. How many were forgotten.}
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
        publishedPerSecond: {type: number, minimum: 0, description: Over the last five seconds.}
        subscribers: {type: array, items: {type: string}, description: "As namespace/name, from every namespace."}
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
        failing: {$ref: "#/components/schemas/Uint64", description: Those that have failed and will be tried again.}
        settledPerSecond: {type: number, minimum: 0, description: Over the last five seconds.}
        pausedTenants: {type: array, items: {type: string}}
        workers: {type: array, items: {$ref: "#/components/schemas/WorkerStatus"}}
    WorkerStatus:
      type: object
      description: The workers of one tier that has a group of its own, or of all other tenants.
      additionalProperties: false
      required: [tier, backlog, inFlight, pods]
      properties:
        tier: {type: string, description: Empty for the workers of all other tenants.}
        backlog: {$ref: "#/components/schemas/Uint64", description: Without that of paused tenants.}
        inFlight: {$ref: "#/components/schemas/Uint64"}
        pods: {$ref: "#/components/schemas/Uint32", description: At least this many hold leases.}
        lastAskedSeconds: {type: number, minimum: 0, description: Since one last asked for messages. Absent if none has asked the present leaders.}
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
        storedAt: {$ref: "#/components/schemas/StoredAt"}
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
            to: {type: string, description: "`earliest`, `latest`, a time, or a cursor."}
        - type: object
          additionalProperties: false
          required: [partition, offset]
          properties:
            partition: {$ref: "#/components/schemas/Uint32"}
            offset: {$ref: "#/components/schemas/Uint64"}
    Moved:
      type: object
      additionalProperties: false
      properties:
        warning: {type: string, description: "For people. Only if the position lies in the future, so that messages yet to be published will be passed over."}
    SeekPreview:
      type: object
      additionalProperties: false
      required: [skips, repeats, exact]
      properties:
        skips: {$ref: "#/components/schemas/Uint64", description: The messages of the backlog that would be passed over.}
        repeats: {$ref: "#/components/schemas/Uint64", description: The settled messages that would be delivered again.}
        exact: {type: boolean, description: "Otherwise both are upper bounds, which include messages that the filter refuses."}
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
        failedAt: {type: string, description: "The RFC 3339 time at which it last failed, or became a dead letter. A failing message has none in format 1."}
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
            tenant: {type: string, description: Only this tenant's. Empty for the unnamed tenant.}
            key: {type: string, description: Only this key's.}
            reason: {type: string, description: Only those with exactly this reason.}
            reasonContains: {type: string, minLength: 1, description: Only those whose reason has this text.}
    Count:
      type: object
      additionalProperties: false
      required: [count]
      properties:
        count: {$ref: "#/components/schemas/Uint64", description: Leaves out ids that were not found.}
    FailureSummary:
      type: object
      additionalProperties: false
      required: [count, reasons, tenants]
      properties:
        count: {$ref: "#/components/schemas/Uint64"}
        reasons: {type: array, items: {$ref: "#/components/schemas/FailureGroup"}, description: "The 100 largest, largest first."}
        tenants: {type: array, items: {$ref: "#/components/schemas/FailureGroup"}, description: "The 100 largest, largest first."}
    FailureGroup:
      type: object
      additionalProperties: false
      required: [value, count]
      properties:
        value: {type: string, description: "The reason, or the tenant."}
        count: {$ref: "#/components/schemas/Uint64", description: "It may be short beyond 20,000 distinct values."}
        firstFailedAt: {type: string, description: An RFC 3339 time.}
        lastFailedAt: {type: string, description: An RFC 3339 time.}

    MessageState:
      type: string
      enum: [Unknown, Delayed, Filtered, Ready, Out, BackingOff, BehindKey, Paused, Limited, NoWorker, DeadLetter, Settled]
    Explanation:
      type: object
      additionalProperties: false
      required: [state, detail]
      properties:
        state: {$ref: "#/components/schemas/MessageState"}
        detail: {type: string, description: For people.}
        behind: {$ref: "#/components/schemas/MessagePlace", description: The message that it waits for.}
        partition: {$ref: "#/components/schemas/Uint32"}
        offset: {$ref: "#/components/schemas/Uint64"}
        id: {type: string, description: The event's own.}
        failureId: {$ref: "#/components/schemas/FailureId", description: "Its id among the dead letters, or the failing messages."}
        cursor: {type: string, description: Only if the search is not finished. Ask again with it.}
    MessagePlace:
      type: object
      additionalProperties: false
      required: [partition, offset, id]
      properties:
        partition: {$ref: "#/components/schemas/Uint32"}
        offset: {$ref: "#/components/schemas/Uint64"}
        id: {type: string, description: The event's own.}
    TenantPage:
      type: object
      additionalProperties: false
      required: [tenants, cursor]
      properties:
        tenants: {type: array, items: {$ref: "#/components/schemas/TenantStatus"}}
        cursor: {type: [string, "null"], description: Null after the last page.}
        unlisted: {$ref: "#/components/schemas/Uint64", description: Only if there are more tenants than the brokers' memory tells apart. The backlog of those that are missing.}
    TenantStatus:
      type: object
      additionalProperties: false
      required: [tenant, backlog, inFlight, failing, deadLetters, oldestAgeSeconds, paused]
      properties:
        tenant: {type: string, description: Empty for the unnamed tenant.}
        tier: {type: string}
        backlog: {$ref: "#/components/schemas/Uint64"}
        inFlight: {$ref: "#/components/schemas/Uint64"}
        failing: {$ref: "#/components/schemas/Uint64"}
        deadLetters: {$ref: "#/components/schemas/Uint64"}
        oldestAgeSeconds: {type: number, minimum: 0}
        paused: {type: boolean}
    NamedTenant:
      type: object
      additionalProperties: false
      required: [tenant]
      properties:
        tenant: {type: string, maxLength: 512, description: At most 512 bytes. Empty for the unnamed tenant.}

    TopicList:
      type: object
      additionalProperties: false
      required: [topics]
      properties:
        topics: {type: array, items: {$ref: "#/components/schemas/TopicSummary"}}
    TopicSummary:
      type: object
      description: With the members of `TopicStatus`, unless it is retained or has a `problem`.
      additionalProperties: false
      required: [namespace, name, type, state, keyAttribute, tenantAttribute]
      properties:
        namespace: {$ref: "#/components/schemas/Name"}
        name: {$ref: "#/components/schemas/Name"}
        type: {type: string, description: "`Stream` or `Queue`."}
        state: {type: string, description: "`active`, or `retained` once it is deleted."}
        keyAttribute: {type: string}
        tenantAttribute: {type: string}
        problem: {type: string, description: Why the figures are missing.}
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
        publishedPerSecond: {type: number, minimum: 0, description: Over the last five seconds.}
        subscribers: {type: array, items: {type: string}, description: "As namespace/name, from every namespace."}
    SubscriptionList:
      type: object
      additionalProperties: false
      required: [subscriptions]
      properties:
        subscriptions: {type: array, items: {$ref: "#/components/schemas/SubscriptionSummary"}}
    SubscriptionSummary:
      type: object
      description: With the members of `SubscriptionStatus`, unless it is retained or has a `problem`.
      additionalProperties: false
      required: [namespace, name, topicNamespace, topic, delivery, state, keyAttribute, tenantAttribute]
      properties:
        namespace: {$ref: "#/components/schemas/Name"}
        name: {$ref: "#/components/schemas/Name"}
        topicNamespace: {$ref: "#/components/schemas/Name"}
        topic: {$ref: "#/components/schemas/Name"}
        delivery: {type: string, description: "`Keyed`, `Competing`, `Partitioned` or `Exclusive`."}
        state: {type: string, description: "`active`, `paused`, or `retained` once it is deleted."}
        keyAttribute: {type: string, description: The topic's. Empty if the figures are missing.}
        tenantAttribute: {type: string, description: The topic's. Empty if the figures are missing.}
        problem: {type: string, description: Why the figures are missing.}
        backlog: {$ref: "#/components/schemas/Uint64", description: "Matching and unsettled, those in flight included."}
        inFlight: {$ref: "#/components/schemas/Uint64"}
        deadLetters: {$ref: "#/components/schemas/Uint64"}
        removed: {$ref: "#/components/schemas/Uint64", description: Removed before they were settled.}
        oldestAgeSeconds: {type: number, minimum: 0}
        tenants: {type: array, maxItems: 10, items: {$ref: "#/components/schemas/TenantBacklog"}, description: Largest first.}
        removedBy: {$ref: "#/components/schemas/RemovedBy"}
        withheld: {$ref: "#/components/schemas/Uint64", description: What reverting an edit of the filter brings back from a Queue.}
        startsAt: {type: string, format: date-time, description: A `start` or a seek that still lies in the future.}
        failing: {$ref: "#/components/schemas/Uint64", description: Those that have failed and will be tried again.}
        settledPerSecond: {type: number, minimum: 0, description: Over the last five seconds.}
        pausedTenants: {type: array, items: {type: string}}
        workers: {type: array, items: {$ref: "#/components/schemas/WorkerStatus"}}
    GroupList:
      type: object
      additionalProperties: false
      required: [groups]
      properties:
        groups: {type: array, items: {$ref: "#/components/schemas/GroupSummary"}}
    GroupSummary:
      type: object
      additionalProperties: false
      required: [namespace, name, subscription]
      properties:
        namespace: {$ref: "#/components/schemas/Name"}
        name: {$ref: "#/components/schemas/Name"}
        subscription: {$ref: "#/components/schemas/Name"}
        tier: {type: string}
        handler: {type: string, description: "As `:8080/path`. Absent if the workers pull."}
        workers: {$ref: "#/components/schemas/WorkerStatus", description: "Of all groups with this subscription and tier. Absent if the subscription has no figures, or its topic no such tier."}
