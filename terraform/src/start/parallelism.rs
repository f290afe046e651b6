//! Giving Terraform more slots than the user's, so that changes which wait for a key leave it some.

use std::ffi::OsString;

use crate::decide::Settings;
use crate::invocation::{Invocation, Work};

/// Each waiting change makes Ctrl-C slower, since Terraform writes the state once for each.
const FACTOR: usize = 10;

/// How many calls may run at once, and the arguments that say so.
pub(super) struct Parallelism {
    pub of_user: usize,
    pub of_terraform: usize,
    pub args: Vec<OsString>,
}

impl Parallelism {
    pub fn choose(invocation: &Invocation, is_raise_wanted: bool) -> Self {
        let given = users_value(invocation);
        let of_user = given.unwrap_or(Settings::DEFAULT_SLOTS);
        // Older versions of `test` have no such flag.
        let has_flag = invocation.work() == Work::Changes && invocation.subcommand != "test";
        let raised = FACTOR * of_user;
        if is_raise_wanted
            && has_flag
            && given.is_some()
            && let Some(args) = invocation.with_flag("parallelism", &raised.to_string())
        {
            return Self {
                of_user,
                of_terraform: raised,
                args,
            };
        }
        Self {
            of_user,
            of_terraform: of_user,
            args: invocation.args().to_vec(),
        }
    }
}

/// `None` unless it is a plain number. Terraform has to see a bad value to refuse it, and reads one
/// that starts with 0 in another base.
fn users_value(invocation: &Invocation) -> Option<usize> {
    let Some(text) = invocation.value("parallelism") else {
        return Some(Settings::DEFAULT_SLOTS);
    };
    let is_plain = text.starts_with(|digit| ('1'..='9').contains(&digit));
    text.parse::<u16>()
        .ok()
        .filter(|_| is_plain)
        .map(usize::from)
}
