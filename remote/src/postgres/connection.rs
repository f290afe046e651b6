//! One connection to a server that can write, and the notifications that arrive on it.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::{Receiver, channel};
use tokio::task::AbortHandle;
use tokio_postgres::{AsyncMessage, Client};

use super::settings::{Server, Settings};
use crate::retry::{Cause, StoreFailure};
use crate::store::with_causes;

/// An open connection. Dropping it closes the connection.
pub struct Connection {
    pub client: Client,
    notifications: Receiver<String>,
    /// A pooler drops notifications, so they count only once one has arrived.
    pub was_notified: bool,
    has_tested_notifications: bool,
    settings: Arc<Settings>,
    /// Which of the servers it is.
    index: usize,
    task: AbortHandle,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Connection {
    /// Tries the servers in turn. `next_server` moves on before each try, so that a server which keeps
    /// this call waiting until it is given up does not come first again.
    pub async fn open(
        settings: &Arc<Settings>,
        next_server: &mut usize,
    ) -> Result<Self, StoreFailure> {
        let mut failure = StoreFailure::silence();
        for _ in 0..settings.servers.len() {
            let index = *next_server;
            *next_server = (index + 1) % settings.servers.len();
            let limit = settings.servers[index]
                .connect_timeout
                .unwrap_or(Duration::MAX);
            match tokio::time::timeout(limit, Self::open_one(settings, index)).await {
                Ok(Ok(connection)) => {
                    *next_server = index;
                    return Ok(connection);
                }
                Ok(Err(refusal)) if refusal.cause == Cause::Refusal => return Err(refusal),
                Ok(Err(other)) => failure = other,
                Err(_) => {}
            }
        }
        Err(failure)
    }

    async fn open_one(settings: &Arc<Settings>, index: usize) -> Result<Self, StoreFailure> {
        let failed = |error| explain(settings, &error);
        let Server { config, tls, .. } = &settings.servers[index];
        let (client, mut socket) = config.connect(tls.clone()).await.map_err(failed)?;
        let (sender, notifications) = channel(1024);
        let task = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| socket.poll_message(cx)).await {
                if let AsyncMessage::Notification(notification) = message {
                    // An idle client reads none. A waiter that misses one still polls.
                    let _ = sender.try_send(notification.payload().to_owned());
                }
            }
        });
        let connection = Self {
            client,
            notifications,
            was_notified: false,
            has_tested_notifications: false,
            settings: settings.clone(),
            index,
            task: task.abort_handle(),
        };
        let has_other_servers = settings.servers.len() > 1;
        if has_other_servers && connection.is_read_only().await.map_err(failed)? {
            let why = format!("cannot lock on {}: the server is read-only", settings.name);
            return Err(StoreFailure::new(Cause::NoConnection, why));
        }
        // Through a pooler it fails or does nothing, and waiters poll.
        let _ = connection.client.batch_execute("LISTEN keylatch").await;
        Ok(connection)
    }

    async fn is_read_only(&self) -> Result<bool, tokio_postgres::Error> {
        Ok(self.setting("transaction_read_only").await? == "on")
    }

    /// The value of one of the server's settings.
    pub async fn setting(&self, name: &str) -> Result<String, tokio_postgres::Error> {
        let sql = format!("SHOW {name}");
        let rows = self.client.query_typed(&sql, &[]).await?;
        rows.first().map_or(Ok(String::new()), |row| row.try_get(0))
    }

    /// `None` once the connection has closed.
    pub async fn next_notification(&mut self) -> Option<String> {
        let notification = self.notifications.recv().await?;
        self.was_notified = true;
        Some(notification)
    }

    pub fn waiting_notification(&mut self) -> Option<String> {
        let notification = self.notifications.try_recv().ok()?;
        self.was_notified = true;
        Some(notification)
    }

    /// Finds out, once, whether notifications arrive. It sends one from a second connection, because a
    /// client's own notification reaches it even through a pooler.
    pub fn test_notifications(&mut self) {
        if self.was_notified || self.has_tested_notifications {
            return;
        }
        self.has_tested_notifications = true;
        let settings = self.settings.clone();
        let index = self.index;
        tokio::spawn(async move {
            if let Ok(other) = Self::open_one(&settings, index).await {
                let _ = other.client.batch_execute("NOTIFY keylatch").await;
            }
        });
    }
}

pub fn explain(settings: &Settings, error: &tokio_postgres::Error) -> StoreFailure {
    let (cause, why) = match error.as_db_error() {
        Some(error) => (
            Cause::of_sql_state(error.code().code()),
            error.message().into(),
        ),
        None => (Cause::NoConnection, with_causes(error)),
    };
    StoreFailure::new(cause, format!("cannot lock on {}: {why}", settings.name))
}
