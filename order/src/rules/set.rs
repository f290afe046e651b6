//! The built-in rules, the user's, and explicit groups.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde::Deserialize;

use super::rule::{Rule, covers_type};
use crate::diagnostic::Diagnostic;

static BUILT_IN: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let rules: Vec<Rule> =
        serde_json::from_str(include_str!("built_in.json")).expect("tests read it");
    rules.into_iter().map(|rule| Rule { limit: 1, ..rule }).collect()
});

/// Resources that the user listed, by construct path or logical ID.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Group {
    pub key: String,
    pub limit: usize,
    pub members: Vec<String>,
    #[serde(default)]
    pub allow_modules: bool,
}

/// By default there are none, not even the built-in ones.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    rules: Vec<Rule>,
    /// Addresses and construct paths that are left as they are.
    pub unordered: BTreeSet<String>,
    pub(crate) groups: Vec<Group>,
    /// Types that a wildcard must not cover either.
    off: Vec<String>,
}

impl Rules {
    /// A user's rule replaces the built-in ones of the same type. `off` has the types that get no rule.
    pub(super) fn new(
        mut rules: Vec<Rule>,
        off: Vec<String>,
        unordered: BTreeSet<String>,
    ) -> Result<Self, Diagnostic> {
        let replaced: BTreeSet<_> = rules.iter().map(|rule| rule.type_name.clone()).collect();
        rules.extend(BUILT_IN.iter().filter(|rule| !replaced.contains(&rule.type_name)).cloned());
        let has_rule = |off: &String| {
            rules.iter().any(|rule| covers_type(off, &rule.type_name) || rule.applies_to(off))
        };
        if let Some(unknown) = off.iter().find(|off| !has_rule(off)) {
            return Err(Diagnostic::new(
                "",
                format!("there is no rule for {unknown:?} to switch off"),
            ));
        }
        rules.retain(|rule| !off.iter().any(|off| covers_type(off, &rule.type_name)));
        Ok(Self { rules, unordered, groups: Vec::new(), off })
    }

    pub(crate) fn at_synth(&self, type_name: &str) -> impl Iterator<Item = &Rule> {
        self.for_type(type_name).filter(|rule| rule.only_at.as_deref() != Some("apply"))
    }

    pub fn at_apply(&self, type_name: &str) -> impl Iterator<Item = &Rule> {
        self.for_type(type_name).filter(|rule| rule.only_at.as_deref() != Some("synth"))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter()
    }

    fn for_type(&self, type_name: &str) -> impl Iterator<Item = &Rule> {
        let is_off = self.off.iter().any(|off| covers_type(off, type_name));
        self.rules.iter().filter(move |rule| !is_off && rule.applies_to(type_name))
    }

    /// Warnings for the user's rules and exceptions that apply to none of these types and names.
    pub fn unused(
        &self,
        types: &BTreeSet<&str>,
        names: &BTreeSet<&str>,
        advice: &str,
    ) -> Vec<Diagnostic> {
        let idle = self
            .rules
            .iter()
            .filter(|rule| rule.from_user && !types.iter().any(|name| rule.applies_to(name)));
        let idle = BTreeSet::from_iter(idle.map(|rule| &rule.type_name)).into_iter();
        let idle = idle.map(|name| format!("the rule for {name:?} matches no resource; {advice}"));
        let stale = self.unordered.iter().filter(|name| !names.contains(name.as_str()));
        let stale = stale.map(|name| {
            format!("{name:?} is accepted as unordered, but there is no such resource")
        });
        idle.chain(stale).map(|message| Diagnostic::new("", message)).collect()
    }
}
