//! The keys of a resource, for a script that must take turns with an apply.
//!
//! An apply goes on where a rule does not fit. A script gets an error, since fewer keys would mean
//! no lock and nobody would be told.

use std::collections::BTreeSet;

use super::at_apply::Parents;
use super::attribute::Attribute;
use super::rule::{Misfit, Rule};
use super::set::Rules;

/// Why the keys of a resource cannot be named.
#[derive(Debug, thiserror::Error)]
pub enum NoKeys {
    #[error("no rule covers {0:?}, so an apply here holds no key for it; add one to keylatch.json")]
    NoRule(String),
    #[error(
        "the attributes of {type_name:?} lack {}; give each the value that it has in the state, \
        even if that is null",
        names.join(" and ")
    )]
    Lacks {
        type_name: String,
        names: Vec<String>,
    },
    #[error(transparent)]
    Misfit(#[from] Misfit),
    #[error(
        "no rule gives a key for these attributes of {0:?}, so an apply here holds none; \
        see keylatch rules {0}"
    )]
    NoParent(String),
}

impl Rules {
    /// Every key that a create, an update or a delete of this resource holds, in order. Never none.
    pub fn keys_for(&self, type_name: &str, state: &Attribute) -> Result<Vec<String>, NoKeys> {
        let rules = self.for_type(type_name);
        if rules.is_empty() {
            return Err(NoKeys::NoRule(type_name.into()));
        }
        let names = lacking(&rules, state);
        if !names.is_empty() {
            let type_name = type_name.into();
            return Err(NoKeys::Lacks { type_name, names });
        }

        let mut keys = BTreeSet::new();
        for rule in rules {
            match rule.parents(state) {
                Ok(Parents::Known(found)) => keys.extend(found),
                Ok(Parents::NotCovered | Parents::NotSet | Parents::Unknown) => {}
                // A type can have a built-in rule for each way to spell its parent.
                Err(Misfit::NoMatch { .. }) if !rule.from_user => {}
                Err(misfit) => return Err(misfit.into()),
            }
        }
        if keys.is_empty() {
            return Err(NoKeys::NoParent(type_name.into()));
        }
        Ok(keys.into_iter().collect())
    }
}

/// The attributes at the top of the resource that a rule reads, and that `state` does not have.
fn lacking(rules: &[&Rule], state: &Attribute) -> Vec<String> {
    let mut names = BTreeSet::new();
    for rule in rules {
        for path in rule.paths().chain(rule.only.keys()) {
            let first_name = path.split('.').next().unwrap_or_default();
            if state.values_at(first_name).is_err() {
                names.insert(first_name.to_owned());
            }
        }
    }
    names.into_iter().collect()
}
