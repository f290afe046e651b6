//! The calls that reach a real service and change nothing. Each takes a slot, and no key.

use super::failure::Failure;
use super::grpc::{Call, WholeReply};
use super::messages::{Change, Diagnostic, DiagnosticsField, state_in, type_in};
use super::pool::Connection;
use super::turns::Ticket;
use crate::schedule::Keys;

/// Waits for a slot.
pub async fn take_slot(connection: &Connection) -> Result<Ticket, Failure> {
    let ticket = connection.pool.context.turns.join(connection.pool.number, Keys::new());
    connection.unless_stopped(ticket.admitted()).await?;
    Ok(ticket)
}

/// Sends a call when it has a slot.
pub async fn read(connection: &Connection, call: Call) -> Result<WholeReply, Failure> {
    let _slot = take_slot(connection).await?;
    connection.process_for(&call).await?.ask(call).await
}

/// Plans a change to a resource, and fails the plan if a rule of the user's does not fit the result.
pub async fn plan(connection: &Connection, call: Call) -> Result<WholeReply, Failure> {
    let mut reply = read(connection, call.clone()).await?;
    if !is_under_users_rule(connection, &call) {
        return Ok(reply);
    }
    let proposed = call.message().and_then(Change::of_resource);
    if let (Some(proposed), Some(planned)) = (proposed, reply.message().and_then(state_in)) {
        check(connection, &Change { planned, ..proposed }, &mut reply, DiagnosticsField::PLAN);
    }
    Ok(reply)
}

/// Plans an action, and fails the plan if a rule of the user's does not fit it.
pub async fn plan_action(connection: &Connection, call: Call) -> Result<WholeReply, Failure> {
    let mut reply = read(connection, call.clone()).await?;
    if let Some(change) = call.message().and_then(Change::of_action) {
        connection.pool.context.tally.saw_type(&change.type_name);
        check(connection, &change, &mut reply, DiagnosticsField::PLAN_ACTION);
    }
    Ok(reply)
}

fn is_under_users_rule(connection: &Connection, call: &Call) -> bool {
    let Some(type_name) = call.message().and_then(type_in) else { return false };
    connection.pool.context.rules.at_apply(&type_name).any(|rule| rule.from_user)
}

fn check(
    connection: &Connection,
    change: &Change,
    reply: &mut WholeReply,
    field: DiagnosticsField,
) {
    let pool = &connection.pool;
    if let Err(misfit) = pool.context.check_planned(change, pool.schema.get()) {
        let detail = format!("Change the rule: {misfit}.");
        reply.append(
            &field.with(&Diagnostic::error("A keylatch rule does not fit this resource", detail)),
        );
    }
}
