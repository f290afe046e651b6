//! Running a command as if it had been started directly: the same streams, signals and exit.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use keylatch::Guard;

use crate::output::{Failure, note};

/// The codes that a shell uses.
pub const NOT_FOUND: i32 = 127;
const CANNOT_RUN: i32 = 126;

/// What happens to a command whose keys are lost.
#[derive(Clone, Copy, PartialEq)]
pub enum OnLoss {
    /// Once. Killing Terraform would strand its state lock, and a second interrupt aborts it.
    Interrupt,
    Kill,
}

/// Without `/proc`, the name that started this process is the best guess.
pub fn own_program() -> PathBuf {
    std::env::current_exe()
        .unwrap_or_else(|_| std::env::args_os().next().unwrap_or_default().into())
}

/// Windows itself looks only for `.exe`, so `npm` would not find `npm.cmd`.
pub fn find_program(name: &OsStr) -> PathBuf {
    cfg!(windows).then(|| which::which(name).ok()).flatten().unwrap_or_else(|| name.into())
}

fn not_started(command: &Command, error: &io::Error) -> Failure {
    let code = if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
    Failure {
        code,
        message: format!(
            "cannot run {:?}: {error}; check the name and PATH",
            command.get_program()
        ),
    }
}

/// What to do to the command, the first time that this sees its keys lost.
fn newly_lost(hold: &mut Option<(&Guard, OnLoss)>) -> Option<OnLoss> {
    let (_, action) = hold.take_if(|(guard, _)| guard.is_lost())?;
    note(if action == OnLoss::Kill {
        "lost the keys; killing the command"
    } else {
        "lost the keys; interrupting the command"
    });
    Some(action)
}

pub use os::{exec, mirror, supervise, survive_file_size_limit};

#[cfg(unix)]
mod os {
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    use std::process::{Child, Stdio};

    use rustix::process::{Pid, Signal, getpid, kill_process};
    use signal_hook::consts::{
        SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ,
    };
    use signal_hook::iterator::Signals;

    use super::*;

    /// Turns that limit into an error from the write. Unlike ignoring the signal, this is not inherited.
    pub fn survive_file_size_limit() {
        let _ = signal_hook::flag::register(
            SIGXFSZ,
            std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false)),
        );
    }

    /// Replaces this process with the command.
    pub fn exec(command: &mut Command) -> Result<i32, Failure> {
        let error = command.exec();
        Err(not_started(command, &error))
    }

    /// Runs the command to its end, and passes on the signals that were for this process alone.
    pub fn supervise(
        command: &mut Command,
        mut hold: Option<(&Guard, OnLoss)>,
    ) -> Result<ExitStatus, Failure> {
        // The command starts before the handlers do, so that it inherits what `nohup` or a script's
        // `&` ignores. The witness starts after them, so that it ignores none of these signals.
        let mut child = command.spawn().map_err(|error| not_started(command, &error))?;
        let mut signals =
            Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
        let mut witness = Witness::new();
        if let Some((guard, _)) = hold {
            // Only to wake the loop.
            guard.on_loss(|| _ = kill_process(getpid(), Signal::CHILD));
        }
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            if let Some(action) = newly_lost(&mut hold) {
                let _ = kill_process(
                    Pid::from_child(&child),
                    if action == OnLoss::Kill { Signal::KILL } else { Signal::INT },
                );
            }
            for signal in signals
                .wait()
                .filter(|signal| *signal != SIGCHLD)
                .filter_map(Signal::from_named_raw)
            {
                if !witness.saw(signal) {
                    let _ = kill_process(Pid::from_child(&child), signal);
                }
            }
        }
    }

    /// Ends as the command ended, so that a shell sees an interrupt as one.
    pub fn mirror(status: ExitStatus) -> i32 {
        if let Some(signal) = status.signal().filter(|_| !status.core_dumped()) {
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
        status.code().unwrap_or(128 + status.signal().unwrap_or(0))
    }

    /// An idle copy of this program in our process group. Ctrl-C, and any other signal to the whole
    /// group, reaches the command by itself and must not be passed on as well: to Terraform a second
    /// interrupt means to abort without saving. Only such a signal kills the witness.
    struct Witness(Option<Child>);

    impl Witness {
        fn new() -> Self {
            let mut copy = Command::new(own_program());
            Self(
                copy.arg("witness")
                    .stdin(Stdio::piped())
                    .stdout(Stdio::null())
                    .stderr(Stdio::null())
                    .spawn()
                    .ok(),
            )
        }

        /// Waiting closes its input, so it exits unless a signal got there first.
        fn saw(&mut self, signal: Signal) -> bool {
            let end =
                std::mem::replace(self, Self::new()).0.take().and_then(|mut old| old.wait().ok());
            end.and_then(|status| status.signal()) == Some(signal.as_raw())
        }
    }

    impl Drop for Witness {
        fn drop(&mut self) {
            if let Some(mut witness) = self.0.take() {
                let _ = witness.kill().and_then(|()| witness.wait());
            }
        }
    }
}

#[cfg(windows)]
mod os {
    use super::*;

    pub fn survive_file_size_limit() {}

    pub fn exec(command: &mut Command) -> Result<i32, Failure> {
        supervise(command, None).map(mirror)
    }

    /// Windows cannot interrupt one process of a console, so a loss ends the command only if it may kill.
    pub fn supervise(
        command: &mut Command,
        mut hold: Option<(&Guard, OnLoss)>,
    ) -> Result<ExitStatus, Failure> {
        // The console sends Ctrl-C to the command too; this process only has to outlive it.
        let _ = ctrlc::set_handler(|| ());
        let mut child = command.spawn().map_err(|error| not_started(command, &error))?;
        while hold.is_some_and(|(guard, _)| guard.fence().is_some()) && child.try_wait()?.is_none()
        {
            if newly_lost(&mut hold) == Some(OnLoss::Kill) {
                child.kill()?;
            }
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        Ok(child.wait()?)
    }

    pub fn mirror(status: ExitStatus) -> i32 {
        status.code().unwrap_or(crate::output::FAILED)
    }
}
