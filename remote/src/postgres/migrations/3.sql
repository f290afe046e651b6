-- Revision 3: a holder hears who ended its hold, and a role that may only read can still do so.

-- Calls take this row first. In the other order, the migration could deadlock with them.
SELECT FROM keylatch.state FOR UPDATE;
ALTER TABLE keylatch.sessions ADD IF NOT EXISTS ended_by jsonb NOT NULL DEFAULT '{}';

-- Whoever may read the other tables may read the one that revision 2 added.
DO $$
DECLARE
    grantee oid;
BEGIN
    FOR grantee IN
        SELECT DISTINCT rights.grantee FROM pg_class, aclexplode(relacl) rights
        WHERE pg_class.oid = 'keylatch.state'::regclass AND rights.privilege_type = 'SELECT'
    LOOP
        EXECUTE format('GRANT SELECT ON keylatch.intact TO %s',
            CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END);
    END LOOP;
END $$;
