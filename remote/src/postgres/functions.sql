-- The functions of the latest revision. Every migration ends by installing them.
-- The tables are mostly empty when they are analysed, so these functions insist on their indexes.

CREATE OR REPLACE FUNCTION keylatch.hashes(record jsonb) RETURNS bigint[] LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT DISTINCT ('x' || encode(substr(sha256(decode(key, 'hex')), 1, 8), 'hex'))::bit(64)::bigint
        FROM jsonb_array_elements_text(record -> 'keys') AS key
    );
END $$;

CREATE OR REPLACE FUNCTION keylatch.describe(claim keylatch.claims) RETURNS jsonb LANGUAGE sql AS $$
    SELECT jsonb_build_object(
        'ticket', claim.ticket, 'session', claim.session, 'id', claim.id, 'record', claim.record,
        'age_ms', greatest(0, extract(epoch FROM clock_timestamp() - claim.since) * 1000)::bigint
    )
$$;

-- Whether the server may have lost claims since the last write, in a crash or a failover.
CREATE OR REPLACE FUNCTION keylatch.may_have_lost_claims() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF pg_is_in_recovery() THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (SELECT FROM keylatch.intact WHERE only_row);
END $$;

-- How long the holder of a lost claim may take to hear of the loss. That is the longest lease of any
-- session. The session itself may be lost too, so leases that were used before count, up to the default.
CREATE OR REPLACE FUNCTION keylatch.pause(common keylatch.state) RETURNS interval LANGUAGE sql AS $$
    SELECT greatest(least(common.longest_lease, interval '54 s'), max(lease))
    FROM keylatch.sessions
$$;

-- The watched claims, and the earlier ones that can hold them up, directly or through each other.
-- It is stable, so all its statements see one snapshot.
CREATE OR REPLACE FUNCTION keylatch.read(own text, watched bigint[]) RETURNS jsonb LANGUAGE plpgsql STABLE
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
    IF pg_is_in_recovery() THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'the server is a read-only standby';
    END IF;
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
        -- Until a write has begun the pause, nothing may be granted either.
        'paused_ms', CASE WHEN keylatch.may_have_lost_claims() THEN 1
            ELSE greatest(0, ceil(extract(epoch FROM common.paused_until - clock_timestamp()) * 1000))::bigint END,
        'is_full', false
    );
END $$;

-- Takes a claim off some keys. If anyone waits for them, it announces the ticket, negated if the claim stays.
CREATE OR REPLACE FUNCTION keylatch.free(freed bigint, hashes bigint[], stays boolean DEFAULT false) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM keylatch.claim_keys WHERE key_hash = ANY (hashes) AND ticket = freed;
    IF EXISTS (SELECT FROM keylatch.claim_keys WHERE key_hash = ANY (hashes) AND ticket > freed) THEN
        PERFORM pg_notify('keylatch', (CASE WHEN stays THEN -freed ELSE freed END)::text);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION keylatch.apply(call jsonb) RETURNS jsonb LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    own CONSTANT text := call ->> 'session';
    own_lease CONSTANT interval := least((call ->> 'lease_ms')::bigint, 3600000) * interval '1 ms';
    common keylatch.state;
    session keylatch.sessions;
    claim keylatch.claims;
    entry jsonb;
    hashes bigint[];
    dead text;
    moment timestamptz;
    is_full boolean := false;
    own_ids jsonb;
