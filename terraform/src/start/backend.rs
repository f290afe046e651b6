//! What the stack's backend means for keylatch: where the command runs, and where the state is.

use std::path::PathBuf;

use serde_json::Value;

use super::error::Obstacle;
use super::program::Program;
use crate::invocation::Invocation;
use crate::say::debug;
use crate::stack::Stack;

/// A plan that fails at once in one of two ways, and so shows where the workspace executes. Terraform
/// refuses the parallelism before it starts a remote run, and the variable before it starts a local one.
const PROBE: [&str; 6] = [
    "plan",
    "-no-color",
    "-input=false",
    "-lock=false",
    "-parallelism=2",
    "-var=keylatch_probe=1",
];

/// The backend as `init` recorded it.
fn recorded_backend(invocation: &Invocation) -> Value {
    invocation
        .recorded("terraform.tfstate")
        .get("backend")
        .cloned()
        .unwrap_or_default()
}

/// Fails unless the command surely runs on this machine.
pub(super) fn check_runs_here(
    program: &Program,
    invocation: &Invocation,
    stack: &Stack,
) -> Result<(), Obstacle> {
    if invocation.subcommand == "test" {
        return match invocation.value("cloud-run") {
            Some(_) => Err(Obstacle::RunsElsewhere),
            None => Ok(()),
        };
    }
    let can_run_elsewhere = matches!(
        recorded_backend(invocation)["type"].as_str(),
        Some("remote" | "cloud")
    );
    let is_forced_local =
        std::env::var_os("TF_FORCE_LOCAL_BACKEND").is_some_and(|on| !on.is_empty());
    // Only a local plan is saved with its stack in it.
    if !can_run_elsewhere || is_forced_local || stack.is_from_plan {
        return Ok(());
    }
    let said = program.ask(invocation, &PROBE);
    debug(format_args!(
        "asked where the workspace executes: {}",
        said.stderr
    ));
    if said.stderr.contains("Custom parallelism values") {
        return Err(Obstacle::RunsElsewhere);
    }
    let has_started_remotely = said.stdout.contains("Running plan in");
    if said.stderr.contains("keylatch_probe") && !has_started_remotely {
        return Ok(());
    }
    Err(Obstacle::MayRunElsewhere(said.stderr))
}

/// The file that Terraform rewrites after each change. `None` if the state is elsewhere.
pub(super) fn local_state_file(invocation: &Invocation) -> Option<PathBuf> {
    let backend = recorded_backend(invocation);
    let is_local = matches!(backend["type"].as_str(), None | Some("local"));
    // The state of a test is only in memory.
    if !is_local || invocation.subcommand == "test" {
        return None;
    }
    let setting = |name: &str| {
        backend["config"][name]
            .as_str()
            .filter(|path| !path.is_empty())
    };
    let from_flag = invocation.value("state-out").or(invocation.value("state"));
    let path = match (from_flag, invocation.workspace()) {
        (Some(path), _) => PathBuf::from(path),
        (None, None) => setting("path").unwrap_or("terraform.tfstate").into(),
        (None, Some(workspace)) => {
            let folder = setting("workspace_dir").unwrap_or("terraform.tfstate.d");
            [folder, &workspace, "terraform.tfstate"].iter().collect()
        }
    };
    Some(invocation.directory.join(path))
}
