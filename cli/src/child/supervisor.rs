//! Watching a command on Unix, and deciding what each signal and a loss mean for it.
//!
//! | What comes | With no keys | Under keys |
//! |---|---|---|
//! | A signal for this process alone | The command gets it | The family gets a stop; the command any other |
//! | A signal to the group | The command has it already | The same, but a stop also goes to other groups |
//! | A loss | | The family gets one interrupt, or is killed |
//!
//! After a stop the keys are kept until the whole family has ended, and always until the borrowers have.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{self, SIGCHLD, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM};
use nix::sys::signal::kill;
use nix::unistd::{Pid, getpgid, getpgrp};

use super::basics::not_started;
use super::family::{Family, Stop, adopt_orphans};
use super::hold::{Hold, OnLoss};
use super::listener::{Listener, SEE_THAT_IT_STOPS, wake};
use super::witness::{PASSED_ON, Witness};
use crate::output::{CommandFailure, note};

/// The signals that ask a command to stop.
pub const STOPS: [Signal; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// `timeout` signals its child and then the group, and systemd one process after another. What comes
/// within this time counts as one signal.
const ONE_MOMENT: Duration = Duration::from_millis(50);

/// A flood of signals must not keep us from passing them on.
const MOST_QUESTIONS: usize = 8;

const CHECK_THE_REST_EVERY: Duration = Duration::from_millis(20);
const REPORT_THE_REST_AFTER: Duration = Duration::from_secs(2);

/// Runs the command to its end. A hold comes with the listener that its wait has used.
pub fn supervise(
    command: &mut Command,
    hold: Option<(Hold, Listener)>,
) -> Result<ExitStatus, CommandFailure> {
    let (hold, listener) = match hold {
        Some((hold, listener)) => {
            adopt_orphans();
            (Some(hold), listener)
        }
        None => (None, Listener::listening_also_to(&[])?),
    };
    let child = command
        .spawn()
        .map_err(|error| not_started(command, &error))?;
    listener.command_has_started()?;
    if let Some(hold) = &hold {
        hold.started(child.id());
        hold.guard.on_loss(wake);
    }
    let witness = Witness::start();
    let mut family = Family::of(Pid::from_raw(child.id() as i32));
    family.witness = witness.pid();
    let mut supervisor = Supervisor {
        listener,
        witness,
        hold,
        family,
        stop: None,
    };
    let status = supervisor.wait_for_command(child)?;
    Ok(supervisor.wait_for_the_rest(status)?)
}

/// Whom a signal was sent to.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    ThisProcess,
    Group,
}

/// Passes signals on to a command, and stops it if its hold is lost.
struct Supervisor<'a> {
    listener: Listener,
    witness: Witness,
    hold: Option<Hold<'a>>,
    family: Family,
    /// What has last told the family to stop.
    stop: Option<Stop>,
}

