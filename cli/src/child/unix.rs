//! Running a command on Unix, and passing signals on to it.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use keylatch::raw::Ward;
use rustix::process::{Pid, Signal, getpid, getppid, kill_process};
use signal_hook::consts::{SIGCHLD, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::basics::{Hold, OnLoss, not_started};
use super::family::{Family, adopt_orphans, ignores};
use super::witness::{PASSED_ON, Witness};
use crate::output::{Failure, note};

/// The signals that ask a command to stop.
const STOPS: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];

const CHECK_FAMILY_EVERY: Duration = Duration::from_millis(20);
const REPORT_FAMILY_AFTER: Duration = Duration::from_secs(2);

/// Turns the limit on a file's size into an error from the write. Unlike ignoring the signal, this is not inherited.
pub fn survive_file_size_limit() {
    let _ = signal_hook::flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false)));
}

/// Makes this process outlast a signal to its whole job, since its app may still be cleaning up.
/// Returns the function that stops a command whose keys are lost after its `keylatch run` was killed.
pub fn prepare_helper() -> impl Fn(Ward) + Send + Sync {
    for signal in STOPS {
        let _ = signal_hook::flag::register(signal.as_raw(), Arc::new(AtomicBool::new(false)));
    }
    let app = getppid();
    move |ward| {
        let signal = if ward.is_killed_on_loss {
            Signal::KILL
        } else {
            Signal::INT
        };
        let app_has_ended = getppid() != app;
        if app_has_ended && let Some(command) = Pid::from_raw(ward.pid as i32) {
            Family::of_orphan(command).signal_all(signal, None);
        }
    }
}

/// Replaces this process with the command.
pub fn exec(command: &mut Command) -> Result<i32, Failure> {
    let error = command.exec();
    Err(not_started(command, &error))
}

/// Replaces this process with a program which, on Linux, is killed when our parent ends.
pub fn exec_tied(words: &[OsString]) -> Result<i32, Failure> {
    let (program, args) = words.split_first().ok_or("name a program")?;
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    exec(Command::new(program).args(args))
}

/// Runs the command to its end, and passes on the signals that were for this process alone. Under a
/// hold, a signal to stop goes to all that the command has started, and this waits for them too.
pub fn supervise(command: &mut Command, hold: Option<Hold>) -> Result<ExitStatus, Failure> {
    if hold.is_some() {
        adopt_orphans();
    }
    let (child, signals) = start_listening_and_spawn(command)?;
    if let Some(hold) = &hold {
        hold.started(child.id());
        // Only to wake the loop.
        hold.guard
            .on_loss(|| _ = kill_process(getpid(), Signal::CHILD));
    }
    let family = Family::of(Pid::from_child(&child));
    let mut supervisor = Supervisor {
        child,
        signals,
        // It starts after the handlers, so that it ignores none of the signals.
        witness: Witness::new(),
        hold,
        family,
        stop: None,
    };
    let status = supervisor.wait_for_command()?;
    supervisor.wait_for_family(status);
    Ok(status)
}

/// A command inherits what `nohup` or a script's `&` ignores, but only if we have no handler for it yet.
/// So those signals get their handlers after the command has started, and the others before.
fn start_listening_and_spawn(command: &mut Command) -> Result<(Child, Signals), Failure> {
    let all = PASSED_ON.into_iter().chain([SIGCHLD]);
    let is_surely_heeded = |number: &i32| ignores(getpid(), *number) == Some(false);
    let signals = Signals::new(all.clone().filter(is_surely_heeded))?;
    let child = command
        .spawn()
        .map_err(|error| not_started(command, &error))?;
    for number in all {
        signals.add_signal(number)?;
    }
    Ok((child, signals))
}

/// Watches the command, passes signals on to it, and stops it if its hold is lost.
struct Supervisor<'a> {
    child: Child,
    signals: Signals,
    witness: Witness,
    hold: Option<Hold<'a>>,
    family: Family,
    /// The last signal that told the family to stop.
    stop: Option<Stop>,
}

/// The signal that has asked the command to stop.
#[derive(Clone, Copy)]
enum Stop {
    Sure(Signal),
    /// Ctrl-C or a hangup. An interactive command, or one under `nohup`, can take those and go on.
    UnlessItSucceeds(Signal),
}

impl Supervisor<'_> {
    fn wait_for_command(&mut self) -> std::io::Result<ExitStatus> {
        let mut has_child_ended = false;
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            if has_child_ended && self.hold.is_some() {
                self.family.bury_orphans(self.witness.pid());
            }
            self.act_on_loss();
            let arrived: Vec<i32> = self.signals.wait().collect();
            has_child_ended = arrived.contains(&SIGCHLD);
            self.pass_on(&arrived);
        }
    }

    /// Waits for the rest of the family. A command that ends by itself may leave a daemon behind. One that was stopped may not.
    fn wait_for_family(&mut self, status: ExitStatus) {
        if self.hold.is_none() {
            return;
        }
        let mut report_at = Some(Instant::now() + REPORT_FAMILY_AFTER);
        loop {
            // A signal to the group can end the command before we have seen the signal.
            let arrived: Vec<i32> = self.signals.pending().collect();
            self.pass_on(&arrived);
            let signal = match self.stop {
                Some(Stop::Sure(signal)) => signal,
                Some(Stop::UnlessItSucceeds(signal)) if !status.success() => signal,
                _ => return,
            };
            self.act_on_loss();
            let left = self.family.stop_the_rest(signal, self.witness.pid());
            if left == 0 {
                return;
            }
            if report_at.is_some_and(|moment| moment <= Instant::now()) {
                report_at = None;
                note(format_args!(
                    "keeping the keys until the command's other processes end: {left} left"
                ));
            }
            std::thread::sleep(CHECK_FAMILY_EVERY);
        }
    }

    fn act_on_loss(&mut self) {
        let signal = match self.hold.as_mut().and_then(Hold::newly_lost) {
            Some(OnLoss::Interrupt) => Signal::INT,
            Some(OnLoss::Kill) => Signal::KILL,
            None => return,
        };
        self.stop = Some(Stop::Sure(signal));
        self.family.signal_all(signal, self.witness.pid());
    }

    fn pass_on(&mut self, numbers: &[i32]) {
        let signals = numbers.iter().filter(|number| **number != SIGCHLD);
        for signal in signals.copied().filter_map(Signal::from_named_raw) {
            let reached_group = self.witness.saw(signal);
            if self.hold.is_some() && STOPS.contains(&signal) {
                self.stop_family(signal, reached_group);
            } else if !reached_group && matches!(self.child.try_wait(), Ok(None)) {
                let _ = kill_process(Pid::from_child(&self.child), signal);
            }
        }
    }

    fn stop_family(&mut self, signal: Signal, reached_group: bool) {
        let is_ctrl_c = reached_group && signal == Signal::INT;
        if is_ctrl_c || signal == Signal::HUP {
            self.stop.get_or_insert(Stop::UnlessItSucceeds(signal));
        } else {
            self.stop = Some(Stop::Sure(signal));
        }
        if reached_group {
            self.family
                .complete_group_signal(signal, self.witness.pid());
        } else {
            self.family.signal_all(signal, self.witness.pid());
        }
    }
}

pub fn was_killed(status: ExitStatus) -> bool {
    status.signal().is_some()
}

/// Ends as the command ended, so that a shell sees an interrupt as one.
pub fn mirror(status: ExitStatus) -> i32 {
    if let Some(signal) = status.signal().filter(|_| !status.core_dumped()) {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    status.code().unwrap_or(128 + status.signal().unwrap_or(0))
}
