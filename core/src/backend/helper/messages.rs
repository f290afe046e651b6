//! What passes through the pipe: one line of JSON for each message. Both ends are of one version.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::backend::interface::{BackendError, BackendEvent, BackendRequest};
use crate::key::Key;
use crate::state::KeyInfo;

/// A message from the app. The numbers are the ids of claims and questions.
#[derive(Serialize, Deserialize)]
pub(super) enum ToHelper {
    /// The first message. The URL comes this way because others can see a process's arguments.
    Open {
        version: String,
        url: String,
        ttl: Duration,
    },
    Submit(u64, BackendRequest),
    KeepOnly(u64, Vec<Key>),
    Release(u64),
    Query(u64),
    Flush(u64),
    NamePlace,
    /// The folder of the loan of the app's one hold.
    Lend(OsString),
    Entrust(Ward),
    /// For when others have inherited the pipe, so that it does not close.
    Close,
}

/// A message from the helper.
#[derive(Serialize, Deserialize)]
pub(super) enum FromHelper {
    Event(u64, BackendEvent),
    /// A claim that was released has no more events.
    Forgotten(u64),
    /// The name by which a loan knows the store.
    Place(Result<String, BackendError>),
    /// When the holds are lost unless there is more news, on the lease clock.
    GoodUntil(Option<Duration>),
    /// The answer to a query. That to a flush has no keys.
    Answer(u64, Result<Vec<KeyInfo>, BackendError>),
}

/// A command that goes on with its app's keys if the app is killed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ward {
    pub pid: u32,
    /// Whether a loss kills it. Otherwise it is interrupted.
    pub is_killed_on_loss: bool,
}

pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// It ends with the input, or at the first line that it cannot read.
pub(super) fn read_all<T: DeserializeOwned>(input: impl Read) -> impl Iterator<Item = T> {
    BufReader::new(input)
        .lines()
        .map_while(|line| serde_json::from_str(&line.ok()?).ok())
}

/// Writes until every sender is gone.
pub(super) fn write_all(output: impl Write, messages: Receiver<impl Serialize>) -> io::Result<()> {
    let mut output = BufWriter::new(output);
    while let Ok(first) = messages.recv() {
        for message in [first].into_iter().chain(messages.try_iter()) {
            serde_json::to_writer(&mut output, &message)?;
            output.write_all(b"\n")?;
        }
        output.flush()?;
    }
    Ok(())
}
