//! The calls that reach a real service and change nothing. Each takes a slot, and no key.

use keylatch_config::rules::Attribute;

use super::errand::{Errand, Response, Turn};
use super::grpc::{WholeCall, WholeReply};
use super::messages::{
    Diagnostic, DiagnosticsField, state_in, states_of_action, states_of_change, subject_of, type_in,
};
use super::pool::Connection;
use crate::decide::{Digest, Event, Keys, Reply, States, Work};

/// Configures a provider, once there is a slot. A login is never sent again.
pub async fn configure(connection: &Connection, call: WholeCall) -> Response {
    let mut errand = Errand::new(connection, "", Keys::new(), Work::Read(String::new()));
    match errand.next_turn().await {
        Turn::Send(_) => connection.configure(call).await,
        Turn::Answer(answer) => Err(errand.never_sent(answer)),
    }
}

/// Sends a call when it has a slot, and again if it is throttled. `field` is where its reply has the
/// errors.
pub async fn read(connection: &Connection, call: &WholeCall, field: DiagnosticsField) -> Response {
    let type_name = call.message().and_then(type_in).unwrap_or_default();
    let judge = |reply: &WholeReply| {
        let errors = reply.errors(field).unwrap_or_default();
        if errors.is_empty() {
            return Reply::WORKED;
        }
        // A request to import has an ID in place of a state.
        let subject = call.message().and_then(subject_of);
        let states = States {
            type_name: type_name.clone(),
            prior: subject.map_or(Attribute::Null, |(_, state)| state),
            planned: Attribute::Null,
            configuration: Attribute::Null,
        };
        let judge = &connection.pool.context.judge;
        judge.read(&states, &errors)
    };
    let work = Work::Read(type_name.clone());
    let mut errand = Errand::new(connection, &type_name, Keys::new(), work);
    errand.run(call, field, judge).await
}

/// Reads a resource, and tells the machine whether its object is still there.
pub async fn refresh(connection: &Connection, call: &WholeCall) -> Response {
    let reply = read(connection, call, DiagnosticsField::READ).await?;
    let turns = &connection.pool.client.turns;
    if turns.is_watching()
        && reply.errors(DiagnosticsField::READ) == Some(Vec::new())
        && let Some((type_name, old)) = call.message().and_then(subject_of)
        && let Some(new) = reply.message().and_then(state_in)
    {
        turns.tell(Event::Refreshed {
            object: Digest::of_object(&type_name, &old),
            is_there: new != Attribute::Null,
        });
    }
    Ok(reply)
}

/// Plans a change to a resource, and fails the plan if a rule of the user's does not fit the result.
pub async fn plan(connection: &Connection, call: &WholeCall) -> Response {
    let mut reply = read(connection, call, DiagnosticsField::PLAN).await?;
    if !is_under_users_rule(connection, call) {
        return Ok(reply);
    }
    let proposed = call.message().and_then(states_of_change);
    if let (Some(proposed), Some(planned)) = (proposed, reply.message().and_then(state_in)) {
        let states = States {
            planned,
            ..proposed
        };
        check(connection, &states, &mut reply, DiagnosticsField::PLAN);
    }
    Ok(reply)
}

/// Plans an action, and fails the plan if a rule of the user's does not fit it.
pub async fn plan_action(connection: &Connection, call: &WholeCall) -> Response {
    let field = DiagnosticsField::PLAN_ACTION;
    let mut reply = read(connection, call, field).await?;
    if let Some(states) = call.message().and_then(states_of_action) {
        connection.pool.context.tally.saw_type(&states.type_name);
        check(connection, &states, &mut reply, field);
    }
    Ok(reply)
}

fn is_under_users_rule(connection: &Connection, call: &WholeCall) -> bool {
    let Some(type_name) = call.message().and_then(type_in) else {
        return false;
    };
    let rules = connection.pool.context.rules.for_type(&type_name);
    rules.iter().any(|rule| rule.from_user)
}

/// Adds an error to the reply if a rule of the user's does not fit the change.
fn check(
    connection: &Connection,
    states: &States,
    reply: &mut WholeReply,
    field: DiagnosticsField,
) {
    let pool = &connection.pool;
    if let Err(misfit) = pool.context.check_planned(states, pool.schema.get()) {
        let detail = format!("Change the rule: {misfit}.");
        let error = Diagnostic::error("A keylatch rule does not fit this resource", detail);
        reply.append(&field.with(&error));
    }
}
