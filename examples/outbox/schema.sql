CREATE TABLE orders (
    id      text PRIMARY KEY,
    version integer NOT NULL
);

-- Debezium's outbox router expects these columns, apart from `tenant`.
CREATE TABLE outbox (
    id            uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    aggregatetype text NOT NULL,  -- picks the topic: 'order' goes to order-events
    aggregateid   text NOT NULL,  -- the key
    type          text NOT NULL,
    tenant        text NOT NULL,
    payload       jsonb NOT NULL
);

CREATE PUBLICATION outbox FOR TABLE outbox WITH (publish = 'insert');
-- From here on, PostgreSQL keeps each committed row until Debezium has confirmed it.
SELECT pg_create_logical_replication_slot('outbox', 'pgoutput');

CREATE ROLE debezium LOGIN REPLICATION;
GRANT SELECT ON outbox TO debezium;
