-- A service inserts a row here in the same transaction as the change that the row announces.
CREATE TABLE outbox (
    txid  xid8   NOT NULL DEFAULT pg_current_xact_id(), -- the inserting transaction
    id    bigint GENERATED ALWAYS AS IDENTITY,
    topic text   NOT NULL,
    key   bytea,
    value bytea,
    PRIMARY KEY (txid, id)
);
