//! The commands, as a library, so that the wheel and the npm package can install them too. Its Rust
//! interface is exempt from semantic versioning.

#![forbid(unsafe_code)]

mod args;
mod cache;
mod child;
mod order;
mod output;
mod run;
mod status;
mod terraform;

use std::ffi::OsString;

use args::{Cli, Command};
use clap::Parser;
/// Answers the CDKTF adapters.
pub use keylatch_terraform::order::answer;
use output::{Failure, note};

/// Runs the command of this name, and returns its exit code.
pub fn main(program: &str, args: Vec<OsString>) -> i32 {
    let result =
        if program == "keylatch-terraform" { terraform::main(args) } else { keylatch(args) };
    result.unwrap_or_else(|Failure { code, message }| {
        note(message);
        code
    })
}

fn keylatch(args: Vec<OsString>) -> Result<i32, Failure> {
    let command = match Cli::try_parse_from([OsString::from("keylatch")].into_iter().chain(args)) {
        Ok(cli) => cli.command,
        Err(usage) => return Ok(usage.print().map_or(output::FAILED, |()| usage.exit_code())),
    };
    match command {
        Command::Run(args) => run::main(args),
        Command::Status(args) => status::main(args),
        Command::Order(args) => order::main(args),
        Command::Cache(args) => cache::main(args),
    }
}
