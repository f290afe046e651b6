//! `keylatch-terraform`: Terraform, with `init` made safe for a shared provider cache.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use keylatch_terraform::store::{Stack, Store, configured_cache};

use crate::child;
use crate::output::Failure;
use crate::run::acquire;

/// How many times this command has been entered on the way here. A provisioner may well call it
/// again, so only an absurd depth, or any entry from inside `init`, is taken for a loop.
const DEPTH: &str = "KEYLATCH_TERRAFORM_DEPTH";
const MOST_DEPTH: u32 = 8;

pub fn main(args: Vec<OsString>) -> Result<i32, Failure> {
    let depth: u32 = env::var(DEPTH).ok().and_then(|depth| depth.parse().ok()).unwrap_or(0);
    if depth >= MOST_DEPTH {
        return Err(
            "keylatch-terraform is calling itself; set KEYLATCH_TERRAFORM to the real terraform"
                .into(),
        );
    }
    let program = real_terraform()?;
    let mut command = Command::new(&program);
    command.args(&args).env(DEPTH, (depth + 1).to_string());

    // OpenTofu locks its cache itself.
    let (Some(stack), Some(cache), false) =
        (stack_to_init(&args), configured_cache(), is_named(&program, "tofu"))
    else {
        return child::become_(&mut command);
    };
    // Terraform reports a cache that does not exist in its own way.
    let cache = stack.directory.join(cache);
    if !cache.is_dir() {
        return child::become_(&mut command);
    }
    let broken = |error| format!("cannot use the provider store in {cache:?}: {error}");
    let store = Store::open(&cache).map_err(broken)?;
    let init = store.begin(&stack, acquire).map_err(broken)?;
    let status = child::supervise(
        command.env("TF_PLUGIN_CACHE_DIR", init.cache()).env(DEPTH, MOST_DEPTH.to_string()),
    )?;
    init.finish().map_err(broken)?;
    Ok(child::mirror(status))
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

/// The stack, if the arguments are those of an `init`.
fn stack_to_init(args: &[OsString]) -> Option<Stack> {
    let args: Vec<_> = args.iter().map(|arg| arg.to_string_lossy()).collect();
    let subcommand =
        args.iter().position(|arg| !arg.starts_with('-')).filter(|at| args[*at] == "init")?;
    let chdir = args[..subcommand].iter().find_map(|arg| arg.strip_prefix("-chdir="));
    let directory = Path::new(chdir.unwrap_or(".")).canonicalize().ok()?;
    let data =
        env::var_os("TF_DATA_DIR").filter(|data| !data.is_empty()).unwrap_or(".terraform".into());
    let from_env =
        ["TF_CLI_ARGS", "TF_CLI_ARGS_init"].map(|name| env::var(name).unwrap_or_default());
    let mut flags = args
        .iter()
        .map(|arg| &**arg)
        .chain(from_env.iter().flat_map(|flags| flags.split_whitespace()));
    let upgrade = flags.any(|flag| flag.contains("-upgrade") && !flag.ends_with("=false"));
    Some(Stack { data: directory.join(data), directory, upgrade })
}
