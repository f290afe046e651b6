//! Keeping changes from outrunning the local state.
//!
//! Plain Terraform frees a slot only when it has written a change's result to the state, so a kill
//! leaves at most one object unrecorded for each slot. With raised parallelism the proxy owns the
//! slots, and must do the same. It sees each write by the state's `serial`, which rises by one.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use keylatch::raw::lock;

use super::turns::Ticket;
use crate::say::debug;

const POLL_EVERY: Duration = Duration::from_millis(1);

/// How long a write may take to show. A large state gets more for each megabyte.
const PATIENCE: Duration = Duration::from_millis(500);
const PATIENCE_PER_MEGABYTE: Duration = Duration::from_millis(500);

/// The serial is among the first few fields.
const HEAD_BYTES: u64 = 512;

/// The state file, and the slots of the changes that it does not have yet.
#[derive(Clone)]
pub struct StateFile(Arc<Mutex<Watch>>);

/// A local state file, and the finished changes that it may not have yet.
struct Watch {
    path: PathBuf,
    serial: u64,
    largest_size: u64,
    unrecorded: VecDeque<Ticket>,
    last_progress: Instant,
    /// False after writes have failed to show, until one does. OpenTofu writes only now and then.
    is_written_often: bool,
    is_polled: bool,
}

impl StateFile {
    pub fn new(path: PathBuf) -> Self {
        Self(Arc::new(Mutex::new(Watch {
            serial: read_serial(&path).unwrap_or(0),
            largest_size: 0,
            path,
            unrecorded: VecDeque::new(),
            last_progress: Instant::now(),
            is_written_often: true,
            is_polled: false,
        })))
    }

    /// Keeps a change's slot until the state has its result. Call it before Terraform gets the reply.
    pub fn free_when_recorded(&self, ticket: Ticket) {
        let mut watch = lock(&self.0);
        watch.look();
        if !watch.is_written_often {
            return;
        }
        if watch.unrecorded.is_empty() {
            watch.last_progress = Instant::now();
        }
        watch.unrecorded.push_back(ticket);
        if !watch.is_polled {
            watch.is_polled = true;
            tokio::spawn(self.clone().poll());
        }
    }

    async fn poll(self) {
        loop {
            tokio::time::sleep(POLL_EVERY).await;
            let mut watch = lock(&self.0);
            watch.look();
            if watch.last_progress.elapsed() > watch.patience() {
                debug("the state is not written after each change, so slots do not wait for it");
                watch.is_written_often = false;
                watch.unrecorded.clear();
            }
            if watch.unrecorded.is_empty() {
                watch.is_polled = false;
                return;
            }
        }
    }
}

impl Watch {
    /// Frees a slot for each write since the last look.
    fn look(&mut self) {
        let size = self.path.metadata().map_or(0, |found| found.len());
        self.largest_size = self.largest_size.max(size);
        let Some(serial) = read_serial(&self.path).filter(|serial| *serial > self.serial) else {
            return;
        };
        let recorded = self.unrecorded.len().min((serial - self.serial) as usize);
        self.unrecorded.drain(..recorded);
        self.serial = serial;
        self.last_progress = Instant::now();
        self.is_written_often = true;
    }

    fn patience(&self) -> Duration {
        PATIENCE + PATIENCE_PER_MEGABYTE.mul_f64(self.largest_size as f64 / 1e6)
    }
}

/// `None` while the file is missing or empty. Terraform empties it for each write.
fn read_serial(path: &Path) -> Option<u64> {
    let file = File::open(path).ok()?;
    let mut head = Vec::new();
    file.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    let head = String::from_utf8_lossy(&head);
    let (_, rest) = head.split_once("\"serial\":")?;
    let (number, _) = rest.split_once(',')?;
    number.trim().parse().ok()
}
