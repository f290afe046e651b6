//! Tells a signal to this process alone from one to its whole group.
//!
//! Ctrl-C, and any other signal to the group, reaches the command by itself. It must not be passed on
//! as well: to Terraform a second interrupt means to abort without saving.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use super::basics::own_program;
use crate::output::{Failure, print};

/// The signals that are passed on to a command.
pub const PASSED_ON: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// An idle copy of this program in our process group. Only a signal to the group reaches it.
pub struct Witness {
    process: Option<Child>,
    /// The signals that earlier witnesses got, and that nobody has asked about yet.
    seen: BTreeSet<i32>,
}

impl Witness {
    pub fn new() -> Self {
        Self {
            process: start(),
            seen: BTreeSet::new(),
        }
    }

    pub fn pid(&self) -> Option<Pid> {
        self.process.as_ref().map(Pid::from_child)
    }

    /// Whether the whole group got this signal. A new witness takes over.
    pub fn saw(&mut self, signal: Signal) -> bool {
        let old = std::mem::replace(&mut self.process, start());
        // Waiting closes its input, which makes it report and exit.
        if let Some(old) = old
            && let Ok(report) = old.wait_with_output()
        {
            for line in String::from_utf8_lossy(&report.stdout).lines() {
                self.seen.extend(line.parse::<i32>());
            }
            // A signal that came before its handlers has killed it.
            self.seen.extend(report.status.signal());
        }
        self.seen.remove(&signal.as_raw())
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

/// Runs as the witness until its input is closed. Then it prints the number of each signal that it got.
pub fn be_witness() -> Result<(), Failure> {
    // Without handlers the first signal kills it, and its parent still learns of that one.
    let signals = Signals::new(PASSED_ON);
    io::stdin().read_to_end(&mut Vec::new())?;
    for number in signals?.pending() {
        print(number)?;
    }
    Ok(())
}

fn start() -> Option<Child> {
    Command::new(own_program())
        .arg("witness")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .ok()
}
