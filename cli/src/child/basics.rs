//! What running a command involves on every platform.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::Command;

use crate::output::CommandFailure;

/// The codes that a shell uses.
const NOT_FOUND: i32 = 127;
const CANNOT_RUN: i32 = 126;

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

pub(super) fn not_started(command: &Command, error: &io::Error) -> CommandFailure {
    let code = if error.kind() == ErrorKind::NotFound {
        NOT_FOUND
    } else {
        CANNOT_RUN
    };
    let program = command.get_program();
    CommandFailure {
        code,
        message: format!("cannot run {program:?}: {error}; check the name and PATH"),
    }
}
