//! Which providers to stand in front of, and where their programs are.

use std::path::{Path, PathBuf};

use keylatch_order::Rules;
use serde::{Deserialize, Serialize};

use super::reattach::users_entries;
use crate::invocation::Invocation;
use crate::package::{self, Locked};
use crate::plan::BUILT_IN_TYPE;
use crate::settings::Settings;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Provider {
    /// `HOST/NAMESPACE/TYPE`, or as the user wrote it in `dev_overrides`.
    pub source: String,
    pub program: PathBuf,
    /// `None` for one from `dev_overrides`.
    pub version: Option<String>,
}

pub(super) fn type_of(source: &str) -> &str {
    source.rsplit('/').next().unwrap_or(source)
}

/// Whether an address that may leave out the host, or the namespace too, names this source.
fn names(address: &str, source: &str) -> bool {
    format!("/{source}").ends_with(&format!("/{}", address.to_lowercase()))
}

/// A provider's resource types mostly start with its name, as those of `google-beta` do with `google`.
fn may_serve(source: &str, type_pattern: &str) -> bool {
    type_of(source)
        .replace('-', "")
        .contains(type_pattern.split(['_', '*']).next().unwrap_or_default())
}

/// Fails for a provider that Terraform would refuse. Also returns warnings.
pub(super) fn choose(
    invocation: &Invocation,
    settings: &Settings,
    rules: &Rules,
    all: bool,
) -> Result<(Vec<Provider>, Vec<String>), String> {
    let is_overridden = |locked: &Locked| {
        settings.dev_overrides.keys().any(|address| names(address, locked.source()))
    };
    let locked = Vec::from_iter(
        package::locked_providers(&invocation.directory)
            .into_iter()
            .filter(|locked| !is_overridden(locked)),
    );
    let sources = || {
        locked.iter().map(Locked::source).chain(settings.dev_overrides.keys().map(String::as_str))
    };
    // A rule that fits no provider's name may be for any of them.
    let mut user_rules =
        rules.iter().filter(|rule| rule.from_user && rule.type_name != BUILT_IN_TYPE);
    let all =
        all || user_rules.any(|rule| !sources().any(|source| may_serve(source, &rule.type_name)));
    let has_rules = |source: &str| rules.iter().any(|rule| may_serve(source, &rule.type_name));

    let (reattached, mut warnings) = (users_entries().unwrap_or_default(), Vec::new());
    for address in reattached.keys().filter(|address| has_rules(address)) {
        warnings.push(format!("{address} is in your TF_REATTACH_PROVIDERS, so its resources are not locked; order them with serialize"));
    }
    let is_wanted = |source: &str| {
        (all || has_rules(source))
            && !reattached.keys().any(|address| names(address, source) || names(source, address))
    };

    let mut providers = Vec::new();
    for (source, folder) in settings.dev_overrides.iter().filter(|(source, _)| is_wanted(source)) {
        // Terraform ignores a broken override for a provider that the stack does not use.
        let program = program_in(&invocation.directory.join(folder), source);
        providers.extend(program.map(|program| Provider {
            source: source.clone(),
            program,
            version: None,
        }));
    }
    for locked in locked.iter().filter(|locked| is_wanted(locked.source())) {
        let (source, folder) = (
            locked.source(),
            invocation.data.join("providers").join(&locked.release).join(package::platform()),
        );
        let program = program_in(&folder, source)
            .ok_or_else(|| format!("{} is not installed; run terraform init", locked.release))?;
        let hash =
            package::hash(&folder).map_err(|error| format!("cannot check {folder:?}: {error}"))?;
        if locked.has_checksums && !locked.hashes.contains(&hash) {
            return Err(format!(
                "the package for {} in {folder:?} does not match any of the checksums in the lock file",
                locked.release
            ));
        }
        providers.push(Provider {
            source: source.into(),
            program,
            version: Some(locked.version().into()),
        });
    }
    Ok((providers, warnings))
}

/// The first file with the right name, as Terraform picks it.
fn program_in(folder: &Path, source: &str) -> Option<PathBuf> {
    let wanted = format!("terraform-provider-{}", type_of(source));
    let is_program = |path: &PathBuf| {
        let rest = path.file_name().and_then(|name| name.to_str()?.strip_prefix(&wanted));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['_', '.'])) && path.is_file()
    };
    folder.read_dir().ok()?.flatten().map(|entry| entry.path()).filter(is_program).min()
}
