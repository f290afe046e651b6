-- Revision 2: a pause only when claims can have been lost, and only for as long as live leases need.

ALTER TABLE keylatch.state ADD revision integer NOT NULL DEFAULT 1;
ALTER TABLE keylatch.sessions ADD lease interval NOT NULL DEFAULT '0', ADD id_sum bigint NOT NULL DEFAULT 0;
UPDATE keylatch.sessions s SET lease = greatest(expires - now(), interval '0'),
    id_sum = (SELECT coalesce(sum(c.id), 0) FROM keylatch.claims c WHERE c.session = s.id);

-- An unlogged table keeps its row through a clean restart. It is empty after a crash, and on a replica.
CREATE UNLOGGED TABLE keylatch.intact (only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row));
INSERT INTO keylatch.intact SELECT true FROM keylatch.state WHERE server_started = pg_postmaster_start_time();

-- Whoever may use the other tables may use this one.
DO $$
DECLARE
    grantee oid;
BEGIN
    FOR grantee IN
        SELECT DISTINCT rights.grantee FROM pg_class, aclexplode(relacl) rights
        WHERE pg_class.oid = 'keylatch.state'::regclass AND rights.privilege_type = 'UPDATE'
        UNION SELECT relowner FROM pg_class WHERE oid = 'keylatch.state'::regclass
    LOOP
        EXECUTE format('GRANT SELECT, INSERT ON keylatch.intact TO %s',
            CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END);
    END LOOP;
END $$;
