//! The app's end of the pipe.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use super::messages::{FromHelper, ToHelper, VERSION, read_all, write_all};
use crate::backend::interface::{
    Backend, BackendClaim, BackendError, BackendErrorKind, BackendEvent, BackendRequest, Listener,
    QueryReply,
};
use crate::fork::UnsharedFile;
use crate::key::Key;
use crate::platform::lock;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct HelperSettings {
    /// The `keylatch` executable.
    pub program: PathBuf,
    pub url: String,
    pub ttl: Duration,
}

/// It starts the helper on first use, and again if that has died. Dropping it waits for the helper to
/// release everything and end.
pub struct Helper {
    settings: HelperSettings,
    current: Mutex<Option<Arc<Connection>>>,
}

struct Connection {
    outgoing: Sender<ToHelper>,
    /// `None` once the helper has ended.
    open: Mutex<Option<Open>>,
    has_ended: Condvar,
}

#[derive(Default)]
struct Open {
    last_id: u64,
    listeners: HashMap<u64, Listener>,
    queries: HashMap<u64, QueryReply>,
}

const ENDED: &str = "keylatch's helper process has ended";

fn ended() -> BackendError {
    BackendError::new(BackendErrorKind::Unreachable, ENDED)
}

impl Helper {
    pub fn new(settings: &HelperSettings) -> Self {
        Self { settings: settings.clone(), current: Mutex::default() }
    }

    fn connection(&self) -> Result<Arc<Connection>, BackendError> {
        let mut current = lock(&self.current);
        if let Some(connection) =
            current.as_ref().filter(|connection| lock(&connection.open).is_some())
        {
            return Ok(connection.clone());
        }
        let started = start(&self.settings).map_err(|error| {
            let why = format!(
                "cannot start {:?}, which reaches the store: {error}; reinstall keylatch",
                self.settings.program
            );
            BackendError::new(BackendErrorKind::Refused, why)
        });
        Ok(current.insert(started?).clone())
    }
}

fn start(HelperSettings { program, url, ttl }: &HelperSettings) -> io::Result<Arc<Connection>> {
    let mut input = None;
    // A forked child must not keep the pipe open, or the helper would not see its app die.
    let pipe = UnsharedFile::open(|| {
        let (reader, writer) = io::pipe()?;
        input = Some(reader);
        Ok(into_file(writer))
    })?;
    let mut command = Command::new(program);
    command.arg("helper").stdin(input.map_or_else(Stdio::null, Stdio::from)).stdout(Stdio::piped());
    // Ctrl-C is for the app, which may go on holding while it cleans up.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    #[cfg(windows)]
    {
        const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
        std::os::windows::process::CommandExt::creation_flags(
            &mut command,
            CREATE_NEW_PROCESS_GROUP,
        );
    }
    let child = command.spawn()?;
    pipe.share_if_asked()?;

    let (outgoing, messages) = channel();
    let _ = outgoing.send(ToHelper::Open { version: VERSION.into(), url: url.clone(), ttl: *ttl });
    let connection = Arc::new(Connection {
        outgoing,
        open: Mutex::new(Some(Open::default())),
        has_ended: Condvar::new(),
    });
    let (thread, receiver) =
        (|| std::thread::Builder::new().name("keylatch".into()), connection.clone());
    thread().spawn(move || write_all(&*pipe, messages))?;
    thread().spawn(move || receiver.receive(child))?;
    Ok(connection)
}

#[cfg(unix)]
fn into_file(pipe: io::PipeWriter) -> File {
    std::os::fd::OwnedFd::from(pipe).into()
}

#[cfg(windows)]
fn into_file(pipe: io::PipeWriter) -> File {
    std::os::windows::io::OwnedHandle::from(pipe).into()
}

impl Connection {
    fn receive(&self, mut child: Child) {
        for message in child.stdout.take().into_iter().flat_map(read_all) {
            match message {
                FromHelper::Event(id, event) => {
                    let listener =
                        lock(&self.open).as_ref().and_then(|open| open.listeners.get(&id).cloned());
                    listener.into_iter().for_each(|listener| listener(event.clone()));
                }
                FromHelper::Claims(id, claims) => {
                    let reply = lock(&self.open).as_mut().and_then(|open| open.queries.remove(&id));
                    if let Some(reply) = reply {
                        reply(claims);
                    }
                }
            }
        }
        let Open { listeners, queries, .. } = lock(&self.open).take().unwrap_or_default();
        self.has_ended.notify_all();
        listeners.into_values().for_each(|listener| listener(BackendEvent::Lost(ENDED.into())));
        queries.into_values().for_each(|reply| reply(Err(ended())));
        let _ = child.kill();
        let _ = child.wait();
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        if let Some(connection) = lock(&self.current).take() {
            let _ = connection.outgoing.send(ToHelper::Close);
            drop(connection.has_ended.wait_while(lock(&connection.open), |open| open.is_some()));
        }
    }
}

impl Backend for Helper {
    fn submit(
        &self,
        request: BackendRequest,
        listener: Listener,
    ) -> Result<Box<dyn BackendClaim>, BackendError> {
        let connection = self.connection()?;
        let mut open = lock(&connection.open);
        let Open { last_id, listeners, .. } = open.as_mut().ok_or_else(ended)?;
        *last_id += 1;
        listeners.insert(*last_id, listener);
        let _ = connection.outgoing.send(ToHelper::Submit(*last_id, request));
        Ok(Box::new(HelperClaim { id: *last_id, connection: connection.clone() }))
    }

    fn query(&self, reply: QueryReply) {
        let connection = match self.connection() {
            Ok(connection) => connection,
            Err(error) => return reply(Err(error)),
        };
        let mut open = lock(&connection.open);
        let Some(Open { last_id, queries, .. }) = open.as_mut() else {
            drop(open);
            return reply(Err(ended()));
        };
        *last_id += 1;
        queries.insert(*last_id, reply);
        let _ = connection.outgoing.send(ToHelper::Query(*last_id));
    }
}

struct HelperClaim {
    id: u64,
    connection: Arc<Connection>,
}

impl BackendClaim for HelperClaim {
    fn keep_only(&self, keys: &[Key]) {
        let _ = self.connection.outgoing.send(ToHelper::KeepOnly(self.id, keys.to_vec()));
    }
}

impl Drop for HelperClaim {
    fn drop(&mut self) {
        let _ = self.connection.outgoing.send(ToHelper::Release(self.id));
        let _listener =
            lock(&self.connection.open).as_mut().and_then(|open| open.listeners.remove(&self.id));
    }
}
