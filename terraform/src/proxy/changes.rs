//! The calls that change things: `ApplyResourceChange` and `InvokeAction`. Each holds its keys.

use std::sync::Arc;

use keylatch_config::rules::Attribute;

use super::failure::Failure;
use super::grpc::{self, Call, Reply, WholeReply};
use super::holds::Guards;
use super::learning::Learning;
use super::messages::{Change, Diagnostic, DiagnosticsField, action_failed, state_in};
use super::pool::{Connection, InFlight};
use super::resends::Resends;
use super::tally::Tally;
use super::turns::Ticket;
use crate::learn::{Failed, Meaning, Recogniser, Verdict, may_resend};
use crate::say::debug;
use crate::schedule::Keys;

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
        Err(own) => {
            let response = DiagnosticsField::APPLY.with(&not_started(&own));
            Ok(grpc::success(&response))
        }
    }
}

/// Runs one action, whose events stream through while its keys are held. It is never sent again.
pub async fn invoke(
    connection: &Connection,
    call: Call,
    in_flight: InFlight,
) -> Result<Reply, Failure> {
    match try_invoke(connection, call, in_flight).await {
        Ok(reply) => Ok(reply),
        Err(crash @ Failure::Provider(_)) => Err(crash),
        Err(own) => Ok(grpc::success(&action_failed(not_started(&own)))),
    }
}

async fn try_invoke(
    connection: &Connection,
    call: Call,
    in_flight: InFlight,
) -> Result<Reply, Failure> {
    let change = call.message().and_then(Change::of_action);
    let change = change.ok_or(Failure::Unreadable)?;
    let keys = begin(connection, &change)?;
    let pool = &connection.pool;
    let ticket = pool.context.turns.join(pool.number, keys);
    let guards = take_turn(connection, &ticket, &change).await?;
    count(connection, &ticket);
    let process = connection.process_for(&call).await?;
    let response = process.send(call).await?;
    Ok(grpc::stream(response, (guards, ticket, in_flight)))
}

async fn try_apply(connection: &Connection, call: Call) -> Result<WholeReply, Failure> {
    let change = call.message().and_then(Change::of_resource);
    let change = change.ok_or(Failure::Unreadable)?;
    let keys = begin(connection, &change)?;
    let pool = &connection.pool;
    let (ticket, reply) = match &pool.context.learning {
        Some(learning) => send_until_accepted(connection, learning, &call, &change, keys).await?,
        None => {
            let ticket = pool.context.turns.join(pool.number, keys);
            let guards = take_turn(connection, &ticket, &change).await?;
            let reply = send(connection, &call, guards).await?;
            (ticket, reply)
        }
    };
    count(connection, &ticket);
    finish(connection, ticket, &reply);
    Ok(reply)
}

/// Sends a change, and sends it again for as long as that is safe and may help. Terraform gets the
/// last reply, even if it is interrupted in between.
async fn send_until_accepted(
    connection: &Connection,
    learning: &Learning,
    call: &Call,
    change: &Change,
    keys: Keys,
) -> Result<(Ticket, WholeReply), Failure> {
    let provider = connection.pool.number;
    let states = [&change.prior, &change.planned];
    let facts = Arc::new(connection.pool.facts_of(&change.type_name, &states));
    let (ticket, enrolment) = learning.enrol(provider, keys, facts.clone());
    let mut resends = Resends::new(connection, &facts);
    let mut guards = take_turn(connection, &ticket, change).await?;
    let mut reply = loop {
        let round = learning.round(provider);
        learning.sending(&ticket);
        resends.sending();
        let reply = send(connection, call, guards).await?;

        let errors = reply.errors(DiagnosticsField::APPLY).unwrap_or_default();
        let error = Diagnostic::texts_of(&errors);
        let meaning = learning.meaning(&errors, &facts);
        let next = match meaning {
            Meaning::Other => {
                learning.got_through(provider);
                break reply;
            }
            Meaning::Throttled => {
                let has_hope = learning.throttled(provider, &ticket, round);
                if has_hope && resends.is_within(learning.resend_for) {
                    Next::AfterPause
                } else {
                    Next::Never
                }
            }
            // The others learn from this conflict even if this change cannot be sent again.
            Meaning::Conflict => match learning.conflict(&ticket, &error) {
                Verdict::InTurn => Next::InTurn,
                Verdict::Outside { has_rival }
                    if has_rival || resends.is_within(learning.resend_for) =>
                {
                    Next::AfterPause
                }
                Verdict::Outside { .. } => Next::Never,
            },
        };
        if next == Next::Never
            || !is_safe_to_resend(change, &reply, &error)
            || connection.is_stopped()
        {
            break reply;
        }
        if next == Next::InTurn {
            resends.requeue(&ticket, &error);
        } else if resends.back_off(&ticket, meaning, &error).await.is_err() {
            break reply;
        }
        match take_turn(connection, &ticket, change).await {
            Ok(taken) => guards = taken,
            Err(_) => break reply,
        }
    };
    drop(enrolment);
    resends.add_first_error(&mut reply, DiagnosticsField::APPLY);
    Ok((ticket, reply))
}

/// When a change that was refused would be worth sending again.
#[derive(PartialEq)]
enum Next {
    InTurn,
    AfterPause,
    Never,
}

fn is_safe_to_resend(change: &Change, reply: &WholeReply, error: &str) -> bool {
    let failed = Failed {
        action: change.action(),
        // A state that cannot be read may well be one.
        has_state: reply.message().and_then(state_in) != Some(Attribute::Null),
        is_from_later_step: Recogniser::is_from_later_step(error),
        creates_by_name: Recogniser::creates_by_name(&change.type_name),
    };
    debug(format_args!(
        "may {} be sent again? {failed:?}",
        change.type_name
    ));
    may_resend(failed)
}

/// Notes that changes have begun, and returns the keys that the written rules give this one.
fn begin(connection: &Connection, change: &Change) -> Result<Keys, Failure> {
    let context = &connection.pool.context;
    context.tally.saw_type(&change.type_name);
    context.begin_change().map_err(Failure::Misfit)?;
    Ok(context.keys_of(change))
}

/// Sends a change whose turn it is, and lets go of its holds when the provider has answered.
async fn send(connection: &Connection, call: &Call, guards: Guards) -> Result<WholeReply, Failure> {
    let process = connection.process_for(call).await?;
    let mut reply = process.ask(call.clone()).await?;
    warn_of_loss(&mut reply, &guards);
    Ok(reply)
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
    let taking = context.holds.take(ticket, &label);
    let guards = connection.unless_stopped(taking).await??;
    debug(format_args!(
        "sending change {} to {}, under {:?}",
        ticket.id,
        change.type_name,
        ticket.keys()
    ));
    watch_for_loss(&context.tally, ticket, &guards);
    Ok(guards)
}

/// Counts a change for the report.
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

/// Adds a warning to a reply if a hold was lost. An error would taint a resource that has been created,
/// and so destroy it next time.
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
    let errors = reply.errors(DiagnosticsField::APPLY);
    // A change that failed may leave the state as it was, and then no write would show.
    if let Some(state_file) = &connection.pool.context.state_file
        && errors.is_some_and(|errors| errors.is_empty())
    {
        state_file.free_when_recorded(ticket);
    }
}

fn not_started(failure: &Failure) -> Diagnostic {
    Diagnostic::error(
        "keylatch did not start this change",
        format!("The cause: {failure}."),
    )
}
