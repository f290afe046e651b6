//! Printing, and failing.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

/// Bad usage or bad input, or something that could not be done.
pub const FAILED: i32 = 2;

pub struct Failure {
    pub code: i32,
    pub message: String,
}

impl<T: Display> From<T> for Failure {
    fn from(why: T) -> Self {
        Self { code: FAILED, message: why.to_string() }
    }
}

pub fn note(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "keylatch: {message}");
}

/// A reader that has seen enough, such as `head`, is no failure.
pub fn print(text: impl Display) -> Result<(), Failure> {
    let mut stdout = std::io::stdout().lock();
    match writeln!(stdout, "{text}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(format!("cannot write the output: {error}").into())
        }
        _ => Ok(()),
    }
}
