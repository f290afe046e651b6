//! `keylatch-terraform`: Terraform, with `init` made safe for a shared provider cache, and with locks
//! inside `apply`.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use keylatch_terraform::proxy::{REATTACH, Setup, users_entries};
use keylatch_terraform::store::Store;
use keylatch_terraform::{Invocation, Settings};
use serde_json::Value;

use crate::child;
use crate::locks::acquire;
use crate::output::{Failure, note};

/// How many times this command has been entered on the way here. A provisioner may well call it
/// again, so only an absurd depth, or any entry from inside `init`, is taken for a loop.
const DEPTH: &str = "KEYLATCH_TERRAFORM_DEPTH";
const MOST_DEPTH: u32 = 8;

struct Terraform {
    program: PathBuf,
    depth: u32,
}

pub fn main(args: &[OsString]) -> Result<i32, Failure> {
    let depth: u32 = env::var(DEPTH).ok().and_then(|depth| depth.parse().ok()).unwrap_or(0);
    if depth >= MOST_DEPTH {
        return Err(
            "keylatch-terraform is calling itself; set KEYLATCH_TERRAFORM to the real terraform"
                .into(),
        );
    }
    let terraform = Terraform { program: real_terraform()?, depth };
    let Some(invocation) = Invocation::read(args) else {
        return child::exec(&mut terraform.command(args));
    };
    if invocation.subcommand == "init" {
        return init(&terraform, &invocation, args);
    }
    match Setup::prepare(&invocation, || terraform.settings())? {
        Some(setup) => apply(&terraform, &invocation, &setup, args),
        None => child::exec(&mut terraform.command(args)),
    }
}

impl Terraform {
    fn command(&self, args: &[OsString]) -> Command {
        let mut command = Command::new(&self.program);
        without_outer_proxy(command.args(args).env(DEPTH, (self.depth + 1).to_string()));
        command
    }

    fn is_opentofu(&self) -> bool {
        is_named(&self.program, "tofu")
    }

    fn settings(&self) -> Settings {
        Settings::read(self.is_opentofu())
    }

    /// OpenTofu does from 1.10 on.
    fn locks_its_cache(&self) -> bool {
        let version = || {
            let mut command = self.command(&["version".into(), "-json".into()]);
            let output = command
                .env(DEPTH, MOST_DEPTH.to_string())
                .env_remove("TF_CLI_ARGS")
                .stdin(Stdio::null())
                .output()
                .ok()?;
            let report: Value = serde_json::from_slice(&output.stdout).ok()?;
            let mut numbers = report["terraform_version"]
                .as_str()?
                .split('.')
                .map(|number| number.parse::<u32>().ok());
            numbers.next()?.zip(numbers.next()?)
        };
        self.is_opentofu() && version().is_some_and(|version| version >= (1, 10))
    }
}

/// A provisioner inherits the variable from the apply that runs it.
fn without_outer_proxy(command: &mut Command) {
    match users_entries() {
        Some(entries) if entries.is_empty() => command.env_remove(REATTACH),
        Some(entries) => command.env(REATTACH, Value::Object(entries).to_string()),
        None => command,
    };
}

fn init(terraform: &Terraform, invocation: &Invocation, args: &[OsString]) -> Result<i32, Failure> {
    let mut command = terraform.command(args);
    // Terraform reports a cache that does not exist in its own way.
    let cache = terraform.settings().cache.map(|cache| invocation.directory.join(cache));
    let Some(cache) = cache.filter(|cache| cache.is_dir() && !terraform.locks_its_cache()) else {
        return child::exec(&mut command);
    };
    keylatch::raw::share_claims_with_children();
    let broken = |error| format!("cannot use the provider store in {cache:?}: {error}");
    let store = Store::open(&cache).map_err(broken)?;
    let init = store.begin(invocation, acquire).map_err(broken)?;
    let status = child::supervise(
        command.env("TF_PLUGIN_CACHE_DIR", init.cache()).env(DEPTH, MOST_DEPTH.to_string()),
        None,
    )?;
    init.finish().map_err(broken)?;
    Ok(child::mirror(status))
}

#[cfg(unix)]
fn apply(
    terraform: &Terraform,
    invocation: &Invocation,
    setup: &Setup,
    args: &[OsString],
) -> Result<i32, Failure> {
    use std::io::{BufRead, BufReader};

    use keylatch_terraform::proxy::RAISED_PARALLELISM;

    setup.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
    if !setup.has_providers() {
        return child::exec(&mut terraform.command(args));
    }
    if setup.needs_version_check {
        // Of the commands that change nothing, only this one enforces version constraints.
        let mut graph = terraform.command(&["graph".into()]);
        let status = graph
            .current_dir(&invocation.directory)
            .env_remove("TF_CLI_ARGS")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .status()?;
        if !status.success() {
            return Ok(child::mirror(status));
        }
    }

    let mut sidecar = Command::new(child::own_program());
    without_outer_proxy(sidecar.arg("proxy").stdin(Stdio::piped()).stdout(Stdio::piped()));
    let mut sidecar =
        sidecar.spawn().map_err(|error| format!("cannot start the proxy: {error}"))?;
    // Through a pipe, because the URL may hold a password.
    serde_json::to_writer(
        sidecar.stdin.take().ok_or("the proxy has no input")?,
        &(std::process::id(), setup),
    )?;
    let mut ready = String::new();
    BufReader::new(sidecar.stdout.take().ok_or("the proxy has no output")?)
        .read_line(&mut ready)?;
    let Ok(Value::Object(mut entries)) = serde_json::from_str(&ready) else {
        // It has said why.
        sidecar.wait()?;
        return Ok(crate::output::FAILED);
    };
    entries.extend(users_entries().unwrap_or_default());
    let raised = setup
        .raises_parallelism
        .then(|| invocation.with_flag("parallelism", &RAISED_PARALLELISM.to_string()));
    child::exec(
        terraform
            .command(raised.as_deref().unwrap_or(args))
            .env(REATTACH, Value::Object(entries).to_string()),
    )
}

#[cfg(not(unix))]
fn apply(
    terraform: &Terraform,
    _: &Invocation,
    _: &Setup,
    args: &[OsString],
) -> Result<i32, Failure> {
    note(
        "warning: this platform has no proxy, so nothing is locked inside the apply; order the stack with serialize",
    );
    child::exec(&mut terraform.command(args))
}

/// Whether the program's name, or that of the file that it links to, contains `name`.
fn is_named(program: &Path, name: &str) -> bool {
    let paths = [Ok(program.to_owned()), program.canonicalize()];
    paths
        .iter()
        .flatten()
        .filter_map(|path| path.file_name())
        .any(|file| file.to_string_lossy().contains(name))
}

fn real_terraform() -> Result<PathBuf, Failure> {
    let name = env::var_os("KEYLATCH_TERRAFORM")
        .filter(|name| !name.is_empty())
        .unwrap_or("terraform".into());
    let mut found = which::which_all(&name).into_iter().flatten();
    found.find(|program| !is_named(program, "keylatch-terraform")).ok_or_else(|| Failure {
        code: child::NOT_FOUND,
        message: format!("cannot find {name:?}, other than keylatch-terraform itself; install Terraform, or set KEYLATCH_TERRAFORM"),
    })
}
