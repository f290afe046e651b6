//! `keylatch-terraform`: Terraform, with `init` made safe for a shared provider cache, and with locks
//! around its changes.

use std::ffi::OsString;

use keylatch_terraform::start::{self, Launch, Program};
use keylatch_terraform::store::Store;
use keylatch_terraform::{Invocation, LOST};

use crate::child;
use crate::locks::acquire;
use crate::output::CommandFailure;

/// The exit code of the wrapper's own failures. To `plan -detailed-exitcode`, a 2 is a success.
const FAILED: i32 = 1;

pub fn main(args: &[OsString]) -> Result<i32, CommandFailure> {
    match std::panic::catch_unwind(|| wrap(args)) {
        Ok(outcome) => outcome.map_err(|failure| CommandFailure {
            code: FAILED,
            ..failure
        }),
        Err(_panic) => Ok(FAILED),
    }
}

fn wrap(args: &[OsString]) -> Result<i32, CommandFailure> {
    let program = Program::find()?;
    match Invocation::read(args) {
        None => child::exec(&mut program.command(args)),
        Some(invocation) if invocation.subcommand == "init" => init(&program, &invocation),
        Some(invocation) => {
            let keylatch = child::own_program();
            run(start::prepare(&program, &invocation, &keylatch)?)
        }
    }
}

fn run(mut launch: Launch) -> Result<i32, CommandFailure> {
    let Some(sidecar) = launch.sidecar else {
        return child::exec(&mut launch.terraform);
    };
    let status = child::supervise(&mut launch.terraform, None)?;
    // It may have been only a shim. The sidecar then stays until Terraform itself has ended.
    if child::was_killed(status) {
        return Ok(child::mirror(status));
    }
    let sidecars_code = sidecar.finish()?;
    if !status.success() {
        return Ok(child::mirror(status));
    }
    match sidecars_code {
        Some(code @ (0 | LOST)) => Ok(code),
        _ => Ok(FAILED),
    }
}

fn init(program: &Program, invocation: &Invocation) -> Result<i32, CommandFailure> {
    let Some(cache) = program.unguarded_cache(invocation) else {
        return child::exec(&mut program.command(invocation.args()));
    };
    keylatch::raw::share_claims_with_children();
    let broken = |error| format!("cannot use the provider store in {cache:?}: {error}");
    let store = Store::open(&cache).map_err(broken)?;
    let init = store.begin(invocation, acquire).map_err(broken)?;
    let mut command = program.leaf_command(invocation.args());
    let status = child::supervise(command.env("TF_PLUGIN_CACHE_DIR", init.cache()), None)?;
    init.finish().map_err(broken)?;
    Ok(child::mirror(status))
}
