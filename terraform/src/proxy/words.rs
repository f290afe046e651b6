//! The words for what the machine has decided: notices along the way, and the summary at the end.

use std::collections::BTreeMap;

use crate::decide::{NotResent, Notice, Summary, WrittenRule};
use crate::report::Report;
use crate::say::count;

/// A shorter wait would be printed as none.
const SHORTEST_WAIT: f64 = 0.05;

/// A notice is given once for each subject. The detail follows the subject.
pub fn of_notice(notice: &Notice) -> (String, String) {
    match notice {
        Notice::Learned(rule) => (format!("learned that {}", rule.describe()), String::new()),
        Notice::Pausing {
            type_name,
            is_throttled,
            error,
        } => {
            let cause = if *is_throttled {
                "its service has asked for fewer requests"
            } else {
                "something outside this command is at work on the same thing"
            };
            let subject = format!("{type_name} waits, because {cause}");
            (subject, format!(": {error}"))
        }
        Notice::FoundLost(lost) => {
            let subject = format!(
                "the refresh did not find {} that an earlier apply made beside a sibling",
                count(*lost, "object")
            );
            (subject, "; such changes now take turns".into())
        }
    }
}

/// The lines of the summary. There are none if nothing was locked, waited for or learned.
pub fn of_summary(report: &Report) -> Vec<String> {
    let summary = &report.summary;
    let mut lines = Vec::new();
    if report.changes_locked > 0 || summary.seconds_waited >= SHORTEST_WAIT {
        lines.push(format!(
            "locked {} of {}, and waited {:.1} s for keys",
            report.changes_locked,
            count(summary.changes, "change"),
            summary.seconds_waited
        ));
    }
    lines.extend(of_resends(summary));
    lines.extend(of_failures(summary));
    if summary.suspects_failed > 0 {
        lines.push(format!(
            "{} took turns because of an earlier apply, and failed all the same. The next apply \
            sends such changes as plain Terraform does",
            count(summary.suspects_failed, "change")
        ));
    }
    if summary.suspects_left > 0 {
        lines.push(format!(
            "{} failed while a sibling was at work. If that was the cause, apply again: the next \
            apply here sends such changes in turn",
            count(summary.suspects_left, "change")
        ));
    }
    for rule in &summary.learned {
        lines.push(format!(
            "to spare the next apply its collisions, add this rule to keylatch.json: {}",
            as_json(rule)
        ));
    }
    for rule in &summary.guessed {
        lines.push(format!(
            "a job that starts afresh needs a rule in keylatch.json. This one is a guess: {}",
            as_json(rule)
        ));
    }
    for type_name in &report.unmatched_rules {
        lines.push(format!(
            "your rule for {type_name:?} matched no resource in this stack"
        ));
    }
    for key in &report.lost_keys {
        lines.push(format!(
            "the hold on {key:?} was lost during a change, which may have overlapped with \
            someone else's; check that parent with terraform plan"
        ));
    }
    lines
}

/// A line for each type that was sent again.
fn of_resends(summary: &Summary) -> Vec<String> {
    let mut by_type = BTreeMap::<&str, Vec<_>>::new();
    for resent in &summary.resent {
        by_type.entry(&resent.type_name).or_default().push(resent);
    }
    let mut lines = Vec::new();
    for (type_name, calls) in by_type {
        let sendings = calls.iter().map(|call| call.sendings).sum();
        let worked = calls.iter().filter(|call| call.worked).count();
        lines.push(format!(
            "resent {} for {type_name}, in {} in all, and {worked} then worked. The first error: {}",
            count(calls.len(), "call"),
            count(sendings, "sending"),
            calls[0].first_error
        ));
    }
    lines
}

/// A line for each type and each reason for which failures were passed on.
fn of_failures(summary: &Summary) -> Vec<String> {
    let mut alike = BTreeMap::<(&str, NotResent), usize>::new();
    for failure in &summary.not_resent {
        *alike.entry((&failure.type_name, failure.why)).or_default() += 1;
    }
    let line = |((type_name, why), failures)| {
        let failures = count(failures, "failure");
        format!("passed on {failures} of {type_name}: {}", reason(why))
    };
    alike.into_iter().map(line).collect()
}

fn reason(why: NotResent) -> &'static str {
    match why {
        NotResent::NoProof => "nothing proves that a second sending would be harmless",
        NotResent::MadeObject => "the provider has made an object, which Terraform must record",
        NotResent::NameInUse => "a second delete could hit an object that this apply has written",
        NotResent::Crashed => "the provider did not answer",
        NotResent::Interrupted => "Terraform was interrupted",
        NotResent::NoCollision => "nothing points to a collision",
        NotResent::FailedAgain => "sending again did not cure that error",
        NotResent::CannotHold => "keys could no longer be held",
        NotResent::OutOfTime => "the time that resend_for allows was used up",
        NotResent::SlotsFull => "a running change may have been waiting for one behind them",
    }
}

fn as_json(rule: &WrittenRule) -> String {
    serde_json::to_string(rule).unwrap_or_default()
}
