//! `keylatch run`.

use std::process::Command;
use std::sync::Arc;

use keylatch::raw::{Helper, HelperSettings, share_claims_with_children};
use keylatch::{Error, Locks};

use crate::args::Run;
use crate::child::{self, OnLoss};
use crate::locks::{Location, acquire};
use crate::output::Failure;

/// `EX_TEMPFAIL`: trying again later may work.
const TIMED_OUT: i32 = 75;
const LOST: i32 = 76;

pub fn main(args: Run) -> Result<i32, Failure> {
    // The command keeps the keys if this process is killed. In a store, a helper renews them for it.
    share_claims_with_children();
    let locks = match args.place.location() {
        Location::Directory(path) => {
            path.map_or_else(Locks::in_default_directory, Locks::in_directory)?
        }
        Location::Store(url) => {
            let settings = HelperSettings { program: child::own_program(), url, ttl: args.ttl };
            Locks::with_backend(Arc::new(Helper::new(&settings)))
        }
    };
    // The arguments could hold secrets, so others see only the program.
    let label = args.label.unwrap_or_else(|| args.command[0].to_string_lossy().into());
    let mut request = locks.request(&args.keys).label(&label);
    if args.shared {
        request = request.shared();
    }
    if let Some(limit) = args.limit {
        request = request.limit(limit);
    }
    if let Some(timeout) = args.timeout {
        request = request.timeout(timeout);
    }
    let guard = acquire(request).map_err(|error| match error {
        Error::Timeout { .. } => {
            Failure { code: TIMED_OUT, message: format!("{error}; try again, or raise --timeout") }
        }
        other => other.into(),
    })?;

    let mut command = Command::new(child::find_program(&args.command[0]));
    command.args(&args.command[1..]).env_remove("KEYLATCH_FENCE");
    command.envs(guard.fence().map(|fence| ("KEYLATCH_FENCE", fence.to_string())));
    let on_loss = if args.kill_on_loss { OnLoss::Kill } else { OnLoss::Interrupt };
    let status = child::supervise(&mut command, Some((&guard, on_loss)))?;
    guard.check().map_err(|error| Failure { code: LOST, message: error.to_string() })?;
    drop(guard);
    drop(locks);
    Ok(child::mirror(status))
}
