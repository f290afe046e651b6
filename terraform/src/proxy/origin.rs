//! The folder and the environment in which a Terraform process would have started its providers.
//!
//! A provisioner inherits `TF_REATTACH_PROVIDERS`, so a plain Terraform that it runs comes to this
//! proxy too. Its providers must get its own folder and credentials, and not those of the outer stack.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use keylatch_config::rules::Attribute;

use crate::constraints;
use crate::package::{self, Provider, locked_providers};
use crate::reattach::REATTACH;
use crate::stack::Stack;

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

    /// The provider that the stack there would have started in place of the outer stack's. `None` if
    /// that is not known.
    pub fn provider_like(&self, outer: &Provider) -> Option<Provider> {
        if outer.version.is_none() {
            return Some(outer.clone());
        }
        let data = self.data_folder();
        let locked = locked_providers(&self.directory);
        let Some(own) = locked.iter().find(|each| each.source() == outer.source) else {
            // Its `init` saw the proxy, and so installed nothing.
            let stack = Stack::on_disk(&self.directory, &data);
            let is_accepted = constraints::surely_hold(&stack, std::slice::from_ref(outer));
            return is_accepted.then(|| outer.clone());
        };
        if outer.version.as_deref() == Some(own.version()) {
            return Some(outer.clone());
        }
        own.installed(&data, &package::platform()).ok()
    }

    /// The variables that its providers get.
    pub fn variables(&self) -> Attribute {
        let all = self.environment.clone();
        let all = all.unwrap_or_else(|| std::env::vars_os().collect());
        let as_text = |text: OsString| text.to_string_lossy().into_owned();
        let member = |(name, value)| (as_text(name), Attribute::Text(as_text(value)));
        Attribute::Object(all.into_iter().map(member).collect())
    }

    fn data_folder(&self) -> PathBuf {
        let mut variables = self.environment.iter().flatten();
        let named = variables.find(|(name, value)| name == "TF_DATA_DIR" && !value.is_empty());
        let data = named.map_or(OsStr::new(".terraform"), |(_, value)| value);
        self.directory.join(data)
    }
}
