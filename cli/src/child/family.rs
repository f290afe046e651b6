//! The command and all that it has started, which must stop before its keys are let go.
//!
//! The command stays in our process group, so its family is found in the process table. A *daemon* is
//! no part of it: a process that has left the session, and whose parent has ended. Under `su` the work
//! has a session of its own, but its parent waits for it.

use std::collections::HashSet;
use std::time::Duration;

use nix::sys::signal::Signal::{self, SIGINT, SIGKILL, SIGTERM};
use nix::sys::signal::kill;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpgid, getpgrp, getpid, getsid};

use super::listener::SEE_THAT_IT_STOPS;
use super::pause::Pause;
use super::processes::{Process, Processes, Role, ignores};

/// How long a process gets from its fork until it runs its own program.
const TIME_TO_START: Duration = Duration::from_millis(5);

/// Some work has no calm moment, and that must not hold up its signal.
const MOST_TRIES: usize = 10;

/// A signal that asks the work to stop.
#[derive(Clone, Copy)]
pub enum Stop {
    /// The work must end.
    Sure(Signal),
    /// Ctrl-C, say. An interactive command, or one under `nohup`, can take it and go on.
    UnlessItGoesOn(Signal),
}

/// The processes that a command has started, directly or not.
pub struct Family {
    /// `None` once it has ended, since its id may then pass to a stranger.
    pub command: Option<Pid>,
    /// A child of ours that is no member.
    pub witness: Option<Pid>,
    /// Those that stay members even if they come to look like daemons.
    kept: HashSet<Process>,
    /// Those that have had a signal to stop, and do not ignore it.
    told: HashSet<Process>,
}

/// A process of the family that has not ended.
#[derive(Clone, Copy)]
struct Member {
    process: Process,
    role: Role,
    /// Whether Terraform or a nested run stops it in good order, which a signal from us would upset.
    is_in_care: bool,
    /// Whether it is, or is below, an orphan that has had no signal. Nobody else will stop it.
    is_stray: bool,
    /// Whether a child has ended that it has yet to wait for.
    has_ended_child: bool,
}

/// From now on, a process whose parent ends becomes our child, and so stays in sight. Only Linux
/// can do that. Elsewhere an orphan is known only if it was seen before its parent ended.
pub fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_child_subreaper(true);
}

impl Family {
    pub fn of(command: Pid) -> Self {
        Self {
            command: Some(command),
            witness: None,
            kept: HashSet::new(),
            told: HashSet::new(),
        }
    }

    /// Gives every member a signal that came for this process alone.
    pub fn pass_on(&mut self, stop: Stop) {
        self.send(stop, |_, member| signal_for(member, stop));
    }

    /// Takes note of a signal to our group, and gives it to the members outside that group.
    pub fn complete(&mut self, stop: Stop) {
        let is_in_group = |member: &Member| getpgid(Some(member.process.pid)) == Ok(getpgrp());
        for member in self.members().into_iter().filter(is_in_group) {
            self.note_told(&member, stop.signal(), stop);
        }
        self.send(stop, |family, member| {
            // A group of its own is how a process is shielded from Ctrl-C. The command's is no shield,
            // since without us it would lead the group that gets the signal.
            let is_command = Some(member.process.pid) == family.command;
            let is_shielded = stop.signal() == SIGINT && !is_command;
            signal_for(member, stop).filter(|_| !is_in_group(member) && !is_shielded)
        });
    }

    /// Interrupts the work, unless the command has had a signal already and is cleaning up.
    pub fn interrupt_once(&mut self) {
        let is_command = |process: &Process| Some(process.pid) == self.command;
        if !self.told.iter().any(is_command) {
            let stop = Stop::Sure(SIGINT);
            self.send(stop, |family, member| family.first_signal(member, stop));
        }
    }

    /// For when the work may have gone on after its signals.
    pub fn forget_signals(&mut self) {
        self.told.clear();
    }

    pub fn kill(&mut self) {
        self.send(Stop::Sure(SIGKILL), |_, _| Some(SIGKILL));
    }

    /// Call once the command has ended after `signal`. It stops the orphans that the signal missed,
    /// and returns how many members are left.
    pub fn stop_strays(&mut self, signal: Signal) -> usize {
        let stop = Stop::Sure(signal);
        self.send(stop, |family, member| {
            let signal = family.first_signal(member, stop);
            signal.filter(|_| member.is_stray)
        })
    }

    /// Counts these among the members, daemons or not, if the command has started them.
    pub fn include(&mut self, pids: &[Pid]) {
        if pids.is_empty() {
            return;
        }
        let table = Processes::read();
        let descendants = pids.iter().filter(|pid| table.is_below(**pid, getpid()));
        self.kept
            .extend(descendants.filter_map(|pid| table.find(*pid)));
    }

    /// Removes the adopted orphans that have ended from the process table.
    pub fn bury_orphans(&self) {
        let table = Processes::read();
        for pid in table.children_of(getpid()) {
            let is_waited_for = [self.command, self.witness].contains(&Some(pid));
            if table.find(pid).is_none() && !is_waited_for {
                let _ = waitpid(pid, Some(WaitPidFlag::WNOHANG));
            }
        }
    }

