//! What all the calls of one command share, and what the user's rules make of a change.

use std::sync::Mutex;

use keylatch::MAX_KEY_BYTES;
use keylatch::raw::lock;
use keylatch_config::Rules;
use keylatch_config::rules::{Attribute, Misfit, hide_key};

use super::holds::Holds;
use super::place::OpenPlace;
use super::process::Launcher;
use super::schema::Schema;
use super::tally::Tally;
use crate::decide::{Judge, Keys, States};
use crate::report::Report;
use crate::setup::Setup;

/// One command's rules and place.
pub struct Context {
    pub rules: Rules,
    pub launcher: Launcher,
    pub judge: Judge,
    pub holds: Holds,
    pub tally: Tally,
    phase: Mutex<Phase>,
}

/// How far the command has come. A rule that does not fit stops it only while that loses nothing.
enum Phase {
    NothingChanged,
    /// A rule did not fit before the first change, so no change may start.
    Refused(Misfit),
    /// A refusal could now leave a replacement half done, so a misfit gets a wider key instead.
    Changing,
}

impl Context {
    pub fn new(setup: &Setup, place: Option<OpenPlace>, launcher: Launcher) -> Self {
        let tally = Tally::new(Report {
            place: place.as_ref().and_then(|place| place.name.clone()),
            ..setup.report.clone()
        });
        let locks = place.and_then(|place| place.locks);
        let stack = setup.report.stack.clone();
        Self {
            rules: setup.rules.clone(),
            launcher,
            judge: Judge::new(setup.signs.clone()),
            holds: Holds::new(locks, setup.is_asked_for, stack, tally.clone()),
            tally,
            phase: Mutex::new(Phase::NothingChanged),
        }
    }

    /// Checks the user's rules against a change that was just planned.
    pub fn check_planned(&self, change: &States, schema: Option<&Schema>) -> Result<(), Misfit> {
        let mut phase = lock(&self.phase);
        if matches!(*phase, Phase::Changing) {
            return Ok(());
        }
        self.check_fit(change, schema)
            .inspect_err(|misfit| *phase = Phase::Refused(misfit.clone()))
    }

    /// Call before each change. It fails if a rule was found not to fit before the first.
    pub fn begin_change(&self) -> Result<(), Misfit> {
        let mut phase = lock(&self.phase);
        if let Phase::Refused(misfit) = &*phase {
            return Err(misfit.clone());
        }
        *phase = Phase::Changing;
        Ok(())
    }

    /// The keys that the rules give a change.
    pub fn keys_of(&self, change: &States) -> Keys {
        let claims = self
            .rules
            .claims(&change.type_name, &change.prior, &change.planned);
        for warning in &claims.warnings {
            self.tally.say_once(format!("warning: {warning}"));
        }
        for rule in &claims.unknown {
            self.tally.say_once(format!(
                "warning: the provider itself chooses the key of the rule for {rule:?}, so such \
                resources take turns only with each other"
            ));
        }
        for misfit in &claims.misfits {
            let misfit = misfit.clone().without_value();
            self.tally.say_once(format!(
                "warning: such resources hold their type as their key: {misfit}"
            ));
        }
        let mut keys = Keys::new();
        for (key, limit) in claims.into_keys() {
            let key = if key.len() > MAX_KEY_BYTES {
                hide_key(&key)
            } else {
                key
            };
            keys.insert(key, limit);
        }
        keys
    }

    fn check_fit(&self, change: &States, schema: Option<&Schema>) -> Result<(), Misfit> {
        let States {
            type_name,
            prior,
            planned,
            ..
        } = change;
        // An object that breaks a rule can be left as it is, and can always be destroyed.
        let will_be_written = planned != prior && *planned != Attribute::Null;
        for rule in self.rules.for_type(type_name) {
            if !rule.from_user {
                continue;
            }
            let names_this_type = rule.type_name == *type_name && *planned != Attribute::Null;
            if (will_be_written || names_this_type)
                && let Some(shape) = schema.and_then(|schema| schema.shape_of(type_name))
            {
                shape.check(rule)?;
            }
        }
        if !will_be_written {
            return Ok(());
        }
        let claims = self.rules.claims(type_name, prior, planned);
        match claims.misfits.into_iter().next() {
            // Terraform names the resource. It may know the value to be a secret, which we cannot.
            Some(misfit) => Err(misfit.without_value()),
            None => Ok(()),
        }
    }
}
