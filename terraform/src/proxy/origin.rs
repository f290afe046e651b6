//! The folder and the environment in which a Terraform process would have started its providers.
//!
//! A provisioner inherits `TF_REATTACH_PROVIDERS`, so a plain Terraform that it runs comes to this
//! proxy too. Its providers must get its own folder and credentials, and not those of the outer stack.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::package::locked_providers;
use crate::reattach::REATTACH;
use crate::setup::Provider;

/// Where one Terraform process runs.
pub struct Origin {
    pub directory: PathBuf,
    /// `None` is the sidecar's own.
    pub environment: Option<Vec<(OsString, OsString)>>,
}

impl Origin {
    /// The origin of another process. Only Linux shows it.
    pub fn of_process(pid: i32) -> Option<Self> {
        let directory = std::fs::read_link(format!("/proc/{pid}/cwd")).ok()?;
        let variables = std::fs::read(format!("/proc/{pid}/environ")).ok()?;
        let mut environment = Vec::new();
        for entry in variables.split(|byte| *byte == 0) {
            let Some(equals) = entry.iter().position(|byte| *byte == b'=') else {
                continue;
            };
            let name = OsStr::from_bytes(&entry[..equals]);
            let value = OsStr::from_bytes(&entry[equals + 1..]);
            if name != REATTACH {
                environment.push((name.to_owned(), value.to_owned()));
            }
        }
        Some(Self {
            directory,
            environment: Some(environment),
        })
    }

    /// Whether the stack there may be served by this provider: its lock file names no other version.
    pub fn accepts(&self, provider: &Provider) -> bool {
        let locked = locked_providers(&self.directory);
        let mut same = locked
            .iter()
            .filter(|each| each.source() == provider.source);
        same.all(|each| provider.version.as_deref() == Some(each.version()))
    }
}
