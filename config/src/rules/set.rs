//! The rules in force: the user's, from every file, over the built-in ones.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::built_in::BUILT_IN;
use super::parse::RuleList;
use super::rule::{Rule, covers_type};
use crate::error::Error;

/// The rules in force. By default there are none, not even the built-in ones.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Rules {
    /// One list for each file, the nearest first. The first that mentions a type decides for it.
    files: Vec<RuleList>,
    /// What the stack itself carries. It counts as a part of whichever file decides.
    carried: RuleList,
    has_built_in: bool,
}

impl Rules {
    /// The built-in rules, changed by the user's files and by what the stack carries.
    pub fn new(files: Vec<RuleList>, carried: RuleList) -> Result<Self, Error> {
        let rules = Self {
            files,
            carried,
            has_built_in: true,
        };
        for off in rules.lists().flat_map(|list| &list.off) {
            let is_covered =
                |rule: &Rule| covers_type(off, &rule.type_name) || rule.applies_to(off);
            if !rules.written().chain(rules.built_in()).any(is_covered) {
                return Err(Error::NothingToSwitchOff(off.clone()));
            }
        }
        Ok(rules)
    }

    /// The user's rules, without those that a nearer file overrides or that are switched off.
    pub fn of_user(&self) -> impl Iterator<Item = &Rule> {
        self.written().filter(|rule| self.is_in_force(rule))
    }

    /// The built-in rules, without those that the user has replaced or switched off.
    pub fn of_keylatch(&self) -> impl Iterator<Item = &Rule> {
        self.built_in().filter(|rule| self.is_in_force(rule))
    }

    /// Addresses and construct paths that the ordering pass leaves as they are.
    pub fn unordered(&self) -> impl Iterator<Item = &str> {
        self.lists()
            .flat_map(|list| &list.unordered)
            .map(String::as_str)
    }

    pub fn is_unordered(&self, name: &str) -> bool {
        self.lists().any(|list| list.unordered.contains(name))
    }

    /// The types of the user's rules that apply to none of `types`.
    pub fn unmatched(&self, types: &BTreeSet<&str>) -> BTreeSet<&str> {
        let idle = self
            .of_user()
            .filter(|rule| !types.iter().any(|name| rule.applies_to(name)));
        idle.map(|rule| rule.type_name.as_str()).collect()
    }

    fn lists(&self) -> impl Iterator<Item = &RuleList> {
        self.files.iter().chain([&self.carried])
    }

    fn written(&self) -> impl Iterator<Item = &Rule> {
        self.lists().flat_map(|list| &list.rules)
    }

    fn built_in(&self) -> impl Iterator<Item = &Rule> {
        let rules = if self.has_built_in {
            &BUILT_IN[..]
        } else {
            &[]
        };
        rules.iter()
    }

    fn is_in_force(&self, rule: &Rule) -> bool {
        self.for_type(&rule.type_name)
            .into_iter()
            .any(|found| std::ptr::eq(found, rule))
    }

    /// The rules in force for one type. A user's rule replaces the built-in rules that have exactly
    /// its `type`.
    pub fn for_type(&self, type_name: &str) -> Vec<&Rule> {
        let nearest = self.files.iter().find(|list| list.mentions(type_name));
        let mut written = Vec::new();
        for list in nearest.into_iter().chain([&self.carried]) {
            if list.switches_off(type_name) {
                return Vec::new();
            }
            written.extend(list.rules.iter().filter(|rule| rule.applies_to(type_name)));
        }
        let mut rules = written.clone();
        for rule in self.built_in().filter(|rule| rule.applies_to(type_name)) {
            if !written.iter().any(|own| own.type_name == rule.type_name) {
                rules.push(rule);
            }
        }
        rules
    }
}
