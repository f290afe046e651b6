//! Carrying out the machine's orders for one call. Nothing is decided here.

use super::context::Context;
use super::grpc::{WholeCall, WholeReply};
use super::holds::Guards;
use super::messages::{Diagnostic, DiagnosticsField};
use super::no_reply::NoReply;
use super::pool::Connection;
use super::turns::Ticket;
use crate::decide::{Answer, Event, Keys, Order, Reply, Work};

/// What a provider has answered, or why it has not.
pub type Response = Result<WholeReply, NoReply>;

/// One call in the machine.
pub struct Errand<'a> {
    connection: &'a Connection,
    type_name: &'a str,
    /// The keys that the written rules give it.
    written: Keys,
    pub ticket: Ticket,
    /// Whether its last sending had its keys against other processes.
    pub was_locked: bool,
}

/// What a call has waited for.
pub enum Turn {
    Send(Hold),
    Answer(Answer),
}

/// The keys of one sending.
#[derive(Default)]
pub struct Hold {
    keys: Keys,
    guards: Guards,
}

impl<'a> Errand<'a> {
    pub fn new(connection: &'a Connection, type_name: &'a str, written: Keys, work: Work) -> Self {
        let pool = &connection.pool;
        Self {
            connection,
            type_name,
            written,
            ticket: pool.client.turns.join(pool.number, work),
            was_locked: false,
        }
    }

    fn context(&self) -> &'a Context {
        &self.connection.pool.context
    }

    /// Sends the call as often as the machine says, and returns the reply that Terraform is to get.
    /// `field` is where a reply has its errors, and `judge` says what a reply means.
    pub async fn run(
        &mut self,
        call: &WholeCall,
        field: DiagnosticsField,
        judge: impl Fn(&WholeReply) -> Reply,
    ) -> Response {
        let mut first = None;
        let mut last = None;
        loop {
            let hold = match self.next_turn().await {
                Turn::Send(hold) => hold,
                Turn::Answer(answer) => return self.response_for(answer, first, last, field),
            };
            let mut response = self.connection.ask(call.clone()).await;
            if let Ok(reply) = &mut response {
                hold.warn_of_loss(reply, field);
            }
            self.context().holds.release(hold.keys, hold.guards);
            let reply = response.as_ref().map_or_else(|_| Reply::crashed(), &judge);
            self.ticket
                .turns
                .tell(Event::Replied(self.ticket.id, reply));
            if first.is_none() {
                first = Some(response);
            } else {
                last = Some(response);
            }
        }
    }

    /// Holds keys and lets them go, until the call is to be sent or answered.
    pub async fn next_turn(&mut self) -> Turn {
        let mut hold = Hold::default();
        let mut order = self.ticket.next_order().await;
        loop {
            match order {
                Order::Hold(_, keys) => {
                    if let Some(next) = self.take(keys, &mut hold).await {
                        order = next;
                        continue;
                    }
                }
                Order::Release(_) => hold = Hold::default(),
                Order::Send(_) => {
                    self.watch(&hold);
                    return Turn::Send(hold);
                }
                Order::Answer(_, answer) => return Turn::Answer(answer),
                Order::Say(_) => {}
            }
            order = self.ticket.next_order().await;
        }
    }

    /// The failure for a call that was never sent.
    pub fn never_sent(&self, answer: Answer) -> NoReply {
        match answer {
            Answer::CannotHold => NoReply::CannotHold(self.context().holds.refusal().into()),
            _ => NoReply::Interrupted,
        }
    }

    /// Asks for the keys. If another order comes first, it stops asking and returns that order.
    async fn take(&mut self, keys: Keys, hold: &mut Hold) -> Option<Order> {
        let (turns, id) = (self.ticket.turns.clone(), self.ticket.id);
        let on_busy = || turns.tell(Event::Busy(id));
        let holds = &self.context().holds;
        let granted = tokio::select! {
            biased;
            order = self.ticket.next_order() => return Some(order),
            granted = holds.take(&keys, self.type_name, &on_busy) => granted,
        };
        match granted {
            Some(guards) => {
                *hold = Hold { keys, guards };
                turns.tell(Event::Granted(id));
            }
            None => turns.tell(Event::Refused(id)),
        }
        None
    }

    /// Sees to it that the report tells of every key that a sending does not have to its end.
    fn watch(&mut self, hold: &Hold) {
        self.was_locked = !hold.guards.is_empty();
        let report_loss = |keys: &Keys| {
            let (tally, keys) = (self.context().tally.clone(), keys.clone());
            move || {
                for key in keys.keys() {
                    tally.record(|report| report.lost_keys.insert(key.clone()));
                    tally.say_once(format!(
                        "lost the hold on {key:?}; the change under it may overlap with others"
                    ));
                }
            }
        };
        // Only the second half of a replacement goes without its keys, once the place has refused.
        if hold.keys.is_empty() {
            report_loss(&self.written)();
        }
        for guard in &hold.guards {
            guard.on_loss(report_loss(&hold.keys));
        }
    }

    fn response_for(
        &self,
        answer: Answer,
        first: Option<Response>,
        last: Option<Response>,
        field: DiagnosticsField,
    ) -> Response {
        match (answer, first, last) {
            (Answer::FirstReply, Some(Ok(mut first)), Some(Ok(last))) => {
                add_other_errors(&mut first, &last, field);
                Ok(first)
            }
            (Answer::LastReply, _, Some(last)) => last,
            (_, Some(first), _) => first,
            (_, None, _) => Err(self.never_sent(answer)),
        }
    }
}

impl Hold {
    /// Adds a warning to a reply if a hold was lost. An error would taint a resource that has been
    /// created, and so destroy it next time.
    fn warn_of_loss(&self, reply: &mut WholeReply, field: DiagnosticsField) {
        if let Some(why) = self.guards.iter().find_map(|guard| guard.check().err()) {
            let detail = format!("It may have overlapped with someone else's change: {why}.");
            let warning = Diagnostic::warning("keylatch lost its hold during this change", detail);
            reply.append(&field.with(&warning));
        }
    }
}

/// Adds the errors of the last sending to the first reply, if they differ from its own.
fn add_other_errors(first: &mut WholeReply, last: &WholeReply, field: DiagnosticsField) {
    let known = first.errors(field).unwrap_or_default();
    for error in last.errors(field).unwrap_or_default() {
        if !known.contains(&error) {
            let summary = "keylatch sent this change again, and it failed again";
            first.append(&field.with(&Diagnostic::error(summary, error)));
        }
    }
}
