//! Running a command as if it had been started directly: the same streams, signals and exit.

use std::io::{self, ErrorKind};
use std::process::{Command, ExitStatus};

use crate::output::Failure;

/// The codes that a shell uses.
pub const NOT_FOUND: i32 = 127;
const CANNOT_RUN: i32 = 126;

fn not_started(command: &Command, error: io::Error) -> Failure {
    let code = if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
    Failure {
        code,
        message: format!(
            "cannot run {:?}: {error}; check the name and PATH",
            command.get_program()
        ),
    }
}

pub use os::{become_, mirror, supervise};

#[cfg(unix)]
mod os {
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    use std::process::{Child, Stdio};

    use rustix::process::{Pid, Signal, kill_process};
    use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    use signal_hook::iterator::Signals;

    use super::*;

    /// Node marks even its standard streams to be closed when it runs a program.
    fn keep_streams_open() {
        for stream in [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()] {
            let _ = rustix::io::fcntl_setfd(stream, rustix::io::FdFlags::empty());
        }
    }

    /// Replaces this process with the command.
    pub fn become_(command: &mut Command) -> Result<i32, Failure> {
        keep_streams_open();
        let error = command.exec();
        Err(not_started(command, error))
    }

    /// Runs the command to its end. It inherits the held keys, in case this process is killed.
    pub fn supervise(command: &mut Command) -> Result<ExitStatus, Failure> {
        keep_streams_open();
        keylatch::raw::share_with_children()?;
        let mut witness = Witness::new();
        // The command starts before the handlers do, so that it inherits what `nohup` ignores.
        let mut child = command.spawn().map_err(|error| not_started(command, error))?;
        let mut signals =
            Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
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

    /// An idle process in our process group. Ctrl-C, and any other signal to the whole group,
    /// reaches the command by itself and must not be passed on as well: to Terraform a second
    /// interrupt means to abort without saving. Only such a signal kills the witness.
    struct Witness(Option<Child>);

    impl Witness {
        fn new() -> Self {
            let mut cat = Command::new("/bin/cat");
            Self(cat.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok())
        }

        fn saw(&mut self, signal: Signal) -> bool {
            let end = std::mem::replace(self, Self::new()).end();
            end.and_then(|status| status.signal()) == Some(signal.as_raw())
        }

        /// Waiting closes its input, so it exits unless a signal got there first.
        fn end(&mut self) -> Option<ExitStatus> {
            self.0.take()?.wait().ok()
        }
    }

    impl Drop for Witness {
        fn drop(&mut self) {
            self.end();
        }
    }
}

#[cfg(windows)]
mod os {
    use super::*;

    pub fn become_(command: &mut Command) -> Result<i32, Failure> {
        supervise(command).map(mirror)
    }

    pub fn supervise(command: &mut Command) -> Result<ExitStatus, Failure> {
        // The console sends Ctrl-C to the command too; this process only has to outlive it.
        let _ = ctrlc::set_handler(|| ());
        command.status().map_err(|error| not_started(command, error))
    }

    pub fn mirror(status: ExitStatus) -> i32 {
        status.code().unwrap_or(crate::output::FAILED)
    }
}
