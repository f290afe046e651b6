//! Telling a signal to the whole process group from a signal to this process alone.
//!
//! Ctrl-C, and any other signal to the group, reaches the command by itself. It must not be passed on
//! as well: to Terraform a second interrupt means to abort without saving.

use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use super::basics::own_program;

/// The signals that are passed on to a command. A witness's exit code has a bit for each, in this order.
pub const PASSED_ON: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// An idle copy of this program in our process group. Only a signal to the group reaches it.
pub struct Witness {
    process: Option<Child>,
    /// The bits of the signals that earlier witnesses got, and that nobody has asked about yet.
    seen: i32,
}

impl Witness {
    pub fn new() -> Self {
        Self {
            process: start(),
            seen: 0,
        }
    }

    pub fn pid(&self) -> Option<Pid> {
        self.process.as_ref().map(Pid::from_child)
    }

    /// Whether the whole group got this signal. A new witness takes over.
    pub fn saw(&mut self, signal: Signal) -> bool {
        let old = std::mem::replace(&mut self.process, start());
        // Waiting closes its input, which makes it exit.
        if let Some(mut old) = old
            && let Ok(status) = old.wait()
        {
            self.seen |= bits_in(status);
        }
        let bit = bit_of(signal.as_raw());
        let was_seen = self.seen & bit != 0;
        self.seen &= !bit;
        was_seen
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

/// Runs as the witness until its input is closed, and returns its exit code.
pub fn be_witness() -> i32 {
    // Without handlers the first signal kills it, and its parent still learns of that one.
    let signals = Signals::new(PASSED_ON);
    let _ = io::stdin().read_to_end(&mut Vec::new());
    let Ok(mut signals) = signals else {
        return 0;
    };
    let mut bits = 0;
    for number in signals.pending() {
        bits |= bit_of(number);
    }
    bits
}

fn start() -> Option<Child> {
    Command::new(own_program())
        .arg("witness")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .ok()
}

/// The signals that a witness got. One that came before its handlers has killed it.
fn bits_in(status: ExitStatus) -> i32 {
    match status.signal() {
        Some(number) => bit_of(number),
        None => status.code().unwrap_or(0),
    }
}

fn bit_of(number: i32) -> i32 {
    let position = PASSED_ON.iter().position(|each| *each == number);
    position.map_or(0, |position| 1 << position)
}
