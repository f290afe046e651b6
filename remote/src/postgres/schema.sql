-- Version 1 of the schema. docs/formats.md describes it.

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

-- The tables are mostly empty when they are analysed, so these functions insist on their indexes.

CREATE FUNCTION keylatch.hashes(record jsonb) RETURNS bigint[] LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT DISTINCT ('x' || encode(substr(sha256(decode(key, 'hex')), 1, 8), 'hex'))::bit(64)::bigint
        FROM jsonb_array_elements_text(record -> 'keys') AS key
    );
END $$;

CREATE FUNCTION keylatch.describe(claim keylatch.claims) RETURNS jsonb LANGUAGE sql AS $$
    SELECT jsonb_build_object(
        'ticket', claim.ticket, 'session', claim.session, 'id', claim.id, 'record', claim.record,
        'age_ms', greatest(0, extract(epoch FROM clock_timestamp() - claim.since) * 1000)::bigint
    )
$$;

-- The watched claims, and the earlier ones that can hold them up, directly or through each other.
-- It is stable, so all its statements see one snapshot.
CREATE FUNCTION keylatch.read(own text, watched bigint[]) RETURNS jsonb LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    latest bigint;
    keys bigint[] := '{}';
    fresh bigint[];
    tickets bigint[] := '{}';
    found_claims jsonb := '[]';
    first_expiry timestamptz;
    common keylatch.state;
BEGIN
    SELECT * INTO common FROM keylatch.state WHERE only_row;
    IF cardinality(watched) > 0 THEN
        SELECT max(c.ticket), array_agg(DISTINCT hash) INTO latest, fresh
        FROM keylatch.claims c, unnest(c.key_hashes) hash WHERE c.session = own AND c.id = ANY (watched);
    END IF;
    WHILE fresh IS NOT NULL LOOP
        keys := keys || fresh;
        tickets := ARRAY(SELECT ticket FROM keylatch.claim_keys WHERE key_hash = ANY (keys) AND ticket <= latest);
        SELECT array_agg(hash) INTO fresh FROM (
            SELECT unnest(key_hashes) FROM keylatch.claims WHERE ticket = ANY (tickets) EXCEPT SELECT unnest(keys)
        ) AS more (hash);
    END LOOP;
    IF cardinality(tickets) > 0 THEN
        SELECT jsonb_agg(keylatch.describe(c) ORDER BY c.ticket),
            min((SELECT expires FROM keylatch.sessions s WHERE s.id = c.session AND s.id <> own))
        INTO found_claims, first_expiry FROM keylatch.claims c WHERE c.ticket = ANY (tickets);
    END IF;
    RETURN jsonb_build_object(
        'version', common.version,
        'own_claims', (SELECT claims FROM keylatch.sessions WHERE id = own),
        'claims', found_claims,
        'expiry_in_ms', CASE WHEN first_expiry IS NOT NULL THEN
            greatest(0, extract(epoch FROM first_expiry - clock_timestamp()) * 1000)::bigint END,
        -- Until a write has seen a new server, nothing may be granted on it either.
        'paused_ms', CASE WHEN common.server_started <> pg_postmaster_start_time() THEN 1
            ELSE greatest(0, ceil(extract(epoch FROM common.paused_until - clock_timestamp()) * 1000))::bigint END,
        'is_full', false
    );
END $$;

-- Takes a claim off some keys. If anyone waits for them, it announces the ticket, negated if the claim stays.
CREATE FUNCTION keylatch.free(freed bigint, hashes bigint[], stays boolean DEFAULT false) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM keylatch.claim_keys WHERE key_hash = ANY (hashes) AND ticket = freed;
    IF EXISTS (SELECT FROM keylatch.claim_keys WHERE key_hash = ANY (hashes) AND ticket > freed) THEN
        PERFORM pg_notify('keylatch', (CASE WHEN stays THEN -freed ELSE freed END)::text);
    END IF;
END $$;

CREATE FUNCTION keylatch.apply(call jsonb) RETURNS jsonb LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    own CONSTANT text := call ->> 'session';
    lease CONSTANT interval := least((call ->> 'lease_ms')::bigint, 3600000) * interval '1 ms';
    common keylatch.state;
    session keylatch.sessions;
    claim keylatch.claims;
    entry jsonb;
    hashes bigint[];
    dead text;
    moment timestamptz;
    is_full boolean;
