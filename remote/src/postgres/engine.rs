//! The [`Store`] on PostgreSQL. Each call is one unnamed statement, which a pooler in transaction mode
//! can carry.

use std::sync::Arc;
use std::time::Duration;

use keylatch::backend::BackendError;
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Error, Row};

use super::connection::{Connection, explain};
use super::schema::{REVISION, VERSION, migration};
use super::settings::Settings;
use super::waiters::Waiters;
use crate::retry::{Cause, StoreFailure};
use crate::store::{Inspect, Reply, SessionCall, Store, check_version, refused, unsupported};

/// The shortest and the longest time between two reads: without notifications, and with them.
const POLLS: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(100)];
const FALLBACK_POLLS: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];

/// A wait this long is worth a second connection, to find out whether it needs to poll.
const TEST_NOTIFICATIONS_AFTER: Duration = Duration::from_millis(500);

/// Up to this many older waiters, it costs little to ask about them with every write.
const FEW_WAITERS: usize = 16;

/// The values of a query's parameters, each with its type.
type Arguments<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

/// A database that is connected on first use, and again after a failure.
pub struct Postgres {
    settings: Arc<Settings>,
    connection: Option<Connection>,
    next_server: usize,
    /// Whether the schema is up to date, or this user may not bring it up to date.
    is_prepared: bool,
    /// What is in the way of the session's waiters, from the last full reply and the partial ones since.
    waiters: Vec<Waiters>,
    has_news: bool,
    /// The last call that asked about every waiter: when it ended, and how long it took.
    last_look: Instant,
    look_time: Duration,
}

impl Postgres {
    pub fn new(url: &str) -> Result<Self, BackendError> {
        let settings = Settings::new(url).map_err(|error| refused(error.to_string()))?;
        Ok(Self {
            settings: Arc::new(settings),
            connection: None,
            next_server: 0,
            is_prepared: false,
            waiters: Vec::new(),
            has_news: false,
            last_look: Instant::now(),
            look_time: Duration::ZERO,
        })
    }

    /// The server and the database, which together are one store.
    pub fn place_name(&self) -> String {
        format!("{}/{}", self.settings.name, self.settings.database)
    }

    fn schema_name(&self) -> String {
        format!("the schema keylatch on {}", self.settings.name)
    }

    async fn connect(&mut self) -> Result<&mut Connection, StoreFailure> {
        let connection = match self.connection.take() {
            Some(connection) if !connection.client.is_closed() => connection,
            _ => {
                // Notifications may have been missed meanwhile.
                self.has_news = true;
                Connection::open(&self.settings, &mut self.next_server).await?
            }
        };
        Ok(self.connection.insert(connection))
    }

    /// Explains an error. It drops a connection to a node that has turned read-only, so that the next
    /// connection finds the new primary.
    fn failure(&mut self, error: &Error) -> StoreFailure {
        let failure = explain(&self.settings, error);
        if failure.cause == Cause::NoConnection {
            self.connection = None;
        }
        failure
    }

    /// Runs a statement. `None` if the schema, or the function in it, is not there.
    async fn query(
        &mut self,
        sql: &str,
        arguments: Arguments<'_>,
    ) -> Result<Option<Vec<Row>>, StoreFailure> {
        let missing = [
            SqlState::INVALID_SCHEMA_NAME,
            SqlState::UNDEFINED_FUNCTION,
            SqlState::UNDEFINED_TABLE,
        ];
        let connection = self.connect().await?;
        match connection.client.query_typed(sql, arguments).await {
            Ok(rows) => Ok(Some(rows)),
            Err(error) if error.code().is_some_and(|code| missing.contains(code)) => Ok(None),
            Err(error) => Err(self.failure(&error)),
        }
    }

