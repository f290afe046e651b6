//! Printing, and failing.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

pub use keylatch_terraform::{count, note};

/// Bad usage or bad input, or something that could not be done.
pub const FAILED: i32 = 2;

/// Why a command of keylatch's own has failed, and its exit code.
pub struct CommandFailure {
    pub code: i32,
    pub message: String,
}

impl<T: Display> From<T> for CommandFailure {
    fn from(why: T) -> Self {
        Self {
            code: FAILED,
            message: why.to_string(),
        }
    }
}

/// A reader that has seen enough, such as `head`, is no failure.
pub fn print(text: impl Display) -> Result<(), CommandFailure> {
    let mut stdout = std::io::stdout().lock();
    match writeln!(stdout, "{text}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(format!("cannot write the output: {error}").into())
        }
        _ => Ok(()),
    }
}
