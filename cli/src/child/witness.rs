//! Telling a signal to the whole process group from a signal to this process alone.
//!
//! Ctrl-C, and any other signal to the group, reaches the command by itself. It must not be passed on
//! as well: to Terraform a second interrupt means to abort without saving.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal};

use super::basics::own_program;

/// An idle copy of this program in our process group. Only a signal to the group kills it.
pub struct Witness(Option<Child>);

impl Witness {
    pub fn new() -> Self {
        let mut copy = Command::new(own_program());
        copy.arg("witness")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Self(copy.spawn().ok())
    }

    pub fn pid(&self) -> Option<Pid> {
        self.0.as_ref().map(Pid::from_child)
    }

    /// Whether the whole group got this signal. A new witness takes over.
    pub fn saw(&mut self, signal: Signal) -> bool {
        let Some(mut old) = std::mem::replace(self, Self::new()).0.take() else {
            return false;
        };
        // Waiting closes its input, so it exits unless a signal got there first.
        old.wait()
            .is_ok_and(|status| status.signal() == Some(signal.as_raw()))
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if let Some(mut witness) = self.0.take() {
            let _ = witness.kill();
            let _ = witness.wait();
        }
    }
}