BEGIN
    -- This row puts all calls in one order, so a ticket is never seen before a lower one.
    SELECT * INTO STRICT common FROM keylatch.state WHERE only_row FOR UPDATE;
    IF common.version <> 1 THEN
        RETURN jsonb_build_object('version', common.version);
    END IF;
    moment := clock_timestamp();

    -- A replica that has taken over may lack claims whose holders do not know it yet.
    IF common.server_started <> pg_postmaster_start_time() THEN
        common.paused_until := moment + greatest(common.longest_lease, lease);
        common.longest_lease := coalesce((SELECT max(expires) - moment FROM keylatch.sessions), lease);
    END IF;

    FOR dead IN DELETE FROM keylatch.sessions WHERE expires < moment RETURNING id LOOP
        FOR claim IN DELETE FROM keylatch.claims c WHERE c.session = dead RETURNING * LOOP
            PERFORM keylatch.free(claim.ticket, claim.key_hashes);
            common.claims := common.claims - 1;
        END LOOP;
    END LOOP;

    SELECT * INTO session FROM keylatch.sessions WHERE id = own;
    IF NOT FOUND AND (call ->> 'is_first')::boolean THEN
        INSERT INTO keylatch.sessions VALUES (own, 0, 0, moment) RETURNING * INTO session;
    END IF;
    is_full := common.claims + jsonb_array_length(call -> 'add') > 16384;

    IF session.sequence < (call ->> 'sequence')::bigint THEN
        common.claims := common.claims - session.claims;
        FOR entry IN SELECT jsonb_array_elements(call -> 'release') LOOP
            DELETE FROM keylatch.claims c WHERE c.session = own AND c.id = entry::bigint RETURNING * INTO claim;
            CONTINUE WHEN NOT FOUND;
            PERFORM keylatch.free(claim.ticket, claim.key_hashes);
            session.claims := session.claims - 1;
        END LOOP;
        FOR entry IN SELECT jsonb_array_elements(call -> 'shrink') LOOP
            SELECT * INTO claim FROM keylatch.claims c WHERE c.session = own AND c.id = (entry -> 0)::bigint;
            CONTINUE WHEN NOT FOUND;
            hashes := keylatch.hashes(entry -> 1);
            UPDATE keylatch.claims SET key_hashes = hashes, record = entry -> 1 WHERE ticket = claim.ticket;
            PERFORM keylatch.free(claim.ticket, ARRAY(SELECT unnest(claim.key_hashes) EXCEPT SELECT unnest(hashes)), true);
        END LOOP;
        FOR entry IN SELECT jsonb_array_elements(call -> 'add') WHERE NOT is_full LOOP
            common.last_ticket := greatest(common.last_ticket + 1, (extract(epoch FROM moment) * 1000000)::bigint);
            hashes := keylatch.hashes(entry -> 1);
            INSERT INTO keylatch.claims VALUES (common.last_ticket, own, (entry -> 0)::bigint, moment, hashes, entry -> 1)
            ON CONFLICT DO NOTHING;
            CONTINUE WHEN NOT FOUND;
            INSERT INTO keylatch.claim_keys SELECT unnest(hashes), common.last_ticket;
            session.claims := session.claims + 1;
        END LOOP;
        common.claims := common.claims + session.claims;
        UPDATE keylatch.sessions
        SET sequence = (call ->> 'sequence')::bigint, claims = session.claims, expires = moment + lease WHERE id = own;
    END IF;

    UPDATE keylatch.state SET last_ticket = common.last_ticket, claims = common.claims, paused_until = common.paused_until,
        server_started = pg_postmaster_start_time(), longest_lease = greatest(common.longest_lease, lease) WHERE only_row;
    RETURN keylatch.read(own, ARRAY(SELECT jsonb_array_elements(call -> 'watched')::bigint))
        || jsonb_build_object('is_full', is_full);
END $$;

-- It commits before it replies, so a client that is cut off in the middle of a call keeps no lock.
CREATE PROCEDURE keylatch.write(call text, INOUT reply text) LANGUAGE plpgsql AS $$
DECLARE
    parsed CONSTANT jsonb := call::jsonb;
BEGIN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    -- A release that a crash undoes only frees its keys later. A grant or a lease must last.
    IF NOT (parsed ->> 'renews')::boolean THEN
        SET LOCAL synchronous_commit = off;
    END IF;
    reply := keylatch.apply(parsed)::text;
    COMMIT;
END $$;

CREATE FUNCTION keylatch.read_all() RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'version', (SELECT version FROM keylatch.state),
        'paused_ms', 0, 'is_full', false,
        'claims', (
            SELECT coalesce(jsonb_agg(keylatch.describe(c) ORDER BY c.ticket), '[]') FROM keylatch.claims c
            JOIN keylatch.sessions s ON s.id = c.session WHERE s.expires >= clock_timestamp()
        )
    )
$$;
