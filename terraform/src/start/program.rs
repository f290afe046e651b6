//! The real Terraform or OpenTofu.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use keylatch_config::variables::{TERRAFORM, TERRAFORM_DEPTH};
use serde_json::Value;

use super::error::StartError;
use crate::invocation::Invocation;
use crate::reattach::without_outer_proxy;
use crate::settings::Settings;

/// A provisioner may well call the wrapper again, so only an absurd depth is taken for a loop.
const MOST_DEPTH: u32 = 8;

/// The program that the wrapper runs.
pub struct Program {
    path: PathBuf,
    /// How many times the wrapper was entered on the way here.
    depth: u32,
}

/// What Terraform answered to a question of keylatch's.
pub(super) struct Said {
    pub is_success: bool,
    pub stdout: String,
    /// On one line.
    pub stderr: String,
}

impl Program {
    /// `$KEYLATCH_TERRAFORM`, or else `terraform`, or else `tofu`.
    pub fn find() -> Result<Self, StartError> {
        let depth = TERRAFORM_DEPTH
            .text()
            .and_then(|depth| depth.parse().ok())
            .unwrap_or(0);
        if depth >= MOST_DEPTH {
            return Err(StartError::CallsItself);
        }
        let names = match TERRAFORM.get() {
            Some(name) => vec![name],
            None => vec!["terraform".into(), "tofu".into()],
        };
        for name in &names {
            let mut found = which::which_all(name).into_iter().flatten();
            if let Some(path) = found.find(|path| !is_named(path, "keylatch-terraform")) {
                return Ok(Self { path, depth });
            }
        }
        Err(StartError::NotFound(names[0].clone()))
    }

    pub fn command(&self, args: &[OsString]) -> Command {
        self.prepare(Command::new(&self.path), args)
    }

    /// A command that dies when this process is killed, as if the two were one. `keylatch` is the
    /// executable, whose subcommand `tied` does that.
    pub(super) fn tied_command(&self, keylatch: &Path, args: &[OsString]) -> Command {
        let mut command = Command::new(keylatch);
        command.arg("tied").arg(&self.path);
        self.prepare(command, args)
    }

    /// A command that runs no provisioner, so that any entry to the wrapper from inside it is a loop.
    pub fn leaf_command(&self, args: &[impl AsRef<OsStr>]) -> Command {
        let mut command = self.command(&[]);
        command
            .args(args)
            .env(TERRAFORM_DEPTH.name, MOST_DEPTH.to_string());
        command
    }

    /// The plug-in cache that parallel inits would damage, if there is one.
    pub fn unguarded_cache(&self, invocation: &Invocation) -> Option<PathBuf> {
        let cache = invocation.directory.join(self.settings().cache?);
        // Terraform reports a cache that does not exist in its own way.
        if !cache.is_dir() || self.locks_its_cache(invocation) {
            return None;
        }
        Some(cache)
    }

    pub(super) fn settings(&self) -> Settings {
        Settings::read(self.is_opentofu())
    }

    /// Runs a subcommand that changes nothing, without the user's flags, and keeps its output.
    pub(super) fn ask(&self, invocation: &Invocation, args: &[&str]) -> Said {
        let mut command = self.leaf_command(args);
        command
            .current_dir(&invocation.directory)
            .stdin(Stdio::null());
        command
            .env_remove("TF_CLI_ARGS")
            .env_remove(format!("TF_CLI_ARGS_{}", args[0]));
        command
            .env_remove("TF_LOG")
            .env_remove("TF_LOG_CORE")
            .env_remove("TF_LOG_PROVIDER");
        match command.output() {
            Ok(output) => Said {
                is_success: output.status.success(),
                stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
                stderr: on_one_line(&String::from_utf8_lossy(&output.stderr)),
            },
            Err(error) => Said {
                is_success: false,
                stdout: String::new(),
                stderr: error.to_string(),
            },
        }
    }

    fn prepare(&self, mut command: Command, args: &[OsString]) -> Command {
        command
            .args(args)
            .env(TERRAFORM_DEPTH.name, (self.depth + 1).to_string());
        without_outer_proxy(&mut command);
        command
    }

    fn is_opentofu(&self) -> bool {
        is_named(&self.path, "tofu")
    }

    /// Whether the program locks the plug-in cache itself. OpenTofu does from 1.10 on.
    fn locks_its_cache(&self, invocation: &Invocation) -> bool {
        self.is_opentofu() && self.version(invocation) >= Some((1, 10))
    }

    /// Such as `darwin_amd64`.
    pub(super) fn platform(&self, invocation: &Invocation) -> Option<String> {
        Some(self.about(invocation)?["platform"].as_str()?.into())
    }

    fn about(&self, invocation: &Invocation) -> Option<Value> {
        serde_json::from_str(&self.ask(invocation, &["version", "-json"]).stdout).ok()
    }

    /// The major and the minor version.
    fn version(&self, invocation: &Invocation) -> Option<(u32, u32)> {
        let report = self.about(invocation)?;
        let mut numbers = report["terraform_version"].as_str()?.split('.');
        let major = numbers.next()?.parse().ok()?;
        let minor = numbers.next()?.parse().ok()?;
        Some((major, minor))
    }
}

fn on_one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// Whether the program's name, or that of the file that it links to, contains `name`.
fn is_named(program: &Path, name: &str) -> bool {
    let has_name = |path: &Path| {
        path.file_name()
            .is_some_and(|file| file.to_string_lossy().contains(name))
    };
    has_name(program) || program.canonicalize().is_ok_and(|target| has_name(&target))
}
