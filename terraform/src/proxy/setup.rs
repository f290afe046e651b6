//! What the wrapper works out before Terraform starts, and hands to the sidecar.

use std::path::PathBuf;

use keylatch_order::Rules;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::config::find_rules;
use super::constraints;
use super::providers::{self, Provider, type_of};
use crate::invocation::Invocation;
use crate::plan::{BUILT_IN_TYPE, built_in_type_warning};
use crate::settings::Settings;

/// What Terraform is given under `raise_parallelism`, so that waiting calls leave it slots.
pub const RAISED_PARALLELISM: usize = 1000;
const DEFAULT_PARALLELISM: usize = 10;

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub(super) directory: PathBuf,
    pub(super) rules: Vec<Value>,
    pub(super) providers: Vec<Provider>,
    /// The store to lock in. `None` is the default lock directory.
    pub url: Option<String>,
    /// How many operations the user allows at once.
    pub(super) parallelism: usize,
    /// Whether the proxy enforces that, in place of Terraform.
    pub raises_parallelism: bool,
    /// Whether Terraform itself has to say if the providers' versions are allowed.
    pub needs_version_check: bool,
    pub warnings: Vec<String>,
}

impl Setup {
    /// `None` if this is no apply, or the user has not opted in. It changes nothing.
    pub fn prepare(
        invocation: &Invocation,
        settings: impl FnOnce() -> Settings,
    ) -> Result<Option<Self>, String> {
        if !["apply", "destroy"].contains(&invocation.subcommand.as_str())
            || invocation.asks_for_help()
        {
            return Ok(None);
        }
        let Invocation { directory, data, operand, .. } = invocation;
        let saved_plan = operand.as_ref().map(|plan| directory.join(plan));
        let Some(config) = find_rules(directory, saved_plan.as_deref())? else { return Ok(None) };
        let rules = Rules::from_entries(&config.entries).map_err(|error| error.to_string())?;

        let may_run_elsewhere = may_run_elsewhere(invocation);
        let parallelism = invocation
            .value("parallelism")
            .map_or(Some(DEFAULT_PARALLELISM), |given| given.parse().ok())
            .filter(|n| *n > 0);
        // A remote backend rejects the flag, and Terraform has to see a bad value to refuse it.
        let raises_parallelism = config.raise_parallelism
            && !may_run_elsewhere
            && parallelism.is_some_and(|n| n < RAISED_PARALLELISM);
        let (providers, mut warnings) =
            providers::choose(invocation, &settings(), &rules, raises_parallelism)?;
        if may_run_elsewhere {
            warnings.push("this stack's backend can run the apply on another machine, where nothing is locked; unless its workspace executes locally, order it with serialize".into());
        }
        if !rules.unordered.is_empty() {
            warnings.push("unordered has no effect at apply, where a provider is not told which resource it changes".into());
        }
        warnings.extend(
            rules
                .iter()
                .find(|rule| rule.type_name == BUILT_IN_TYPE)
                .map(|_| built_in_type_warning()),
        );

        let versions = Vec::from_iter(providers.iter().filter_map(|provider| {
            Some((type_of(&provider.source), provider.version.as_deref()?))
        }));
        // Terraform compares a saved plan's lock file with the stack's, and the plan has met the constraints.
        let needs_version_check = saved_plan.is_none()
            && !versions.is_empty()
            && !constraints::surely_hold(directory, data, &versions);
        Ok(Some(Self {
            directory: directory.clone(),
            rules: config.entries,
            url: std::env::var("KEYLATCH_URL").ok().filter(|url| !url.is_empty()).or(config.url),
            parallelism: parallelism.unwrap_or(DEFAULT_PARALLELISM),
            raises_parallelism: raises_parallelism && !providers.is_empty(),
            providers,
            needs_version_check,
            warnings,
        }))
    }

    pub fn has_providers(&self) -> bool {
        !self.providers.is_empty()
    }
}

/// `init` records the backend here.
fn may_run_elsewhere(invocation: &Invocation) -> bool {
    let recorded = std::fs::read(invocation.data.join("terraform.tfstate"))
        .ok()
        .and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    let is_forced_local =
        std::env::var_os("TF_FORCE_LOCAL_BACKEND").is_some_and(|forced| !forced.is_empty());
    !is_forced_local
        && recorded.is_some_and(|recorded| {
            ["remote", "cloud"].iter().any(|kind| recorded["backend"]["type"] == *kind)
        })
}
