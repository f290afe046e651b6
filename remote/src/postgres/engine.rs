//! Each call is one unnamed statement, which a pooler in transaction mode can carry.

use std::future::poll_fn;
use std::time::Duration;

use keylatch::backend::BackendError;
use serde::Deserialize;
use tokio::sync::mpsc::{Receiver, channel};
use tokio::task::AbortHandle;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client};
use url::Url;

use super::settings::Settings;
use super::waiters::Waiters;
use crate::store::{
    Call, Reply, Store, StoredClaim, check_version, refused, unreachable, unsupported, with_causes,
};

/// Creating it races even with `IF NOT EXISTS`. This runs as one transaction.
const CREATE_SCHEMA: &str = concat!(
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT pg_advisory_xact_lock(hashtext('keylatch schema'));
    DO $create$ BEGIN
    IF EXISTS (SELECT FROM pg_tables WHERE schemaname = 'keylatch' AND tablename = 'state') THEN RETURN; END IF;
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'keylatch') THEN CREATE SCHEMA keylatch; END IF;",
    include_str!("schema.sql"),
    "END $create$"
);

/// The shortest and the longest time between two reads: without notifications, and with them.
const POLLS: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(100)];
const FALLBACK_POLLS: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];

pub struct Postgres {
    settings: Settings,
    connection: Option<Connection>,
    /// `None` if nothing waits.
    waiters: Option<Waiters>,
}

struct Connection {
    client: Client,
    task: AbortHandle,
    notifications: Receiver<String>,
    is_listening: bool,
    /// A pooler drops notifications, so they count only once one has arrived.
    was_notified: bool,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

impl Postgres {
    pub fn new(url: &Url) -> Result<Self, BackendError> {
        Ok(Self { settings: Settings::new(url)?, connection: None, waiters: None })
    }

    /// The server and the database, which together are one store.
    pub fn place_name(&self) -> String {
        format!("{}/{}", self.settings.name, self.settings.config.get_dbname().unwrap_or_default())
    }

    async fn connect(&mut self) -> Result<&mut Connection, tokio_postgres::Error> {
        let connection =
            match self.connection.take().filter(|connection| !connection.client.is_closed()) {
                Some(connection) => connection,
                None => {
                    let (client, mut connection) =
                        self.settings.config.connect(self.settings.tls.clone()).await?;
                    let (sender, notifications) = channel(1024);
                    let task = tokio::spawn(async move {
                        while let Some(Ok(message)) =
                            poll_fn(|cx| connection.poll_message(cx)).await
                        {
                            if let AsyncMessage::Notification(notification) = message {
                                // An idle client reads none. A waiter that misses one still polls.
                                let _ = sender.try_send(notification.payload().to_owned());
                            }
                        }
                    });
                    Connection {
                        client,
                        task: task.abort_handle(),
                        notifications,
                        is_listening: false,
                        was_notified: false,
                    }
                }
            };
        Ok(self.connection.insert(connection))
    }

    /// `None` if there is no schema yet.
    async fn ask(
        &mut self,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Option<Reply>, BackendError> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }
        let rows = async {
            let connection = self.connect().await?;
            if !connection.is_listening {
                // Through a pooler it fails or does nothing, and waiters poll.
                let _ = connection.client.batch_execute("LISTEN keylatch").await;
                connection.is_listening = true;
            }
            connection.client.query_typed(sql, parameters).await
        };
        let rows = match rows.await {
            Err(error)
                if [SqlState::INVALID_SCHEMA_NAME, SqlState::UNDEFINED_FUNCTION]
                    .iter()
                    .any(|code| error.code() == Some(code)) =>
            {
                return Ok(None);
            }
            rows => rows.map_err(|error| self.explain(&error))?,
        };
        let text: &str = rows.first().and_then(|row| row.try_get(0).ok()).unwrap_or_default();
        let damaged = |error| {
            unsupported(format!(
                "the schema keylatch on {} is damaged: {error}",
                self.settings.name
            ))
        };
        let header: Header = serde_json::from_str(text).map_err(damaged)?;
        check_version(&format!("the schema keylatch on {}", self.settings.name), header.version)?;
        serde_json::from_str(text).map(Some).map_err(damaged)
    }