    /// Runs a statement whose result is JSON. `None` if there is no schema.
    async fn ask<T: for<'a> Deserialize<'a>>(
        &mut self,
        sql: &str,
        arguments: Arguments<'_>,
    ) -> Result<Option<T>, StoreFailure> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }
        let Some(rows) = self.query(sql, arguments).await? else {
            return Ok(None);
        };
        let text: &str = rows
            .first()
            .and_then(|row| row.try_get(0).ok())
            .unwrap_or_default();
        let damaged = |error| unsupported(format!("{} is damaged: {error}", self.schema_name()));
        let header: Header = serde_json::from_str(text).map_err(damaged)?;
        check_version(&self.schema_name(), header.version, VERSION)?;
        Ok(Some(serde_json::from_str(text).map_err(damaged)?))
    }

    /// The schema's revision, or zero if there is no schema. It fails on a schema of a newer version.
    async fn revision(&mut self) -> Result<u64, StoreFailure> {
        #[derive(Deserialize)]
        struct State {
            revision: Option<u64>,
        }
        let sql = "SELECT to_json(state)::text FROM keylatch.state";
        let state: Option<State> = self.ask(sql, &[]).await?;
        Ok(state.map_or(0, |state| state.revision.unwrap_or(1)))
    }

    /// Creates the schema, or brings it up to date. A user who may not do that goes on with the schema
    /// as it is, if that is safe.
    async fn prepare(&mut self) -> Result<(), StoreFailure> {
        if self.is_prepared {
            return Ok(());
        }
        let revision = self.revision().await?;
        if revision < REVISION {
            self.migrate_from(revision).await?;
        }
        self.is_prepared = true;
        Ok(())
    }

    async fn migrate_from(&mut self, revision: u64) -> Result<(), StoreFailure> {
        let connection = self.connect().await?;
        let Err(error) = connection.client.batch_execute(&migration()).await else {
            return Ok(());
        };
        if revision == 0 || error.code() != Some(&SqlState::INSUFFICIENT_PRIVILEGE) {
            return Err(self.failure(&error));
        }
        // From revision 2 on, the schema sees to its own commits.
        if revision >= 2 {
            return Ok(());
        }
        let commits = self.connect().await?.setting("synchronous_commit").await;
        if commits.map_err(|error| self.failure(&error))? == "off" {
            return Err(self.needs_owner("is not safe with synchronous_commit=off"));
        }
        Ok(())
    }

    /// Why a write found nothing to call.
    async fn explain_missing_schema(&mut self) -> StoreFailure {
        self.is_prepared = false;
        let schema = self.schema_name();
        match self.revision().await {
            Ok(0) => StoreFailure::new(Cause::Busy, format!("{schema} was dropped")),
            Ok(_) => unsupported(format!("{schema} is incomplete; drop it")).into(),
            Err(failure) => failure,
        }
    }

    fn needs_owner(&self, problem: &str) -> StoreFailure {
        let cure = "run `keylatch run KEY -- true` once as the schema's owner";
        let schema = self.schema_name();
        refused(format!("{schema} is out of date, and {problem}; {cure}")).into()
    }

    /// Takes in the notifications so far.
    fn read_notifications(&mut self) {
        while let Some(connection) = &mut self.connection
            && let Some(notification) = connection.waiting_notification()
        {
            self.hear(&notification);
        }
    }

    fn hear(&mut self, notification: &str) {
        for waiters in &mut self.waiters {
            self.has_news |= waiters.may_be_granted(notification);
        }
    }

    /// Whether a write can leave the older waiters out, so that its cost does not grow with them.
    fn may_skip_waiters(&self, call: &SessionCall) -> bool {
        let has_changes = !call.add.is_empty() || !call.release.is_empty();
        has_changes
            && call.watched.len() > call.add.len() + FEW_WAITERS
            && !self.has_news
            && self.last_look.elapsed() < self.at_least(FALLBACK_POLLS[1])
    }

    /// Stretches an interval between reads, so that reading thousands of waiters takes a tenth of it.
    fn at_least(&self, interval: Duration) -> Duration {
        interval.max(10 * self.look_time)
    }

    fn note_full_reply(&mut self, reply: &Reply, session: &str, asked: Instant) {
        self.waiters = Vec::from_iter(Waiters::new(&reply.claims, session));
        self.has_news = false;
        self.last_look = Instant::now();
        let is_large = reply.claims.len() > 10 * FEW_WAITERS;
        self.look_time = if is_large {
            asked.elapsed().min(FALLBACK_POLLS[1])
        } else {
            Duration::ZERO
        };
    }
}

