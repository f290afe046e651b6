//! Holding processes still for a moment.

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::processes::children_now;

/// Processes that stand still until this is dropped, each parent before its children.
#[derive(Default)]
pub struct Pause(Vec<Pid>);

impl Pause {
    /// Pauses a process, and at once what is below it, since a short step ends while the table is read.
    pub fn add(&mut self, pid: Pid) {
        if self.0.contains(&pid) {
            return;
        }
        self.0.push(pid);
        let _ = kill(pid, SIGSTOP);
        for child in children_now(pid) {
            self.add(child);
        }
    }
}

impl Drop for Pause {
    /// Parents go on last, so that none sees its child paused.
    fn drop(&mut self) {
        for pid in self.0.iter().rev() {
            let _ = kill(*pid, SIGCONT);
        }
    }
}
