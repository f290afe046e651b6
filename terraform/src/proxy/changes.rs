//! The calls that change things: `ApplyResourceChange` and `InvokeAction`. Each holds its keys.

use std::sync::Arc;

use super::failure::Failure;
use super::grpc::{self, Call, Reply, WholeReply};
use super::holds::Guards;
use super::messages::{Change, Diagnostic, DiagnosticsField, action_failed};
use super::pool::{Connection, InFlight};
use super::tally::Tally;
use super::turns::Ticket;
use crate::say::debug;

/// Applies one change to one resource.
pub async fn apply(
    connection: Arc<Connection>,
    call: Call,
    _in_flight: InFlight,
) -> Result<Reply, Failure> {
    match try_apply(&connection, call).await {
        Ok(reply) => Ok(reply.into_reply()),
        Err(crash @ Failure::Provider(_)) => Err(crash),
        // A reply with no new state leaves the old one whole.
        Err(own) => Ok(grpc::success(&DiagnosticsField::APPLY.with(&not_started(&own)))),
    }
}

/// Runs one action, whose events stream through while its keys are held.
pub async fn invoke(
    connection: &Connection,
    call: Call,
    in_flight: InFlight,
) -> Result<Reply, Failure> {
    let started = async {
        let change = call.message().and_then(Change::of_action).ok_or(Failure::Unreadable)?;
        let ticket = join(connection, &change)?;
        let guards = take_turn(connection, &ticket, &change).await?;
        count(connection, &ticket);
        let response = connection.process_for(&call).await?.send(call).await?;
        Ok(grpc::stream(response, (guards, ticket, in_flight)))
    };
    match started.await {
        Err(own) if !matches!(own, Failure::Provider(_)) => {
            Ok(grpc::success(&action_failed(not_started(&own))))
        }
        outcome => outcome,
    }
}

async fn try_apply(connection: &Connection, call: Call) -> Result<WholeReply, Failure> {
    let change = call.message().and_then(Change::of_resource).ok_or(Failure::Unreadable)?;
    let ticket = join(connection, &change)?;
    let guards = take_turn(connection, &ticket, &change).await?;
    count(connection, &ticket);
    let mut reply = connection.process_for(&call).await?.ask(call).await?;
    warn_of_loss(&mut reply, &guards);
    drop(guards);
    finish(connection, ticket, &reply);
    Ok(reply)
}

/// Puts a change into the schedule, under the keys that the rules give it.
fn join(connection: &Connection, change: &Change) -> Result<Ticket, Failure> {
    let context = &connection.pool.context;
    context.tally.saw_type(&change.type_name);
    context.begin_change().map_err(Failure::Misfit)?;
    Ok(context.turns.join(connection.pool.number, context.keys_of(change)))
}

/// Waits until the change may be sent.
async fn take_turn(
    connection: &Connection,
    ticket: &Ticket,
    change: &Change,
) -> Result<Guards, Failure> {
    let context = &connection.pool.context;
    let label = format!("{} in {}", change.type_name, context.stack);
    let has_keys = !ticket.keys().is_empty();
    let _waiting = has_keys.then(|| context.tally.start_waiting());
    let guards = connection.unless_stopped(context.holds.take(ticket, &label)).await??;
    debug(format_args!(
        "sending change {} to {}, under {:?}",
        ticket.id,
        change.type_name,
        ticket.keys()
    ));
    watch_for_loss(&context.tally, ticket, &guards);
    Ok(guards)
}

fn count(connection: &Connection, ticket: &Ticket) {
    let has_keys = !ticket.keys().is_empty();
    connection.pool.context.tally.record(|report| {
        report.changes += 1;
        report.changes_locked += usize::from(has_keys);
    });
}

fn watch_for_loss(tally: &Tally, ticket: &Ticket, guards: &Guards) {
    for guard in guards {
        let tally = tally.clone();
        let keys = ticket.keys();
        guard.on_loss(move || {
            for key in keys.keys() {
                tally.record(|report| report.lost_keys.insert(key.clone()));
                tally.say_once(format!(
                    "lost the hold on {key:?}; the change under it may overlap with others"
                ));
            }
        });
    }
}

/// It is no error, which would taint a resource that has been created, and so destroy it next time.
fn warn_of_loss(reply: &mut WholeReply, guards: &Guards) {
    if let Some(why) = guards.iter().find_map(|guard| guard.check().err()) {
        let detail = format!("It may have overlapped with someone else's change: {why}.");
        let warning = Diagnostic::warning("keylatch lost its hold during this change", detail);
        reply.append(&DiagnosticsField::APPLY.with(&warning));
    }
}

/// Frees the change's keys now, and its slot once the state has the result.
fn finish(connection: &Connection, ticket: Ticket, reply: &WholeReply) {
    ticket.free_keys();
    let errors = reply.message().and_then(|message| DiagnosticsField::APPLY.errors_in(message));
    // A change that failed may leave the state as it was, and then no write would show.
    if let Some(state_file) = &connection.pool.context.state_file
        && errors.is_some_and(|errors| errors.is_empty())
    {
        state_file.free_when_recorded(ticket);
    }
}

fn not_started(failure: &Failure) -> Diagnostic {
    Diagnostic::error("keylatch did not start this change", format!("The cause: {failure}."))
}
