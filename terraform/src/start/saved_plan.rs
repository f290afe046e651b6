//! Checking the user's rules against a saved plan. The proxy checks any other plan as it is made.

use keylatch_config::Rules;

use super::error::StartError;
use super::program::Program;
use crate::invocation::Invocation;
use crate::plan::explain;
use crate::say::debug;

/// Fails if a rule of the user's does not fit a change in the plan.
pub(super) fn check(
    program: &Program,
    invocation: &Invocation,
    rules: &Rules,
) -> Result<(), StartError> {
    let Some(plan) = invocation.saved_plan() else {
        return Ok(());
    };
    // A rule that reads no attribute fits every resource.
    if rules.of_user().all(|rule| rule.paths().next().is_none()) {
        return Ok(());
    }
    let said = program.ask(invocation, &["show", "-json", &plan.to_string_lossy()]);
    let Ok(explanation) = explain(&said.stdout, rules) else {
        // Terraform will most likely refuse the plan too. If not, a misfit gets a wider key.
        debug(format_args!(
            "the saved plan cannot be shown: {}",
            said.stderr
        ));
        return Ok(());
    };
    let Some(mut error) = explanation.errors.into_iter().next() else {
        return Ok(());
    };
    error.misfit = error.misfit.without_value();
    Err(StartError::Misfit(Box::new(error)))
}
