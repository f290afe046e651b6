//! Deciding how one command of Terraform's is run, and saying so in the first line.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use keylatch_config::rules::Rule;
use keylatch_config::variables::{self, WRAPPER_GUARD};
use keylatch_config::{Config, Place, Rules, State};
use serde_json::Value;

use super::error::{Obstacle, StartError};
use super::parallelism::Parallelism;
use super::program::Program;
use super::providers::{Providers, may_serve};
use super::sidecar::Sidecar;
use super::{backend, saved_plan};
use crate::decide::{Record, Settings};
use crate::invocation::{Invocation, Work};
use crate::plan::{BUILT_IN_TYPE, is_shared};
use crate::reattach::{REATTACH, users_entries};
use crate::report::Report;
use crate::say::{count, debug, note};
use crate::setup::Setup;
use crate::stack::Stack;
use crate::{constraints, record_file};

/// A command that is ready to be run.
pub struct Launch {
    pub terraform: Command,
    /// `None` if Terraform runs without the proxy.
    pub sidecar: Option<Sidecar>,
}

/// Works out how to run the command, and starts the sidecar for it. `keylatch` is the executable.
pub fn prepare(
    program: &Program,
    invocation: &Invocation,
    keylatch: &Path,
) -> Result<Launch, StartError> {
    if invocation.work() == Work::Other {
        return Ok(Launch {
            terraform: program.command(invocation.args()),
            sidecar: None,
        });
    }
    let stack = Stack::of(invocation);
    let mut launch = if is_locking_on()? {
        Situation::read(program, invocation, &stack)?.launch(keylatch)?
    } else {
        let report = Report::new(invocation);
        unlocked(program, invocation, report, &Obstacle::SwitchedOff)?
    };
    // A saved plan has its variables in it, and takes no more.
    if invocation.saved_plan().is_none() && stack.mentions(WRAPPER_GUARD) {
        let variable = format!("TF_VAR_{WRAPPER_GUARD}");
        launch.terraform.env(variable, "true");
    }
    Ok(launch)
}

fn is_locking_on() -> Result<bool, StartError> {
    match variables::LOCKING.text() {
        None => Ok(true),
        Some(value) if value.eq_ignore_ascii_case("on") => Ok(true),
        Some(value) if value.eq_ignore_ascii_case("off") => Ok(false),
        Some(value) => Err(StartError::BadLocking(value)),
    }
}

/// Plain Terraform, with a first line that says why.
fn unlocked(
    program: &Program,
    invocation: &Invocation,
    mut report: Report,
    obstacle: &Obstacle,
) -> Result<Launch, StartError> {
    if invocation.work() == Work::Changes {
        report.not_locking = Some(obstacle.to_string());
        report.save()?;
        note(format_args!("nothing will be locked: {obstacle}"));
    } else {
        debug(format_args!("no proxy: {obstacle}"));
    }
    Ok(Launch {
        terraform: program.command(invocation.args()),
        sidecar: None,
    })
}

/// What is known of a command that calls providers.
struct Situation<'a> {
    program: &'a Program,
    invocation: &'a Invocation,
    stack: &'a Stack,
    config: Config,
    rules: Rules,
    stack_carries_rules: bool,
    providers: Providers,
    /// `None` for a command that changes nothing.
    place: Option<Place>,
}

impl<'a> Situation<'a> {
    fn read(
        program: &'a Program,
        invocation: &'a Invocation,
        stack: &'a Stack,
    ) -> Result<Self, StartError> {
        let config = Config::find(&invocation.directory, invocation.saved_plan().as_deref())?;
        let carried = stack.carried_rules()?;
        let place = match invocation.work() {
            Work::Changes => Some(config.place()?),
            _ => None,
        };
        Ok(Self {
            program,
            invocation,
            stack,
            stack_carries_rules: carried.is_some(),
            rules: config.rules(carried.unwrap_or_default())?,
            config,
            providers: Providers::of(invocation, &program.settings(), stack),
            place,
        })
    }

    fn launch(&self, keylatch: &Path) -> Result<Launch, StartError> {
        let launch = self.choose_launch(keylatch)?;
        for skipped in &self.config.skipped {
            note(format_args!("warning: {skipped}"));
        }
        Ok(launch)
    }

