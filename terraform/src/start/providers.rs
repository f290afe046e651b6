//! Which providers a stack has, and where their programs are.

use std::path::Path;

use keylatch_config::rules::Rule;

use super::error::Obstacle;
use super::program::Program;
use crate::invocation::Invocation;
use crate::package::{self, Locked, Provider, program_in, type_of};
use crate::reattach::users_entries;
use crate::settings::Settings;
use crate::stack::Stack;

/// The providers of one stack, by where they come from.
pub(super) struct Providers {
    /// The addresses in the user's own `TF_REATTACH_PROVIDERS`. The proxy cannot stand in front of these.
    pub reattached: Vec<String>,
    overridden: Vec<Provider>,
    locked: Vec<Locked>,
}

impl Providers {
    pub fn of(invocation: &Invocation, settings: &Settings, stack: &Stack) -> Self {
        let reattached = Vec::from_iter(users_entries().unwrap_or_default().keys().cloned());
        let is_reattached = |source: &str| {
            reattached
                .iter()
                .any(|address| is_same_provider(address, source))
        };
        let mut locked = package::locked_providers(&invocation.directory);

        let mut overridden = Vec::new();
        for (source, folder) in &settings.dev_overrides {
            let is_in_lock_file = locked
                .iter()
                .any(|each| is_same_provider(source, each.source()));
            locked.retain(|each| !is_same_provider(source, each.source()));
            let is_used = is_in_lock_file || stack.mentions(type_of(source));
            if let Some(program) = program_in(&invocation.directory.join(folder), source)
                && is_used
                && !is_reattached(source)
            {
                overridden.push(Provider {
                    source: source.clone(),
                    program,
                    version: None,
                });
            }
        }
        locked.retain(|each| !is_reattached(each.source()));
        Self {
            reattached,
            overridden,
            locked,
        }
    }

    /// Whether a rule can be for a resource of this stack. A shared file has rules for other stacks too.
    pub fn may_need(&self, rule: &Rule, stack: &Stack) -> bool {
        let locked = self.locked.iter().map(Locked::source);
        let overridden = self
            .overridden
            .iter()
            .map(|provider| provider.source.as_str());
        let mut sources = locked
            .chain(overridden)
            .chain(self.reattached.iter().map(String::as_str));
        sources.any(|source| may_serve(source, rule))
            || stack.mentions(rule.type_name.trim_end_matches('*'))
    }

    /// The providers to stand in front of. It fails for a package that Terraform would refuse.
    pub fn checked(
        &self,
        program: &Program,
        invocation: &Invocation,
    ) -> Result<Vec<Provider>, Obstacle> {
        let platform = self.platform(program, invocation);
        let mut providers = self.overridden.clone();
        for locked in &self.locked {
            providers.push(locked.installed(&invocation.data, &platform)?);
        }
        Ok(providers)
    }

    /// Terraform's platform. It is not ours if one of us runs in emulation, as an amd64 program does on
    /// an arm64 Mac. Terraform is asked only if some package is for another platform.
    fn platform(&self, program: &Program, invocation: &Invocation) -> String {
        let own = package::platform();
        let has_another = |locked: &Locked| {
            let platforms = package::below(&locked.folder_in(&invocation.data), 1);
            platforms.iter().any(|name| *name != Path::new(&own))
        };
        if !self.locked.iter().any(has_another) {
            return own;
        }
        program.platform(invocation).unwrap_or(own)
    }
}

/// Whether a rule can be for this provider's resources. Their types mostly start with its name, as those
/// of `google-beta` do with `google`.
pub(super) fn may_serve(source: &str, rule: &Rule) -> bool {
    let first_word = rule.type_name.split(['_', '*']).next().unwrap_or_default();
    type_of(source).replace('-', "").contains(first_word)
}

/// Compares two addresses. Either may leave out the host, or the namespace too.
fn is_same_provider(one: &str, other: &str) -> bool {
    let mut parts = one.rsplit('/').zip(other.rsplit('/'));
    parts.all(|(part, other_part)| part.eq_ignore_ascii_case(other_part))
}
