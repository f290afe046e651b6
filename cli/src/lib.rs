//! The one native executable. Its Rust interface is exempt from semantic versioning.

#![forbid(unsafe_code)]

// Each group imports only from the groups above it.
mod args;
mod chains;
mod output;

mod child;
mod locks;

mod cache;
mod explain;
mod internal;
mod order;
mod rules;
mod run;
mod status;
mod terraform;
mod unlock;

use std::ffi::OsString;
use std::io::Write;

use args::{Cli, Command};
use clap::{CommandFactory, Parser};
use output::{CommandFailure, FAILED, note};

/// Runs the command that the arguments name, and returns its exit code.
pub fn main(args: Vec<OsString>) -> i32 {
    std::panic::set_hook(Box::new(|panic| {
        note(format_args!(
            "internal error, which is worth reporting: {panic}"
        ))
    }));
    child::survive_file_size_limit();
    match std::panic::catch_unwind(|| dispatch(&args)) {
        Ok(Ok(code)) => code,
        Ok(Err(failure)) => {
            note(failure.message);
            failure.code
        }
        Err(_panic) => FAILED,
    }
}

fn dispatch(args: &[OsString]) -> Result<i32, CommandFailure> {
    match args.first().and_then(|first| first.to_str()) {
        Some("terraform") => terraform::main(&args[1..]),
        Some(name) if internal::is_command(name) => internal::main(name, &args[1..]),
        _ => keylatch(args),
    }
}

fn keylatch(args: &[OsString]) -> Result<i32, CommandFailure> {
    let program = OsString::from("keylatch");
    let words = std::iter::once(&program).chain(args);
    let command = match Cli::try_parse_from(words) {
        Ok(cli) => cli.command,
        Err(usage) if usage.use_stderr() && args::lacks_separator(args) => {
            return Err(
                "run needs -- between the keys and the command, as in: keylatch run KEY -- COMMAND"
                    .into(),
            );
        }
        Err(usage) => return Ok(usage.print().map_or(FAILED, |()| usage.exit_code())),
    };
    match command {
        Command::Run(args) => run::main(&args),
        Command::Status(args) => status::main(&args),
        Command::Unlock(args) => unlock::main(&args),
        Command::Order(args) => order::main(&args),
        Command::Explain(args) => explain::main(&args),
        Command::Rules(args) => rules::main(&args),
        Command::Cache(args) => cache::main(args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "keylatch", &mut script);
            std::io::stdout().write_all(&script)?;
            Ok(0)
        }
    }
}
