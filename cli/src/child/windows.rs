//! Running a command on Windows, which has no signals and no `exec`.

use std::process::{Command, ExitStatus};
use std::time::Duration;

use super::basics::{Hold, OnLoss, not_started};
use crate::output::{FAILED, Failure};

const CHECK_EVERY: Duration = Duration::from_millis(20);

pub fn survive_file_size_limit() {}

/// A helper on Windows gets no signals, and no command inherits its keys.
pub fn prepare_helper() -> impl Fn(keylatch::raw::Ward) + Send + Sync {
    |_| ()
}

pub fn exec(command: &mut Command) -> Result<i32, Failure> {
    supervise(command, None).map(mirror)
}

/// Windows cannot interrupt one process of a console, so a loss ends the command only if it may kill.
pub fn supervise(command: &mut Command, hold: Option<Hold>) -> Result<ExitStatus, Failure> {
    // The console sends Ctrl-C to the command too; this process only has to outlive it.
    let _ = ctrlc::set_handler(|| ());
    let mut child = command
        .spawn()
        .map_err(|error| not_started(command, &error))?;
    if let Some(hold) = &hold {
        hold.started(child.id());
    }
    // Only a hold in a store can be lost, and only such a hold has a fence.
    if let Some(mut hold) = hold.filter(|hold| hold.guard.fence().is_some()) {
        while child.try_wait()?.is_none() {
            if hold.newly_lost() == Some(OnLoss::Kill) {
                child.kill()?;
            }
            std::thread::sleep(CHECK_EVERY);
        }
    }
    Ok(child.wait()?)
}

pub fn was_killed(_: ExitStatus) -> bool {
    false
}

pub fn mirror(status: ExitStatus) -> i32 {
    status.code().unwrap_or(FAILED)
}