    fn watch(&mut self, reply: Reply, session: &str) -> Reply {
        // A reply with one claim has only the session's own, which holds.
        self.waiters = (reply.claims.len() > 1).then(|| Waiters::new(&reply.claims, session));
        reply
    }

    /// For a call whose reply will have all that the notifications so far could tell.
    fn forget_news(&mut self) {
        while self
            .connection
            .as_mut()
            .is_some_and(|connection| connection.notifications.try_recv().is_ok())
        {}
    }

    /// Fails if a newer keylatch has made the schema, and its functions differ from ours.
    async fn check_schema(&mut self) -> Result<(), BackendError> {
        let version = async {
            self.connect()
                .await?
                .client
                .query_typed("SELECT version FROM keylatch.state", &[])
                .await
        };
        match version.await.ok().and_then(|rows| rows.first()?.try_get::<_, i32>(0).ok()) {
            Some(version) => check_version(
                &format!("the schema keylatch on {}", self.settings.name),
                version as u64,
            ),
            None => Ok(()),
        }
    }

    fn explain(&self, error: &tokio_postgres::Error) -> BackendError {
        let message = format!(
            "cannot lock on {}: {}",
            self.settings.name,
            error.as_db_error().map_or_else(|| with_causes(error), |error| error.message().into())
        );
        // Connection trouble, a lack of resources, a shutdown, a rolled-back transaction, or a replica.
        let may_pass = |code: &str| {
            ["08", "53", "57", "40", "25006"].iter().any(|class| code.starts_with(class))
        };
        match error.code() {
            Some(code) if !may_pass(code.code()) => refused(message),
            _ => unreachable(message),
        }
    }
}

impl Store for Postgres {
    async fn write(&mut self, call: &Call) -> Result<Reply, BackendError> {
        const WRITE: &str = "CALL keylatch.write($1, NULL)";
        let (session, call) = (&call.session, serde_json::to_string(call));
        let call = call.map_err(|error| refused(error.to_string()))?;
        self.forget_news();
        if let Some(reply) = self.ask(WRITE, &[(&call, Type::TEXT)]).await? {
            return Ok(self.watch(reply, session));
        }
        self.check_schema().await?;
        let created =
            async { self.connect().await?.client.batch_execute(CREATE_SCHEMA).await }.await;
        created.map_err(|error| self.explain(&error))?;
        let reply = self.ask(WRITE, &[(&call, Type::TEXT)]).await?;
        reply.map(|reply| self.watch(reply, session)).ok_or_else(|| {
            unsupported(format!(
                "the schema keylatch on {} lacks its functions; drop it",
                self.settings.name
            ))
        })
    }

    async fn read(&mut self, session: &str, watched: &[u64]) -> Result<Reply, BackendError> {
        let watched = Vec::from_iter(watched.iter().map(|id| *id as i64));
        self.forget_news();
        let parameters: Parameters = &[(&session, Type::TEXT), (&watched, Type::INT8_ARRAY)];
        let reply = self.ask("SELECT keylatch.read($1, $2)::text", parameters).await?;
        Ok(self.watch(reply.unwrap_or_default(), session))
    }

    async fn read_all(&mut self) -> Result<Vec<StoredClaim>, BackendError> {
        match self.ask("SELECT keylatch.read_all()::text", &[]).await? {
            Some(reply) => Ok(reply.claims),
            None => self.check_schema().await.map(|()| Vec::new()),
        }
    }

    /// Any role can notify, so a notification is only a reason to read.
    async fn changed(&mut self, waited: Duration, _: Duration) {
        let Some(connection) = &mut self.connection else { return };
        let [shortest, longest] = if connection.was_notified { FALLBACK_POLLS } else { POLLS };
        let notified = async {
            while let Some(ticket) = connection.notifications.recv().await {
                connection.was_notified = true;
                if self.waiters.as_mut().is_some_and(|waiters| waiters.may_be_granted(&ticket)) {
                    return;
                }
            }
        };
        let _ = tokio::time::timeout((waited / 4).clamp(shortest, longest), notified).await;
    }

    fn reset(&mut self) {
        self.connection = None;
    }
}
