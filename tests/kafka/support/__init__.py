"""What the tests share: processes, the HTTP API, Kafka's clients, and the protocol without a client."""