    fn choose_launch(&self, keylatch: &Path) -> Result<Launch, StartError> {
        if let Err(obstacle) = self.check_reach() {
            let is_needed = |rule: &&Rule| self.providers.may_need(rule, self.stack);
            if self.makes_changes()
                && let Some(rule) = self.rules.of_user().find(is_needed)
            {
                return Err(cannot_keep(rule, obstacle));
            }
            return unlocked(self.program, self.invocation, self.report(), &obstacle);
        }
        if self.makes_changes() {
            self.check_rules_can_be_kept()?;
            saved_plan::check(self.program, self.invocation, &self.rules)?;
            // A path that cannot be written must stop the command now, and not after its changes.
            Report::check_can_be_saved()?;
        }
        match self.start_proxy(keylatch) {
            Ok(launch) => Ok(launch),
            Err(obstacle) if self.must_lock() && !matches!(obstacle, Obstacle::NoProviders) => {
                Err(StartError::CannotLock(obstacle))
            }
            Err(obstacle) => unlocked(self.program, self.invocation, self.report(), &obstacle),
        }
    }

    fn makes_changes(&self) -> bool {
        self.place.is_some()
    }

    /// Whether the user has asked for locks, and this command needs them.
    fn must_lock(&self) -> bool {
        let has_url = matches!(self.place, Some(Place::Store(_)));
        self.makes_changes()
            && (has_url || self.stack_carries_rules || !self.config.files.is_empty())
    }

    /// Fails if the providers run where no proxy can be.
    fn check_reach(&self) -> Result<(), Obstacle> {
        if !cfg!(unix) {
            return Err(Obstacle::NoProxy);
        }
        if !self.makes_changes() {
            return Ok(());
        }
        backend::check_runs_here(self.program, self.invocation, self.stack)
    }

    /// Fails if a rule of the user's is for resources whose changes would pass the proxy by.
    fn check_rules_can_be_kept(&self) -> Result<(), StartError> {
        for rule in self.rules.of_user() {
            if rule.applies_to(BUILT_IN_TYPE) && self.stack.mentions(BUILT_IN_TYPE) {
                return Err(cannot_keep(rule, Obstacle::BuiltInType));
            }
            for address in &self.providers.reattached {
                if may_serve(address, rule) {
                    return Err(cannot_keep(rule, Obstacle::Reattached(address.clone())));
                }
            }
        }
        Ok(())
    }

    fn start_proxy(&self, keylatch: &Path) -> Result<Launch, Obstacle> {
        let providers = self.providers.checked(self.program, self.invocation)?;
        if providers.is_empty() {
            return Err(Obstacle::NoProviders);
        }
        // Terraform compares a saved plan's lock file with the stack's, and the plan has met the constraints.
        if self.invocation.saved_plan().is_none()
            && !constraints::surely_hold(self.stack, &providers)
        {
            // Of the commands that change nothing, only this one enforces version constraints.
            let said = self.program.ask(self.invocation, &["graph", "-no-color"]);
            if !said.is_success {
                return Err(Obstacle::Versions(said.stderr));
            }
        }
        let record_file = record_file::path_for(self.invocation).filter(|_| self.config.learns());
        let record = record_file::load(record_file.as_deref());
        let parallelism = Parallelism::choose(self.invocation, self.wants_more_slots(&record));
        let settings = Settings {
            terraform_slots: parallelism.of_terraform,
            users_slots: parallelism.of_user,
            learns: self.config.learns(),
            resend_for: self.config.resend_for(),
        };
        let setup = Setup {
            directory: self.invocation.directory.clone(),
            rules: self.rules.clone(),
            providers,
            place: self.place.clone(),
            is_asked_for: self.must_lock(),
            settings,
            signs: self.config.signs(),
            state_file: backend::local_state_file(self.invocation).filter(|_| settings.is_raised()),
            record_file,
            report: Report {
                unmatched_rules: self.rules_in_doubt(),
                ..self.report()
            },
        };
        let sidecar = Sidecar::start(keylatch, &setup)?;
        if self.makes_changes() {
            self.announce(&sidecar.place, &record);
        }
        debug(format_args!("{settings:?}; state: {:?}", setup.state_file));

        let mut entries = sidecar.entries.clone();
        entries.extend(users_entries().unwrap_or_default());
        let mut terraform = self.program.tied_command(keylatch, &parallelism.args);
        terraform.env(REATTACH, Value::Object(entries).to_string());
        Ok(Launch {
            terraform,
            sidecar: Some(sidecar),
        })
    }

