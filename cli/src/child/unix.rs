//! Becoming a command, and ending as one has, on Unix.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use keylatch::raw::Ward;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getpid, getppid, getsid};

use super::basics::not_started;
use super::family::Family;
use super::supervisor::STOPS;
use crate::output::CommandFailure;

/// Unlike ignoring the signal, this is not inherited.
fn survive(signal: Signal) {
    let _ = signal_hook::flag::register(signal as i32, Arc::new(AtomicBool::new(false)));
}

/// Turns the limit on a file's size into an error from the write.
pub fn survive_file_size_limit() {
    survive(Signal::SIGXFSZ);
}

/// Makes this process outlast a signal to its whole job, since its app may still be cleaning up.
/// Returns the function that stops a command whose keys are lost after its `keylatch run` was killed.
pub fn prepare_helper() -> impl Fn(Ward) + Send + Sync {
    for signal in STOPS {
        survive(signal);
    }
    let app = getppid();
    move |ward| {
        let command = Pid::from_raw(ward.pid as i32);
        // If a stranger has the command's id by now, it is almost surely in another session.
        if getppid() == app || getsid(Some(command)) != getsid(None) {
            return;
        }
        if ward.is_killed_on_loss {
            Family::of(command).kill();
        } else {
            Family::of(command).interrupt_once();
        }
    }
}

/// Replaces this process with the command.
pub fn exec(command: &mut Command) -> Result<i32, CommandFailure> {
    let error = command.exec();
    Err(not_started(command, &error))
}

/// Replaces this process with a program which, on Linux, is killed when our parent ends.
pub fn exec_tied(words: &[OsString]) -> Result<i32, CommandFailure> {
    let (program, args) = words.split_first().ok_or("name a program")?;
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
    exec(Command::new(program).args(args))
}

pub fn was_killed(status: ExitStatus) -> bool {
    status.signal().is_some()
}

/// Ends as the command ended, so that a shell sees an interrupt as one.
pub fn mirror(status: ExitStatus) -> i32 {
    // A container's first process cannot die of a signal of its own.
    let can_die = getpid().as_raw() != 1 && !status.core_dumped();
    if let Some(signal) = status.signal().filter(|_| can_die) {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    status.code().unwrap_or(128 + status.signal().unwrap_or(0))
}
