//! Creating the schema, and bringing it up to date.
//!
//! The schema has two numbers. Its *revision* counts the migrations that it has had. Its *version* rises
//! only with a migration that older clients cannot work with, and they then refuse it. All missing
//! migrations run in one transaction.

use std::fmt::Write;

/// Revision 1 comes first. Add to the list, and never change what is in it.
const MIGRATIONS: [&str; 3] = [
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/3.sql"),
];

pub const VERSION: u64 = 1;

pub const REVISION: u64 = MIGRATIONS.len() as u64;

/// One transaction that runs the migrations that are missing. Any number of clients may run it at once.
pub fn migration() -> String {
    let mut steps = String::new();
    for (revision, sql) in (1..).zip(MIGRATIONS) {
        let _ = writeln!(
            steps,
            "IF had < {revision} THEN EXECUTE $step$ {sql} $step$; END IF;"
        );
    }
    let functions = include_str!("functions.sql");
    format!(
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SELECT pg_advisory_xact_lock(hashtext('keylatch schema'));
        DO $migrate$
        DECLARE
            had integer := 0;
        BEGIN
            IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'keylatch') THEN
                CREATE SCHEMA keylatch;
            END IF;
            IF EXISTS (SELECT FROM pg_tables WHERE schemaname = 'keylatch' AND tablename = 'state') THEN
                SELECT coalesce((to_jsonb(state) ->> 'revision')::integer, 1) INTO had FROM keylatch.state;
            END IF;
            IF had >= {REVISION} THEN
                RETURN;
            END IF;
            {steps}
            EXECUTE $step$ {functions} $step$;
            UPDATE keylatch.state SET revision = {REVISION};
        END $migrate$"
    )
}