    /// Whether Terraform is to get more slots than the user's. That costs every user something, and
    /// helps only where changes wait for each other.
    fn wants_more_slots(&self, record: &Record) -> bool {
        if let Some(is_wanted) = self.config.raise_parallelism() {
            return is_wanted;
        }
        let orders_this_stack =
            |rule: &Rule| !rule.between_stacks && self.stack.mentions_type(&rule.type_name);
        let mut rules = self.rules.of_user().chain(self.rules.of_keylatch());
        if !record.has_suspects_that_failed() && !rules.any(orders_this_stack) {
            return false;
        }
        // The proxy sees none of these, so it could not hold them to the user's limit.
        self.providers.reattached.is_empty()
            && !self.stack.has_provisioner()
            && !self.stack.mentions("terraform_remote_state")
            && self.invocation.value("parallelism") != Some("1")
    }

    /// The types that the stack's own file has a rule for, and that stand nowhere in the stack. A rule
    /// from further up, or one that the stack carries, may be meant for another stack.
    fn rules_in_doubt(&self) -> BTreeSet<String> {
        let folder = self.invocation.directory.canonicalize().ok();
        let is_in_doubt = |rule: &&Rule| {
            let is_own = rule.file.is_some() && !is_shared(rule, folder.as_deref());
            is_own && !self.stack.mentions_type(&rule.type_name)
        };
        let in_doubt = self.rules.of_user().filter(is_in_doubt);
        in_doubt.map(|rule| rule.type_name.clone()).collect()
    }

    fn report(&self) -> Report {
        let files = self
            .config
            .files
            .iter()
            .map(|file| file.path.display().to_string());
        Report {
            files: files.collect(),
            ..Report::new(self.invocation)
        }
    }

    /// A remote state suggests that other machines apply too.
    fn advice_on_place(&self) -> &'static str {
        if matches!(self.place, Some(Place::Store(_))) {
            return "";
        }
        match self.config.state() {
            State::Local => "",
            State::Lockable(_) => {
                r#". To take turns with other machines, put "url": "backend" in keylatch.json, or set KEYLATCH_URL"#
            }
            State::Remote(_) => {
                r#". To take turns with other machines, set KEYLATCH_URL; "url": "backend" cannot use this kind of backend"#
            }
        }
    }

    /// Prints the first line, and any warning about the rules.
    fn announce(&self, place: &str, record: &Record) {
        let mut sources = Vec::new();
        for file in &self.config.files {
            sources.push(format!("{:?}", file.path));
        }
        if self.stack_carries_rules {
            sources.push("the stack".into());
        }
        let own_rules = if sources.is_empty() {
            "no keylatch.json".into()
        } else {
            let rules = count(self.rules.of_user().count(), "rule");
            format!("{rules} from {}", sources.join(" and "))
        };
        let built_in = count(self.rules.of_keylatch().count(), "built-in rule");
        let learning = if self.config.learns() { "on" } else { "off" };
        let suspects = if record.has_suspects() {
            "; changes that may have collided last time will take turns"
        } else {
            ""
        };
        let advice = self.advice_on_place();
        note(format_args!(
            "{own_rules}, {built_in}, learning {learning}{suspects}; locking {place}{advice}"
        ));

        for address in &self.providers.reattached {
            let obstacle = Obstacle::Reattached(address.clone());
            note(format_args!(
                "warning: {obstacle}, so its resources are not locked"
            ));
        }
        if self.rules.unordered().next().is_some() {
            note(
                "warning: unordered has no effect at apply, where a provider is not told which resource it changes",
            );
        }
    }
}

fn cannot_keep(rule: &Rule, obstacle: Obstacle) -> StartError {
    StartError::RuleCannotBeKept {
        rule: rule.type_name.clone(),
        obstacle,
    }
}
