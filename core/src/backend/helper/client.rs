//! The [`Backend`] that an app uses to reach its helper.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::connection::Connection;
use super::messages::{ToHelper, VERSION, Ward};
use super::process;
use crate::backend::clock::{FLUSH_TIME, answer_time};
use crate::backend::interface::{
    Backend, BackendClaim, BackendError, BackendErrorKind, BackendRequest, Listener, QueryReply,
};
use crate::backend::loan::{Borrower, Loan};
use crate::key::Key;
use crate::platform::lock;

/// How long a table that is dropped waits for its helper. The helper goes on trying after that.
const DROP_TIME: Duration = Duration::from_secs(1);

/// The helper gives up by itself. This much more is for a helper that has stopped.
const SLACK: Duration = Duration::from_secs(1);

/// What a helper is started with.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct HelperSettings {
    /// The `keylatch` executable.
    pub program: PathBuf,
    pub url: String,
    pub ttl: Duration,
}

/// A store, reached through a helper process. It starts the helper on first use, and again if that has
/// died or was closed.
pub struct Helper {
    settings: HelperSettings,
    current: Mutex<Option<Arc<Connection>>>,
}

impl Helper {
    pub fn new(settings: &HelperSettings) -> Self {
        Self {
            settings: settings.clone(),
            current: Mutex::default(),
        }
    }

    /// The same store, with the loans that this process was given for it.
    pub fn with_loans(self: Arc<Self>) -> Borrower {
        let helper = self.clone();
        let name_place = move || helper.connection()?.place(answer_time(Duration::ZERO));
        Borrower::naming_later(self, Box::new(name_place))
    }

    /// Gives a loan of this process's one hold the lease's deadline. The helper then keeps that up to
    /// date, even if this process is stopped or killed.
    pub fn lend(&self, loan: &Loan) -> io::Result<()> {
        // A hold whose keys are all borrowed has no lease of its own.
        let Some(connection) = lock(&self.current).clone() else {
            return Ok(());
        };
        if let Some(deadline) = connection.good_until() {
            loan.folder.set_deadline(deadline)?;
        }
        connection.send(ToHelper::Lend(loan.folder.0.clone().into()));
        Ok(())
    }

    /// Names the command that the helper must stop if this process dies and its keys are then lost.
    pub fn entrust(&self, ward: Ward) {
        if let Some(connection) = &*lock(&self.current) {
            connection.send(ToHelper::Entrust(ward));
        }
    }

    fn connection(&self) -> Result<Arc<Connection>, BackendError> {
        let mut current = lock(&self.current);
        if let Some(connection) = &*current
            && !connection.has_ended()
        {
            return Ok(connection.clone());
        }
        let HelperSettings { program, url, ttl } = &self.settings;
        let started = process::start(program);
        let opened = started.and_then(|(child, pipe)| Connection::open(child, pipe, *ttl));
        let connection = opened.map_err(|error| {
            let why = format!(
                "cannot start {program:?}, which reaches the store: {error}; reinstall keylatch"
            );
            BackendError::new(BackendErrorKind::Refused, why)
        })?;
        connection.send(ToHelper::Open {
            version: VERSION.into(),
            url: url.clone(),
            ttl: *ttl,
        });
        Ok(current.insert(connection).clone())
    }

    fn close_within(&self, patience: Duration) {
        let connection = lock(&self.current).take();
        if let Some(connection) = connection {
            connection.close(patience);
        }
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.close_within(DROP_TIME);
    }
}

impl Backend for Helper {
    fn submit(
        &self,
        request: BackendRequest,
        listener: Listener,
    ) -> Result<Box<dyn BackendClaim>, BackendError> {
        let connection = self.connection()?;
        let id = connection.add_claim(listener)?;
        connection.send(ToHelper::Submit(id, request));
        Ok(Box::new(HelperClaim { id, connection }))
    }

    fn query(&self, reply: QueryReply) {
        let patience = answer_time(Duration::ZERO) + SLACK;
        match self.connection() {
            Ok(connection) => connection.ask(ToHelper::Query, patience, reply),
            Err(error) => reply(Err(error)),
        }
    }

    fn flush(&self, done: Box<dyn FnOnce() + Send>) {
        let Some(connection) = lock(&self.current).clone() else {
            return done();
        };
        connection.ask(ToHelper::Flush, FLUSH_TIME, Box::new(|_| done()));
    }

    fn close(&self) {
        self.close_within(FLUSH_TIME);
    }
}

/// A claim that the helper keeps. Dropping it releases it.
struct HelperClaim {
    id: u64,
    connection: Arc<Connection>,
}

impl BackendClaim for HelperClaim {
    fn keep_only(&self, keys: &[Key]) {
        self.connection
            .send(ToHelper::KeepOnly(self.id, keys.to_vec()));
    }

    fn loss(&self) -> Option<String> {
        self.connection.loss_of(self.id)
    }
}

impl Drop for HelperClaim {
    fn drop(&mut self) {
        self.connection.release(self.id);
    }
}