impl Inspect for Postgres {
    async fn read_all(&mut self) -> Result<Reply, StoreFailure> {
        match self.ask("SELECT keylatch.read_all()::text", &[]).await? {
            Some(reply) => Ok(reply),
            None => self.revision().await.map(|_| Reply::default()),
        }
    }

    async fn remove(&mut self, tickets: &[u64], by: &str) -> Result<(), StoreFailure> {
        self.prepare().await?;
        let tickets = Vec::from_iter(tickets.iter().map(|ticket| *ticket as i64));
        let arguments: Arguments = &[(&tickets, Type::INT8_ARRAY), (&by, Type::TEXT)];
        let signed = "SELECT keylatch.remove($1, $2)";
        if self.query(signed, arguments).await?.is_some() {
            return Ok(());
        }
        // This user may not migrate the schema, and revision 2 cannot note who it was.
        let unsigned = "SELECT keylatch.remove($1)";
        match self.query(unsigned, &arguments[..1]).await? {
            Some(_) => Ok(()),
            None => Err(self.needs_owner("cannot end a hold")),
        }
    }
}

impl Store for Postgres {
    async fn write(&mut self, call: &SessionCall) -> Result<Reply, StoreFailure> {
        self.prepare().await?;
        self.read_notifications();
        let is_partial = self.may_skip_waiters(call);
        let text = if is_partial {
            let watched = call.add.iter().map(|(id, _)| *id).collect();
            serde_json::to_string(&SessionCall {
                watched,
                ..call.clone()
            })
        } else {
            serde_json::to_string(call)
        };
        let text = text.map_err(|error| refused(error.to_string()))?;
        let asked = Instant::now();
        let sql = "CALL keylatch.write($1, NULL)";
        let Some(reply) = self.ask::<Reply>(sql, &[(&text, Type::TEXT)]).await? else {
            return Err(self.explain_missing_schema().await);
        };
        if is_partial {
            self.waiters
                .extend(Waiters::new(&reply.claims, &call.session));
        } else {
            self.note_full_reply(&reply, &call.session, asked);
        }
        Ok(Reply {
            is_partial,
            ..reply
        })
    }

    async fn read(&mut self, session: &str, watched: &[u64]) -> Result<Reply, StoreFailure> {
        let watched = Vec::from_iter(watched.iter().map(|id| *id as i64));
        self.read_notifications();
        let asked = Instant::now();
        let arguments: Arguments = &[(&session, Type::TEXT), (&watched, Type::INT8_ARRAY)];
        let reply = self
            .ask("SELECT keylatch.read($1, $2)::text", arguments)
            .await?;
        let reply = reply.unwrap_or_default();
        self.note_full_reply(&reply, session, asked);
        Ok(reply)
    }

    /// Any role can notify, so a notification is only a reason to read.
    async fn changed(&mut self, waited: Duration, _: Duration) {
        while !self.has_news {
            let Some(connection) = &self.connection else {
                return;
            };
            let [shortest, longest] = if connection.was_notified {
                FALLBACK_POLLS
            } else {
                POLLS
            };
            let next_look = self.last_look + self.at_least((waited / 4).clamp(shortest, longest));
            let Some(connection) = &mut self.connection else {
                return;
            };
            if waited > TEST_NOTIFICATIONS_AFTER {
                connection.test_notifications();
            }
            match timeout_at(next_look, connection.next_notification()).await {
                Ok(Some(notification)) => self.hear(&notification),
                Ok(None) | Err(_) => return,
            }
        }
    }

    fn reset(&mut self) {
        if self.connection.take().is_some() {
            self.next_server = (self.next_server + 1) % self.settings.servers.len();
        }
    }
}