    /// `None` for a member that has had its signal.
    fn first_signal(&self, member: &Member, stop: Stop) -> Option<Signal> {
        if self.told.contains(&member.process) {
            return None;
        }
        let signal = signal_for(member, stop)?;
        // It may have heard of the same loss, or had the same Ctrl-C. Only it knows.
        let is_nested_run = member.role == Role::NestedRun && signal != SIGKILL;
        Some(if is_nested_run {
            SEE_THAT_IT_STOPS
        } else {
            signal
        })
    }

    /// Sends each member the signal that `choose` has for it. Returns how many members there are.
    fn send(&mut self, stop: Stop, choose: impl Fn(&Self, &Member) -> Option<Signal>) -> usize {
        let members = self.members();
        if members.iter().all(|member| choose(self, member).is_none()) {
            return members.len();
        }
        let (members, _pause) = self.pause(members);
        for member in &members {
            if let Some(signal) = choose(self, member) {
                self.note_told(member, signal, stop);
                let _ = kill(member.process.pid, signal);
            }
        }
        if let Stop::Sure(_) = stop {
            self.kept.extend(members.iter().map(|each| each.process));
        }
        members.len()
    }

    /// Pauses the members, and returns them as they then are.
    ///
    /// A terminal signals a whole group in one step, and we cannot. A step that is just starting or ending
    /// misses the signal, and bash then goes on with its script. So this looks for a calm moment.
    fn pause(&self, mut before: Vec<Member>) -> (Vec<Member>, Pause) {
        let mut tries = 0;
        loop {
            std::thread::sleep(TIME_TO_START);
            let mut pause = Pause::default();
            for member in &before {
                pause.add(member.process.pid);
            }
            let members = self.members();
            let is_same = processes_of(&members) == processes_of(&before);
            let is_calm = is_same && !members.iter().any(|member| member.has_ended_child);
            tries += 1;
            if is_calm || tries == MOST_TRIES {
                return (members, pause);
            }
            drop(pause);
            before = self.members();
        }
    }

    fn note_told(&mut self, member: &Member, signal: Signal, stop: Stop) {
        // A nested run may find that its own command ignores the signal.
        let may_go_on = member.role == Role::NestedRun && matches!(stop, Stop::UnlessItGoesOn(_));
        let is_ignored = ignores(member.process.pid, signal) == Some(true);
        let is_unheeded = member.role == Role::Plugin && signal == SIGINT;
        if !(may_go_on || is_ignored || is_unheeded) {
            self.told.insert(member.process);
        }
    }

    /// Each parent comes before its children.
    fn members(&self) -> Vec<Member> {
        let mut table = Processes::read();
        let mut members = Vec::new();
        let mut seen = HashSet::new();
        for root in self.roots(&table) {
            let is_orphan = Some(root.pid) != self.command;
            let mut to_visit = vec![Member {
                process: root,
                role: table.role_of(root.pid),
                is_in_care: false,
                is_stray: is_orphan && !self.told.contains(&root),
                has_ended_child: false,
            }];
            while let Some(mut member) = to_visit.pop() {
                if member.role == Role::Helper || !seen.insert(member.process) {
                    continue;
                }
                for pid in table.children_of(member.process.pid) {
                    let Some(process) = table.find(pid) else {
                        member.has_ended_child = true;
                        continue;
                    };
                    let role = table.role_of(pid);
                    let has_carer = member.role == Role::NestedRun || role == Role::Plugin;
                    to_visit.push(Member {
                        process,
                        role,
                        is_in_care: member.is_in_care || has_carer,
                        has_ended_child: false,
                        ..member
                    });
                }
                members.push(member);
            }
        }
        members
    }

    /// The command, and then the orphans that are no daemons.
    fn roots(&self, table: &Processes) -> Vec<Process> {
        let mut roots = Vec::new();
        if let Some(pid) = self.command {
            roots.push(table.find(pid).unwrap_or(Process::unlisted(pid)));
        }
        for pid in table.children_of(getpid()) {
            let Some(process) = table.find(pid).filter(|_| Some(pid) != self.witness) else {
                continue;
            };
            if getsid(Some(pid)) == getsid(None) {
                roots.push(process);
            }
        }
        let is_alive = |process: &&Process| table.find(process.pid) == Some(**process);
        let mut known = Vec::from_iter(self.kept.union(&self.told).filter(is_alive));
        // The oldest first, since a parent is older than its children.
        known.sort();
        roots.extend(known);
        roots
    }
}

impl Stop {
    pub fn signal(self) -> Signal {
        let (Self::Sure(signal) | Self::UnlessItGoesOn(signal)) = self;
        signal
    }
}

fn processes_of(members: &[Member]) -> HashSet<Process> {
    members.iter().map(|member| member.process).collect()
}

/// The signal that brings a stop to one member, if any should.
fn signal_for(member: &Member, stop: Stop) -> Option<Signal> {
    let is_ignored = |signal| ignores(member.process.pid, signal) == Some(true);
    match stop {
        _ if member.is_in_care => None,
        Stop::Sure(SIGKILL) => Some(SIGKILL),
        // Its Terraform has ended, and it would take no notice of an interrupt.
        Stop::Sure(_) if member.role == Role::Plugin && member.is_stray => Some(SIGTERM),
        // A script's background jobs ignore interrupts.
        Stop::Sure(signal) if is_ignored(signal) => (!is_ignored(SIGTERM)).then_some(SIGTERM),
        _ => Some(stop.signal()),
    }
}