BEGIN
    -- This row puts all calls in one order, so a ticket is never seen before a lower one.
    SELECT * INTO STRICT common FROM keylatch.state WHERE only_row FOR UPDATE;
    IF common.version <> 1 THEN
        RETURN jsonb_build_object('version', common.version);
    END IF;
    moment := clock_timestamp();

    -- The holders of lost claims do not know it yet.
    IF keylatch.may_have_lost_claims() THEN
        common.paused_until := greatest(common.paused_until, moment + greatest(keylatch.pause(common), own_lease));
        INSERT INTO keylatch.intact DEFAULT VALUES;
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

    IF session.sequence < (call ->> 'sequence')::bigint THEN
        common.claims := common.claims - session.claims;
        FOR entry IN SELECT jsonb_array_elements(call -> 'release') LOOP
            DELETE FROM keylatch.claims c WHERE c.session = own AND c.id = entry::bigint RETURNING * INTO claim;
            CONTINUE WHEN NOT FOUND;
            PERFORM keylatch.free(claim.ticket, claim.key_hashes);
            session.claims := session.claims - 1;
            session.id_sum := session.id_sum - claim.id;
        END LOOP;
        FOR entry IN SELECT jsonb_array_elements(call -> 'shrink') LOOP
            SELECT * INTO claim FROM keylatch.claims c WHERE c.session = own AND c.id = (entry -> 0)::bigint;
            CONTINUE WHEN NOT FOUND;
            hashes := keylatch.hashes(entry -> 1);
            UPDATE keylatch.claims SET key_hashes = hashes, record = entry -> 1 WHERE ticket = claim.ticket;
            PERFORM keylatch.free(claim.ticket, ARRAY(SELECT unnest(claim.key_hashes) EXCEPT SELECT unnest(hashes)), true);
        END LOOP;
        -- A call that is repeated has added some of its claims already.
        IF common.claims + session.claims + jsonb_array_length(call -> 'add') > 16384 THEN
            SELECT common.claims + session.claims + count(*) > 16384 INTO is_full
            FROM jsonb_array_elements(call -> 'add') added
            WHERE NOT EXISTS (SELECT FROM keylatch.claims c WHERE c.session = own AND c.id = (added -> 0)::bigint);
        END IF;
        FOR entry IN SELECT jsonb_array_elements(call -> 'add') WHERE NOT is_full LOOP
            common.last_ticket := greatest(common.last_ticket + 1, (extract(epoch FROM moment) * 1000000)::bigint);
            hashes := keylatch.hashes(entry -> 1);
            INSERT INTO keylatch.claims VALUES (common.last_ticket, own, (entry -> 0)::bigint, moment, hashes, entry -> 1)
            ON CONFLICT DO NOTHING;
            CONTINUE WHEN NOT FOUND;
            INSERT INTO keylatch.claim_keys SELECT unnest(hashes), common.last_ticket;
            session.claims := session.claims + 1;
            session.id_sum := session.id_sum + (entry -> 0)::bigint;
            -- A claim that was ended before it heard of its grant has queued again.
            session.ended_by := session.ended_by - (entry ->> 0);
        END LOOP;
        common.claims := common.claims + session.claims;
        UPDATE keylatch.sessions SET sequence = (call ->> 'sequence')::bigint, claims = session.claims,
            id_sum = session.id_sum, ended_by = session.ended_by, expires = moment + own_lease, lease = own_lease WHERE id = own;
    END IF;
    IF session.claims <> (call ->> 'expected_claims')::integer
        OR session.id_sum <> (call ->> 'expected_id_sum')::bigint THEN
        SELECT coalesce(jsonb_agg(c.id), '[]') INTO own_ids FROM keylatch.claims c WHERE c.session = own;
    END IF;

    UPDATE keylatch.state SET last_ticket = common.last_ticket, claims = common.claims, paused_until = common.paused_until,
        longest_lease = greatest(common.longest_lease, own_lease) WHERE only_row;
    RETURN keylatch.read(own, ARRAY(SELECT jsonb_array_elements(call -> 'watched')::bigint))
        || jsonb_build_object('is_full', is_full, 'own_ids', own_ids, 'ended_by', coalesce(session.ended_by, '{}'));
END $$;

-- It commits before it replies, so a client that is cut off in the middle of a call keeps no lock.
CREATE OR REPLACE PROCEDURE keylatch.write(call text, INOUT reply text) LANGUAGE plpgsql AS $$
DECLARE
    parsed CONSTANT jsonb := call::jsonb;
BEGIN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    -- A release that a crash undoes only frees its keys later. A grant or a lease must last.
    IF NOT (parsed ->> 'renews')::boolean THEN
        SET LOCAL synchronous_commit = off;
    ELSIF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    reply := keylatch.apply(parsed)::text;
    COMMIT;
END $$;

CREATE OR REPLACE FUNCTION keylatch.read_all() RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'version', common.version,
        'is_full', false,
        'paused_ms', ceil(1000 * extract(epoch FROM CASE
            WHEN keylatch.may_have_lost_claims() THEN keylatch.pause(common)
            ELSE greatest(common.paused_until - clock_timestamp(), interval '0') END))::bigint,
        'claims', (
            SELECT coalesce(jsonb_agg(keylatch.describe(c) ORDER BY c.ticket), '[]') FROM keylatch.claims c
            JOIN keylatch.sessions s ON s.id = c.session WHERE s.expires >= clock_timestamp()
        )
    ) FROM keylatch.state common
$$;

-- Ends claims against their sessions' will. Each session finds out at its next call, and who it was.
CREATE OR REPLACE FUNCTION keylatch.remove(tickets bigint[], who text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    claim keylatch.claims;
BEGIN
    PERFORM FROM keylatch.state WHERE only_row FOR UPDATE;
    FOR claim IN DELETE FROM keylatch.claims WHERE ticket = ANY (tickets) RETURNING * LOOP
        PERFORM keylatch.free(claim.ticket, claim.key_hashes);
        UPDATE keylatch.sessions SET claims = claims - 1, id_sum = id_sum - claim.id,
            ended_by = ended_by || jsonb_build_object(claim.id::text, who) WHERE id = claim.session;
        UPDATE keylatch.state SET claims = claims - 1 WHERE only_row;
    END LOOP;
END $$;

-- This is how clients that know revision 2 ask.
CREATE OR REPLACE FUNCTION keylatch.remove(tickets bigint[]) RETURNS void LANGUAGE sql AS $$
    SELECT keylatch.remove(tickets, 'the role ' || session_user)
$$;
