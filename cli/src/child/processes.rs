//! The process table. It is empty where there is none, as in a chroot without `/proc`.

use std::collections::HashMap;

use nix::sys::signal::Signal;
use nix::unistd::{Pid, getpid};
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

/// Terraform sets this for each of its plug-ins, which refuse to start without it.
const PLUGIN_MARK: &str = "TF_PLUGIN_MAGIC_COOKIE";

/// A process, which its start tells from a later one with the same id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Process {
    started: u64,
    pub pid: Pid,
}

/// What a process is to a `keylatch run` that stops it.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Work,
    /// Another `keylatch run`. It stops its own command, so that nothing gets a signal from both.
    NestedRun,
    /// A provider, or what that has started. Terraform needs it to save its state, and then ends it.
    Plugin,
    /// It renews an app's lease, and ends by itself after the app.
    Helper,
}

/// The processes of one moment.
#[derive(Default)]
pub struct Processes {
    system: System,
    children: HashMap<Pid, Vec<Pid>>,
}

impl Processes {
    pub fn read() -> Self {
        let mut table = Self::default();
        if !has_own_table() {
            return table;
        }
        let basics = ProcessRefreshKind::nothing().without_tasks();
        let system = &mut table.system;
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, basics);
        for (pid, row) in system.processes() {
            if let Some(parent) = row.parent() {
                let siblings = table.children.entry(from_table(parent)).or_default();
                siblings.push(from_table(*pid));
            }
        }
        table
    }

    /// Those that have ended are among them until their parent has waited for them.
    pub fn children_of(&self, parent: Pid) -> Vec<Pid> {
        self.children.get(&parent).cloned().unwrap_or_default()
    }

    /// `None` if it has ended.
    pub fn find(&self, pid: Pid) -> Option<Process> {
        let row = self.system.process(to_table(pid))?;
        let started = row.start_time();
        (row.status() != ProcessStatus::Zombie).then_some(Process { started, pid })
    }

    pub fn is_below(&self, pid: Pid, ancestor: Pid) -> bool {
        let parent_of = |pid: &sysinfo::Pid| self.system.process(*pid)?.parent();
        let line = std::iter::successors(parent_of(&to_table(pid)), parent_of);
        // The rows are read one by one, so an id that was reused meanwhile could make a circle.
        let mut line = line.take(self.children.len());
        line.any(|pid| pid == to_table(ancestor))
    }

    pub fn role_of(&mut self, pid: Pid) -> Role {
        let details = ProcessRefreshKind::nothing()
            .without_tasks()
            .with_cmd(UpdateKind::Always)
            .with_environ(UpdateKind::Always);
        let only = ProcessesToUpdate::Some(&[to_table(pid)]);
        self.system
            .refresh_processes_specifics(only, false, details);
        let Some(row) = self.system.process(to_table(pid)) else {
            return Role::Work;
        };
        let is_mark = |variable: &std::ffi::OsString| {
            let mut parts = variable.as_encoded_bytes().split(|byte| *byte == b'=');
            parts.next() == Some(PLUGIN_MARK.as_bytes())
        };
        // Where a provider has started this process, everything inherits the mark.
        let is_plugin =
            row.environ().iter().any(is_mark) && std::env::var_os(PLUGIN_MARK).is_none();
        let subcommand = row.cmd().get(1).filter(|_| row.name() == "keylatch");
        match subcommand.and_then(|word| word.to_str()) {
            Some("helper") => Role::Helper,
            _ if is_plugin => Role::Plugin,
            Some("run") => Role::NestedRun,
            _ => Role::Work,
        }
    }
}

impl Process {
    /// For one that is known to live, though the table does not show it.
    pub fn unlisted(pid: Pid) -> Self {
        Self { started: 0, pid }
    }
}

fn from_table(pid: sysinfo::Pid) -> Pid {
    Pid::from_raw(pid.as_u32() as i32)
}

fn to_table(pid: Pid) -> sysinfo::Pid {
    sysinfo::Pid::from_u32(pid.as_raw() as u32)
}

/// In a sandbox `/proc` can be that of another namespace, where the same ids are other processes.
fn has_own_table() -> bool {
    let is_own = |name: std::path::PathBuf| *name.as_os_str() == *getpid().to_string();
    !cfg!(target_os = "linux") || std::fs::read_link("/proc/self").is_ok_and(is_own)
}

/// The children of a process's main thread. Only Linux lists them without a reading of the whole table.
pub fn children_now(pid: Pid) -> Vec<Pid> {
    if !has_own_table() {
        return Vec::new();
    }
    let list = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
    let as_pid = |number: &str| number.parse().ok().map(Pid::from_raw);
    let list = list.unwrap_or_default();
    list.split_whitespace().filter_map(as_pid).collect()
}

/// Whether a process ignores a signal. Only Linux's table shows that.
pub fn ignores(pid: Pid, signal: Signal) -> Option<bool> {
    if !has_own_table() {
        return None;
    }
    let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let mask = status
        .lines()
        .find_map(|line| line.strip_prefix("SigIgn:"))?;
    let mask = u64::from_str_radix(mask.trim(), 16).ok()?;
    Some(mask & (1 << (signal as i32 - 1)) != 0)
}
