//! Running a command on Windows, which has no signals and no `exec`.

use std::process::{Command, ExitStatus};
use std::time::Duration;

use super::basics::not_started;
use super::hold::{Hold, OnLoss};
use crate::output::{CommandFailure, FAILED};

const CHECK_EVERY: Duration = Duration::from_millis(20);

pub fn survive_file_size_limit() {}

/// A helper on Windows gets no signals, and no command inherits its keys.
pub fn prepare_helper() -> impl Fn(keylatch::raw::Ward) + Send + Sync {
    |_| ()
}

pub fn exec(command: &mut Command) -> Result<i32, CommandFailure> {
    supervise(command, None).map(mirror)
}

/// Windows has no signals to listen to. Ctrl-C ends a wait by ending the process.
pub struct Listener;

impl Listener {
    pub fn start() -> std::io::Result<Self> {
        Ok(Self)
    }

    pub fn unless_signalled<F: Future>(&mut self, future: F) -> Result<F::Output, ExitStatus> {
        Ok(pollster::block_on(future))
    }
}

/// Windows cannot interrupt one process of a console, so a loss ends the command only if it may kill.
pub fn supervise(
    command: &mut Command,
    hold: Option<(Hold, Listener)>,
) -> Result<ExitStatus, CommandFailure> {
    // The console sends Ctrl-C to the command too; this process only has to outlive it.
    let _ = ctrlc::set_handler(|| ());
    let mut child = command
        .spawn()
        .map_err(|error| not_started(command, &error))?;
    if let Some((mut hold, _)) = hold {
        hold.started(child.id());
        loop {
            if child.try_wait()?.is_some() {
                let has_loan_ended = hold.end_loan()?;
                if has_loan_ended {
                    break;
                }
            }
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
