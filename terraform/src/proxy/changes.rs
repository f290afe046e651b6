//! The calls that change things: `ApplyResourceChange` and `InvokeAction`. Each holds its keys.

use std::sync::Arc;

use keylatch_config::rules::Attribute;

use super::errand::{Errand, Response, Turn};
use super::grpc::{self, Reply, WholeCall, WholeReply};
use super::messages::{
    Diagnostic, DiagnosticsField, action_failed, state_in, states_of_action, states_of_change,
};
use super::no_reply::NoReply;
use super::pool::{Connection, InFlight};
use super::turns::Ticket;
use crate::decide::{self, Change, Event, Keys, States, Work};

/// Applies one change to one resource.
pub async fn apply(
    connection: Arc<Connection>,
    call: WholeCall,
    _in_flight: InFlight,
) -> Result<Reply, NoReply> {
    match try_apply(&connection, call).await {
        Ok(reply) => Ok(reply.into_reply()),
        Err(crash @ NoReply::Provider(_)) => Err(crash),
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
    call: WholeCall,
    in_flight: InFlight,
) -> Result<Reply, NoReply> {
    match try_invoke(connection, call, in_flight).await {
        Ok(reply) => Ok(reply),
        Err(crash @ NoReply::Provider(_)) => Err(crash),
        Err(own) => Ok(grpc::success(&action_failed(not_started(&own)))),
    }
}

/// An action that has been sent. It ends when its stream of events does.
struct RunningAction(Ticket);

impl Drop for RunningAction {
    fn drop(&mut self) {
        let ended = Event::Replied(self.0.id, decide::Reply::WORKED);
        self.0.turns.tell(ended);
    }
}

async fn try_invoke(
    connection: &Connection,
    call: WholeCall,
    in_flight: InFlight,
) -> Result<Reply, NoReply> {
    let states = call.message().and_then(states_of_action);
    let states = states.ok_or(NoReply::Unreadable)?;
    let keys = begin(connection, &states)?;
    let work = Work::Action(keys.clone());
    let mut errand = Errand::new(connection, &states.type_name, keys, work);
    let hold = match errand.next_turn().await {
        Turn::Send(hold) => hold,
        Turn::Answer(answer) => return Err(errand.never_sent(answer)),
    };
    count(connection, &errand);
    let running = RunningAction(errand.ticket);
    let response = connection.send(call).await?;
    Ok(grpc::stream(response, (hold, running, in_flight)))
}

async fn try_apply(connection: &Connection, call: WholeCall) -> Response {
    let states = call.message().and_then(states_of_change);
    let states = states.ok_or(NoReply::Unreadable)?;
    let keys = begin(connection, &states)?;
    let pool = &connection.pool;
    let shape = pool
        .schema
        .get()
        .and_then(|all| all.shape_of(&states.type_name));
    let is_sensitive = |path: &str| shape.is_some_and(|shape| shape.is_sensitive(path));
    let work = Work::Change(Change::new(&states, keys.clone(), is_sensitive));

    let mut errand = Errand::new(connection, &states.type_name, keys, work);
    let judge = |reply: &WholeReply| judge(connection, &states, reply);
    let response = errand.run(&call, DiagnosticsField::APPLY, judge).await;
    count(connection, &errand);
    let reply = response?;

    // A change that failed may leave the state as it was, and then no write would show.
    let errors = reply.errors(DiagnosticsField::APPLY);
    if let Some(state_file) = &pool.client.state_file
        && errors.is_some_and(|errors| errors.is_empty())
    {
        state_file.free_when_recorded(errand.ticket);
    }
    Ok(reply)
}

fn judge(connection: &Connection, states: &States, reply: &WholeReply) -> decide::Reply {
    let Some(errors) = reply.errors(DiagnosticsField::APPLY) else {
        return decide::Reply::crashed();
    };
    // A state that cannot be read may well be one.
    let new = reply.message().and_then(state_in);
    let new = new.unwrap_or(Attribute::Unknown);
    let judge = &connection.pool.context.judge;
    judge.change(states, &connection.settings(), &errors, &new)
}

/// Notes that changes have begun, and returns the keys that the written rules give this one.
fn begin(connection: &Connection, states: &States) -> Result<Keys, NoReply> {
    let context = &connection.pool.context;
    context.tally.saw_type(&states.type_name);
    context.begin_change().map_err(NoReply::Misfit)?;
    Ok(context.keys_of(states))
}

fn count(connection: &Connection, errand: &Errand) {
    let tally = &connection.pool.context.tally;
    tally.record(|report| report.changes_locked += usize::from(errand.was_locked));
}

fn not_started(failure: &NoReply) -> Diagnostic {
    Diagnostic::error(
        "keylatch did not start this change",
        format!("The cause: {failure}."),
    )
}