impl Supervisor<'_> {
    fn wait_for_command(&mut self, mut child: Child) -> io::Result<ExitStatus> {
        loop {
            let arrived = self.listener.wait();
            let status = child.try_wait()?;
            if status.is_some() {
                self.family.command = None;
            } else if arrived.contains(&SIGCHLD) && self.hold.is_some() {
                self.family.bury_orphans();
            }
            self.receive(arrived);
            if let Some(status) = status {
                return Ok(status);
            }
        }
    }

    /// A command that ends by itself may leave processes behind. One that was stopped may not.
    fn wait_for_the_rest(&mut self, status: ExitStatus) -> io::Result<ExitStatus> {
        let has_finished = match self.stop {
            None => true,
            Some(Stop::UnlessItGoesOn(_)) => status.success(),
            Some(Stop::Sure(_)) => false,
        };
        if has_finished {
            self.stop = None;
            self.family.forget_signals();
        }
        let mut report_at = Some(Instant::now() + REPORT_THE_REST_AFTER);
        while let Some(hold) = &mut self.hold {
            let mut left = 0;
            if let Some(stop) = self.stop {
                self.family.include(&borrowers_of(hold)?);
                left = self.family.stop_strays(stop.signal());
            }
            // The loan stays open until then, since a step may borrow as it cleans up.
            if left == 0 {
                let has_loan_ended = hold.end_loan()?;
                if has_loan_ended {
                    break;
                }
            } else if report_at.is_some_and(|moment| moment <= Instant::now()) {
                report_at = None;
                note(format_args!(
                    "keeping the keys until the command's other processes end: {left} left"
                ));
            }
            std::thread::sleep(CHECK_THE_REST_EVERY);
            self.receive(BTreeSet::new());
        }
        Ok(match self.stop {
            // The work of a borrower was cut short, whatever the command has said.
            Some(stop) if has_finished && stop.signal() != SIGKILL => {
                ExitStatus::from_raw(stop.signal() as i32)
            }
            _ => status,
        })
    }

    /// Acts on these signals, on any others that have come, and on a loss.
    fn receive(&mut self, mut arrived: BTreeSet<Signal>) {
        // A signal to the group can end the command before we have seen the signal.
        self.add_pending(&mut arrived);
        if PASSED_ON.iter().any(|signal| arrived.contains(signal)) {
            let to_group = self.sort_out(&mut arrived);
            for signal in PASSED_ON.into_iter().filter(|each| arrived.contains(each)) {
                if to_group.contains(&signal) {
                    self.pass_on(signal, Reach::Group);
                } else {
                    self.pass_on(signal, Reach::ThisProcess);
                }
            }
        }
        match self.hold.as_mut().and_then(Hold::newly_lost) {
            Some(OnLoss::Kill) => {
                self.stop = Some(Stop::Sure(SIGKILL));
                self.family.kill();
            }
            Some(OnLoss::Interrupt) => {
                // It may have taken an earlier Ctrl-C and gone on.
                if !matches!(self.stop, Some(Stop::Sure(_))) {
                    self.family.forget_signals();
                }
                self.see_that_it_stops();
            }
            None if arrived.contains(&SEE_THAT_IT_STOPS) => self.see_that_it_stops(),
            None => {}
        }
    }

    /// Returns whether any signal to pass on has come.
    fn add_pending(&mut self, arrived: &mut BTreeSet<Signal>) -> bool {
        let pending = self.listener.pending();
        if pending.contains(&SIGCHLD) {
            // That one is for the next wait.
            wake();
        }
        arrived.extend(&pending);
        PASSED_ON.iter().any(|signal| pending.contains(signal))
    }

    /// Adds the other signals of the same moment, and returns those that went to the whole group.
    fn sort_out(&mut self, arrived: &mut BTreeSet<Signal>) -> BTreeSet<Signal> {
        std::thread::sleep(ONE_MOMENT);
        let mut to_group = BTreeSet::new();
        for _ in 0..MOST_QUESTIONS {
            to_group.extend(self.witness.ask());
            let must_ask_again = self.add_pending(arrived);
            if !must_ask_again {
                break;
            }
        }
        self.family.witness = self.witness.pid();
        to_group
    }

    fn pass_on(&mut self, signal: Signal, reach: Reach) {
        if self.hold.is_some() && STOPS.contains(&signal) {
            return self.stop_family(signal, reach);
        }
        let Some(command) = self.family.command else {
            return;
        };
        let has_it = reach == Reach::Group && getpgid(Some(command)) == Ok(getpgrp());
        if !has_it {
            let _ = kill(command, signal);
        }
    }

    fn stop_family(&mut self, signal: Signal, reach: Reach) {
        // These come from a terminal, to whatever happens to run in it.
        let may_go_on = signal == SIGHUP || (reach == Reach::Group && signal != SIGTERM);
        let stop = if may_go_on {
            Stop::UnlessItGoesOn(signal)
        } else {
            Stop::Sure(signal)
        };
        match reach {
            Reach::ThisProcess => self.family.pass_on(stop),
            Reach::Group => self.family.complete(stop),
        }
        match self.stop {
            Some(Stop::Sure(SIGKILL)) => {}
            Some(Stop::Sure(_)) if may_go_on => {}
            // Under `nohup`, or in a script's background, the terminal's signals are not meant for us.
            _ if may_go_on && self.listener.caller_ignores(signal) => {}
            _ => self.stop = Some(stop),
        }
    }

    fn see_that_it_stops(&mut self) {
        if !matches!(self.stop, Some(Stop::Sure(_))) {
            self.stop = Some(Stop::Sure(SIGINT));
        }
        self.family.interrupt_once();
    }
}

fn borrowers_of(hold: &Hold) -> io::Result<Vec<Pid>> {
    let Some(loan) = hold.loan else {
        return Ok(Vec::new());
    };
    let keys = loan.borrowers()?;
    let holders = keys.iter().flat_map(|key| &key.holders);
    let pids = holders.filter_map(|holder| holder.pid);
    Ok(pids.map(|pid| Pid::from_raw(pid as i32)).collect())
}
