//! `keylatch run`.

use std::process::Command;
use std::time::Duration;

use keylatch::{Error, Guard, Locks, Request};

use crate::args::{Directory, Run};
use crate::child;
use crate::output::{Failure, note};

/// `EX_TEMPFAIL`: trying again later may work.
const TIMED_OUT: i32 = 75;

impl Directory {
    pub fn open(&self) -> Result<Locks, Error> {
        self.dir.as_ref().map_or_else(Locks::in_default_directory, Locks::in_directory)
    }
}

pub fn main(args: Run) -> Result<i32, Failure> {
    let locks = args.directory.open()?;
    // The arguments could hold secrets, so others see only the program.
    let label = args.label.unwrap_or_else(|| args.command[0].to_string_lossy().into());
    let mut request = locks.request(&args.keys).label(&label);
    if args.shared {
        request = request.shared();
    }
    if let Some(limit) = args.limit {
        request = request.limit(limit);
    }
    let guard = acquire_within(request, args.timeout).map_err(|error| match error {
        Error::Timeout { .. } => {
            Failure { code: TIMED_OUT, message: format!("{error}; try again, or raise --timeout") }
        }
        other => other.into(),
    })?;
    let status = child::supervise(Command::new(&args.command[0]).args(&args.command[1..]))?;
    guard.release();
    Ok(child::mirror(status))
}

/// Takes the keys, and says on stderr for whom it waits.
pub fn acquire<'a>(request: Request<'a, '_>) -> Result<Guard<'a>, Error> {
    acquire_within(request, None)
}

fn acquire_within<'a>(
    request: Request<'a, '_>,
    timeout: Option<Duration>,
) -> Result<Guard<'a>, Error> {
    match request.clone().timeout(Duration::ZERO).lock() {
        Err(Error::Timeout { blockers, .. }) if timeout != Some(Duration::ZERO) => {
            blockers.iter().for_each(|key| note(format_args!("waiting for {key}")));
            request.timeout(timeout.unwrap_or(Duration::MAX)).lock()
        }
        outcome => outcome,
    }
}
