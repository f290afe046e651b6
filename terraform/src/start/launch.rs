//! Deciding how one command of Terraform's is run, and saying so in the first line.

use std::path::Path;
use std::process::Command;

use keylatch_config::rules::Rule;
use keylatch_config::variables::{self, WRAPPER_GUARD};
use keylatch_config::{Config, Place, Rules};
use serde_json::Value;

use super::error::{Obstacle, StartError};
use super::program::Program;
use super::providers::{Providers, may_serve};
use super::sidecar::Sidecar;
use super::{backend, constraints, saved_plan};
use crate::invocation::{Invocation, Work};
use crate::plan::BUILT_IN_TYPE;
use crate::reattach::{REATTACH, users_entries};
use crate::report::Report;
use crate::say::{count, debug, note};
use crate::setup::{LearningSettings, Setup};
use crate::stack::Stack;

/// What Terraform is given, so that calls that wait for their keys leave it slots.
const RAISED_PARALLELISM: usize = 1000;
const DEFAULT_PARALLELISM: usize = 10;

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
        let report = Report::default();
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
        let providers = self.providers.checked(self.invocation)?;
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
        let slots = self.slots_to_enforce();
        let setup = Setup {
            directory: self.invocation.directory.clone(),
            rules: self.rules.clone(),
            providers,
            place: self.place.clone(),
            is_asked_for: self.must_lock(),
            slots,
            state_file: slots.and_then(|_| backend::local_state_file(self.invocation)),
            learning: self.learning(),
            report: self.report(),
        };
        let sidecar = Sidecar::start(keylatch, &setup)?;
        if self.makes_changes() {
            self.announce(&sidecar.place);
        }
        debug(format_args!(
            "slots that the proxy enforces: {slots:?}; state: {:?}",
            setup.state_file
        ));

        let args = match slots {
            Some(_) => self
                .invocation
                .with_flag("parallelism", &RAISED_PARALLELISM.to_string()),
            None => self.invocation.args().to_vec(),
        };
        let mut entries = sidecar.entries.clone();
        entries.extend(users_entries().unwrap_or_default());
        let mut terraform = self.program.tied_command(keylatch, &args);
        terraform.env(REATTACH, Value::Object(entries).to_string());
        Ok(Launch {
            terraform,
            sidecar: Some(sidecar),
        })
    }

    /// The user's parallelism, if the proxy is to enforce it while Terraform gets far more.
    fn slots_to_enforce(&self) -> Option<usize> {
        // Terraform has to see a bad value to refuse it.
        let slots = match self.invocation.value("parallelism") {
            Some(given) => given.parse().ok()?,
            None => DEFAULT_PARALLELISM,
        };
        // The proxy sees neither provisioners nor the user's own providers, so it could not limit them.
        let is_safe =
            || slots > 1 && self.providers.reattached.is_empty() && !self.stack.has_provisioner();
        let is_wanted = self.config.raise_parallelism().unwrap_or_else(is_safe);
        // Older versions of `test` have no such flag.
        let has_flag = self.makes_changes() && self.invocation.subcommand != "test";
        let can_be_raised = has_flag && (1..RAISED_PARALLELISM).contains(&slots);
        (can_be_raised && is_wanted).then_some(slots)
    }

    fn learning(&self) -> Option<LearningSettings> {
        if !self.config.learns() {
            return None;
        }
        Some(LearningSettings {
            signs: self.config.signs(),
            resend_for: self.config.resend_for(),
        })
    }

    fn report(&self) -> Report {
        let files = self
            .config
            .files
            .iter()
            .map(|file| file.path.display().to_string());
        Report {
            files: files.collect(),
            ..Report::default()
        }
    }

    /// Prints the first line, and any warning about the rules.
    fn announce(&self, place: &str) {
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
        let for_terraform = self
            .rules
            .of_keylatch()
            .filter(|rule| !rule.type_name.contains("::"));
        let built_in = count(for_terraform.count(), "built-in rule");
        let learning = if self.config.learns() { "on" } else { "off" };
        note(format_args!(
            "{own_rules}, {built_in}, learning {learning}; locking {place}"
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
