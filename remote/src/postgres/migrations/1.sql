-- Revision 1: the tables. ../mod.rs describes them.

CREATE TABLE keylatch.state (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    version integer NOT NULL,
    last_ticket bigint NOT NULL,
    claims integer NOT NULL,
    server_started timestamptz NOT NULL,
    longest_lease interval NOT NULL,
    paused_until timestamptz NOT NULL
);
INSERT INTO keylatch.state VALUES (true, 1, 0, 0, pg_postmaster_start_time(), '0', 'epoch');

CREATE TABLE keylatch.sessions (
    id text PRIMARY KEY,
    sequence bigint NOT NULL,
    claims integer NOT NULL,
    expires timestamptz NOT NULL
);
CREATE INDEX ON keylatch.sessions (expires);

CREATE TABLE keylatch.claims (
    ticket bigint PRIMARY KEY,
    session text NOT NULL,
    id bigint NOT NULL,
    since timestamptz NOT NULL,
    key_hashes bigint[] NOT NULL,
    record jsonb NOT NULL,
    UNIQUE (session, id)
);

CREATE TABLE keylatch.claim_keys (
    key_hash bigint,
    ticket bigint,
    PRIMARY KEY (key_hash, ticket)
);
