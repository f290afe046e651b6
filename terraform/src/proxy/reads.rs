//! The calls that reach a real service and change nothing. Each takes a slot, and no key.

use keylatch_config::rules::Attribute;

use super::failure::Failure;
use super::grpc::{Call, WholeReply};
use super::messages::{Change, Diagnostic, DiagnosticsField, state_in, subject_of, type_in};
use super::pool::Connection;
use super::resends::Resends;
use super::turns::Ticket;
use crate::learn::{Facts, Meaning};
use crate::schedule::Keys;

/// Waits for a slot. An interrupt ends that wait, but a call that need not wait goes on, as it would
/// under plain Terraform.
pub async fn take_slot(connection: &Connection) -> Result<Ticket, Failure> {
    let pool = &connection.pool;
    let ticket = pool.context.turns.join(pool.number, Keys::new());
    if !ticket.is_admitted() {
        connection.unless_stopped(ticket.admitted()).await?;
    }
    Ok(ticket)
}

/// Sends a call when it has a slot, and sends it again while it is throttled. `field` is where its
/// reply has the errors.
pub async fn read(
    connection: &Connection,
    call: Call,
    field: DiagnosticsField,
) -> Result<WholeReply, Failure> {
    let ticket = take_slot(connection).await?;
    let pool = &connection.pool;
    let send = async || connection.process_for(&call).await?.ask(call.clone()).await;
    let Some(learning) = &pool.context.learning else {
        return send().await;
    };

    let mut round = learning.round(pool.number);
    let mut reply = send().await?;
    // Most reads succeed, and are spared a look at their states. A plan seldom reaches the service.
    if reply.errors(field).is_none_or(|errors| errors.is_empty()) {
        if call.method() != "PlanResourceChange" {
            learning.got_through(pool.number);
        }
        return Ok(reply);
    }
    let facts = facts_of(connection, &call);
    let mut resends = Resends::new(connection, &facts);
    loop {
        let errors = reply.errors(field).unwrap_or_default();
        if learning.meaning(&errors, &facts) != Meaning::Throttled {
            learning.got_through(pool.number);
            break;
        }
        let has_hope = learning.throttled(pool.number, &ticket, round)
            && resends.is_within(learning.resend_for);
        if !has_hope {
            break;
        }
        let error = Diagnostic::texts_of(&errors);
        let pause = resends.back_off(&ticket, Meaning::Throttled, &error).await;
        if pause.is_err() || connection.unless_stopped(ticket.admitted()).await.is_err() {
            break;
        }
        round = learning.round(pool.number);
        resends.sending();
        reply = send().await?;
    }
    resends.add_first_error(&mut reply, field);
    Ok(reply)
}

fn facts_of(connection: &Connection, call: &Call) -> Facts {
    // A request to import has an ID in place of a state.
    let type_alone = || Some((call.message().and_then(type_in)?, Attribute::Null));
    let subject = call.message().and_then(subject_of).or_else(type_alone);
    let (type_name, state) = subject.unwrap_or((String::new(), Attribute::Null));
    connection.pool.facts_of(&type_name, &[&state])
}

/// Plans a change to a resource, and fails the plan if a rule of the user's does not fit the result.
pub async fn plan(connection: &Connection, call: Call) -> Result<WholeReply, Failure> {
    let mut reply = read(connection, call.clone(), DiagnosticsField::PLAN).await?;
    if !is_under_users_rule(connection, &call) {
        return Ok(reply);
    }
    let proposed = call.message().and_then(Change::of_resource);
    if let (Some(proposed), Some(planned)) = (proposed, reply.message().and_then(state_in)) {
        let change = Change {
            planned,
            ..proposed
        };
        check(connection, &change, &mut reply, DiagnosticsField::PLAN);
    }
    Ok(reply)
}

/// Plans an action, and fails the plan if a rule of the user's does not fit it.
pub async fn plan_action(connection: &Connection, call: Call) -> Result<WholeReply, Failure> {
    let mut reply = read(connection, call.clone(), DiagnosticsField::PLAN_ACTION).await?;
    if let Some(change) = call.message().and_then(Change::of_action) {
        connection.pool.context.tally.saw_type(&change.type_name);
        check(
            connection,
            &change,
            &mut reply,
            DiagnosticsField::PLAN_ACTION,
        );
    }
    Ok(reply)
}

fn is_under_users_rule(connection: &Connection, call: &Call) -> bool {
    let Some(type_name) = call.message().and_then(type_in) else {
        return false;
    };
    let rules = connection.pool.context.rules.for_type(&type_name);
    rules.iter().any(|rule| rule.from_user)
}

/// Adds an error to the reply if a rule of the user's does not fit the change.
fn check(
    connection: &Connection,
    change: &Change,
    reply: &mut WholeReply,
    field: DiagnosticsField,
) {
    let pool = &connection.pool;
    if let Err(misfit) = pool.context.check_planned(change, pool.schema.get()) {
        let detail = format!("Change the rule: {misfit}.");
        let error = Diagnostic::error("A keylatch rule does not fit this resource", detail);
        reply.append(&field.with(&error));
    }
}
