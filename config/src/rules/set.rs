//! The rules in force. Those of the stack, of every file and of keylatch add up, so that a new rule
//! never takes a key away. Only `"enabled": false` does.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::built_in::BUILT_IN;
use super::parse::RuleList;
use super::rule::Rule;
use crate::error::Error;

/// The rules in force. By default there are none, not even the built-in ones.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Rules {
    /// What the stack itself carries, and then one list for each file, the nearest first.
    lists: Vec<RuleList>,
    built_in: BuiltIn,
}

/// Which of the built-in rules count.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
enum BuiltIn {
    #[default]
    None,
    AtApply,
    AtSynth,
}

impl Rules {
    /// The rules of an apply: the built-in ones, changed by the user's files and by what the stack carries.
    pub fn new(files: Vec<RuleList>, carried: RuleList) -> Result<Self, Error> {
        let rules = Self {
            lists: [carried].into_iter().chain(files).collect(),
            built_in: BuiltIn::AtApply,
        };
        for off in rules.lists.iter().flat_map(|list| &list.off) {
            let is_covered = |rule: &Rule| rule.overlaps(off);
            let mut known = rules.written().chain(rules.disabled()).chain(&*BUILT_IN);
            if !known.any(is_covered) {
                return Err(Error::NothingToSwitchOff(off.clone()));
            }
        }
        Ok(rules)
    }

    /// The same, and the built-in rules that count only at synth.
    pub fn at_synth(self) -> Self {
        Self {
            built_in: BuiltIn::AtSynth,
            ..self
        }
    }

    /// The user's rules, without those that are switched off.
    pub fn of_user(&self) -> impl Iterator<Item = &Rule> {
        self.written().filter(|rule| self.is_in_force(rule))
    }

    /// The built-in rules, without those that the user has switched off.
    pub fn of_keylatch(&self) -> impl Iterator<Item = &Rule> {
        self.built_in().filter(|rule| self.is_in_force(rule))
    }

    /// Addresses and construct paths that the ordering pass leaves as they are.
    pub fn unordered(&self) -> impl Iterator<Item = &str> {
        self.lists
            .iter()
            .flat_map(|list| &list.unordered)
            .map(String::as_str)
    }

    pub fn is_unordered(&self, name: &str) -> bool {
        self.lists.iter().any(|list| list.unordered.contains(name))
    }

    /// The types of the user's rules that apply to none of `types`.
    pub fn unmatched(&self, types: &BTreeSet<&str>) -> BTreeSet<&str> {
        let idle = self
            .of_user()
            .filter(|rule| !types.iter().any(|name| rule.applies_to(name)));
        idle.map(|rule| rule.type_name.as_str()).collect()
    }

    fn written(&self) -> impl Iterator<Item = &Rule> {
        self.lists.iter().flat_map(|list| &list.rules)
    }

    fn disabled(&self) -> impl Iterator<Item = &Rule> {
        self.lists.iter().flat_map(|list| &list.disabled)
    }

    fn built_in(&self) -> impl Iterator<Item = &Rule> {
        BUILT_IN.iter().filter(|rule| match self.built_in {
            BuiltIn::None => false,
            BuiltIn::AtApply => !rule.synth_only,
            BuiltIn::AtSynth => true,
        })
    }

    fn is_in_force(&self, rule: &Rule) -> bool {
        self.for_type(&rule.type_name)
            .into_iter()
            .any(|found| std::ptr::eq(found, rule))
    }

    /// The rules in force for one type, the nearest first.
    pub fn for_type(&self, type_name: &str) -> Vec<&Rule> {
        let mut rules = Vec::new();
        for list in &self.lists {
            rules.extend(list.for_type(type_name));
            if list.switches_off(type_name) {
                return rules;
            }
        }
        rules.extend(self.built_in().filter(|rule| rule.applies_to(type_name)));
        rules
    }
}
