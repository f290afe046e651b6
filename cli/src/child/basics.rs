//! What running a command involves on every platform.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::Command;

use keylatch::Guard;
use keylatch::raw::{Helper, Ward};

use crate::output::{Failure, note};

/// The codes that a shell uses.
pub const NOT_FOUND: i32 = 127;
const CANNOT_RUN: i32 = 126;

/// What happens to a command whose keys are lost.
#[derive(Clone, Copy, PartialEq)]
pub enum OnLoss {
    /// Once. Killing Terraform would strand its state lock, and a second interrupt aborts it.
    Interrupt,
    Kill,
}

/// The keys that a command runs under.
pub struct Hold<'a> {
    pub(super) guard: &'a Guard<'a>,
    /// `None` once the loss has been acted on.
    on_loss: Option<OnLoss>,
    /// What renews the keys, if they are in a store.
    helper: Option<&'a Helper>,
}

impl<'a> Hold<'a> {
    pub fn new(guard: &'a Guard<'a>, on_loss: OnLoss, helper: Option<&'a Helper>) -> Self {
        Self {
            guard,
            on_loss: Some(on_loss),
            helper,
        }
    }

    /// Tells the helper of the command. If this process is killed, the helper acts on a loss in its place.
    pub(super) fn started(&self, pid: u32) {
        if let Some(helper) = self.helper {
            helper.entrust(Ward {
                pid,
                is_killed_on_loss: self.on_loss == Some(OnLoss::Kill),
            });
        }
    }

    /// What to do to the command, the first time that this sees its keys lost.
    pub(super) fn newly_lost(&mut self) -> Option<OnLoss> {
        if !self.guard.is_lost() {
            return None;
        }
        let action = self.on_loss.take()?;
        note(match action {
            OnLoss::Interrupt => "lost the keys; interrupting the command",
            OnLoss::Kill => "lost the keys; killing the command",
        });
        Some(action)
    }
}

/// This executable. Without `/proc`, the name that started this process is the best guess.
pub fn own_program() -> PathBuf {
    std::env::current_exe()
        .unwrap_or_else(|_| std::env::args_os().next().unwrap_or_default().into())
}

/// Windows itself looks only for `.exe`, so `npm` would not find `npm.cmd`.
pub fn find_program(name: &OsStr) -> PathBuf {
    if cfg!(windows)
        && let Ok(path) = which::which(name)
    {
        return path;
    }
    name.into()
}

pub(super) fn not_started(command: &Command, error: &io::Error) -> Failure {
    let code = if error.kind() == ErrorKind::NotFound {
        NOT_FOUND
    } else {
        CANNOT_RUN
    };
    let program = command.get_program();
    Failure {
        code,
        message: format!("cannot run {program:?}: {error}; check the name and PATH"),
    }
}
