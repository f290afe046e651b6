//! The command and all that it has started, which must stop before its keys are let go.
//!
//! The command stays in our process group, so that the terminal, a pipeline and job control treat it as
//! they would without us. Its family is therefore found in the process table. A process that has left
//! the session is a daemon, and is no longer part of it.

use std::collections::{HashMap, HashSet};

use rustix::process::{self, Pid, Signal, WaitOptions, getpid, getsid, kill_process};
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

/// The processes that a command has started, directly or not.
pub struct Family {
    command: Pid,
    /// Those that have had a signal to stop. They stay members even if their parents end.
    signalled: HashSet<Pid>,
    /// Those that ignore that signal, and have had SIGTERM instead.
    terminated: HashSet<Pid>,
}

/// A process of the family that has not ended.
struct Member {
    pid: Pid,
    /// Whether its parent has ended, so that nobody else will stop it.
    is_orphan: bool,
    /// Whether its parent stops it in good order, and would be harmed if we did.
    is_managed: bool,
}

/// A row of the process table.
struct Row {
    pid: Pid,
    is_zombie: bool,
    is_managed: bool,
}

/// From now on, a process whose parent ends becomes our child, and so stays in sight. Only Linux
/// can do that. Elsewhere an orphan is known only if it was seen before its parent ended.
pub fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = process::set_child_subreaper(Some(getpid()));
}

impl Family {
    pub fn of(command: Pid) -> Self {
        Self {
            command,
            signalled: HashSet::new(),
            terminated: HashSet::new(),
        }
    }

    /// The family of a command that is not our child. If another process has its id by now, that is
    /// almost surely in another session, and so no member.
    pub fn of_orphan(command: Pid) -> Self {
        Self {
            signalled: HashSet::from([command]),
            ..Self::of(getpid())
        }
    }

    /// Sends a signal to every member. `witness` is a child of ours that is no member.
    pub fn signal_all(&mut self, signal: Signal, witness: Option<Pid>) {
        // Children first, so that a keylatch among them finds that its own witness got the signal.
        for member in self.members(witness).into_iter().rev() {
            if !member.is_managed || signal == Signal::KILL {
                self.signalled.insert(member.pid);
                let _ = kill_process(member.pid, signal);
            }
        }
    }

    /// Sends a signal that went to our process group to the members outside that group.
    pub fn complete_group_signal(&mut self, signal: Signal, witness: Option<Pid>) {
        for member in self.members(witness).into_iter().rev() {
            if process::getpgid(Some(member.pid)) == Ok(process::getpgrp()) {
                self.signalled.insert(member.pid);
            } else if !member.is_managed && signal != Signal::INT {
                // A group of its own may be a shell's background job, which Ctrl-C is not meant for.
                self.signalled.insert(member.pid);
                let _ = kill_process(member.pid, signal);
            }
        }
    }

    /// Call once the command has ended after `signal`. It stops the orphans that the signal missed,
    /// and returns how many members are left.
    pub fn stop_the_rest(&mut self, signal: Signal, witness: Option<Pid>) -> usize {
        let members = self.members(witness);
        for member in members.iter().filter(|member| member.is_orphan) {
            if self.signalled.insert(member.pid) {
                let _ = kill_process(member.pid, signal);
            }
            // A script's background jobs ignore interrupts.
            let is_ignored = ignores(member.pid, signal.as_raw()) == Some(true);
            if is_ignored && self.terminated.insert(member.pid) {
                let _ = kill_process(member.pid, Signal::TERM);
            }
        }
        members.len()
    }

    /// Removes the adopted orphans that have ended from the process table.
    pub fn bury_orphans(&self, witness: Option<Pid>) {
        for row in children_by_parent().get(&getpid()).into_iter().flatten() {
            if row.is_zombie && row.pid != self.command && Some(row.pid) != witness {
                let _ = process::waitpid(Some(row.pid), WaitOptions::NOHANG);
            }
        }
    }

    /// Each parent comes before its children.
    fn members(&self, witness: Option<Pid>) -> Vec<Member> {
        let children = children_by_parent();
        let mut members = Vec::new();
        let mut seen = HashSet::new();
        let adopted = children.get(&getpid()).into_iter().flatten();
        let known = children
            .values()
            .flatten()
            .filter(|row| self.signalled.contains(&row.pid));
        for root in adopted.chain(known) {
            let mut to_visit = vec![(root, root.is_managed)];
            while let Some((row, is_managed)) = to_visit.pop() {
                let is_daemon = row.pid != self.command && getsid(Some(row.pid)) != getsid(None);
                if row.is_zombie || is_daemon || Some(row.pid) == witness || !seen.insert(row.pid) {
                    continue;
                }
                let is_orphan = row.pid == root.pid && row.pid != self.command;
                members.push(Member {
                    pid: row.pid,
                    is_orphan,
                    is_managed,
                });
                for child in children.get(&row.pid).into_iter().flatten() {
                    to_visit.push((child, is_managed || child.is_managed));
                }
            }
        }
        members
    }
}

/// The process table, without keylatch's helpers. Each of those ends by itself after its app.
fn children_by_parent() -> HashMap<Pid, Vec<Row>> {
    let mut system = System::new();
    let details = ProcessRefreshKind::nothing()
        .without_tasks()
        .with_cmd(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
    let convert = |pid: sysinfo::Pid| Pid::from_raw(pid.as_u32() as i32);

    let mut children = HashMap::<Pid, Vec<Row>>::new();
    for process in system.processes().values() {
        let (Some(pid), Some(parent)) =
            (convert(process.pid()), process.parent().and_then(convert))
        else {
            continue;
        };
        if process.name() == "keylatch" && process.cmd().get(1).is_some_and(|word| word == "helper")
        {
            continue;
        }
        // Terraform needs its providers to finish their changes. Linux cuts a name at 15 bytes.
        let is_managed = process
            .name()
            .as_encoded_bytes()
            .starts_with(b"terraform-provi");
        let is_zombie = process.status() == ProcessStatus::Zombie;
        children.entry(parent).or_default().push(Row {
            pid,
            is_zombie,
            is_managed,
        });
    }
    children
}

/// Whether a process ignores the signal with this number. Only Linux shows that.
pub fn ignores(pid: Pid, number: i32) -> Option<bool> {
    let path = format!("/proc/{}/status", pid.as_raw_nonzero());
    let status = std::fs::read_to_string(path).ok()?;
    let mask = status
        .lines()
        .find_map(|line| line.strip_prefix("SigIgn:"))?;
    let mask = u64::from_str_radix(mask.trim(), 16).ok()?;
    Some(mask & (1 << (number - 1)) != 0)
}
