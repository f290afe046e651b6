//! The processor time that the proxy's decisions take.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use keylatch_config::rules::Attribute;
use keylatch_terraform::decide::{
    Change, Event, Judge, Keys, Machine, Order, Record, Reply, Settings, States, Work,
};

const ERROR: &str = "unexpected response code '409': another operation is in progress";

/// A create of 30 attributes, on one of four parents.
fn states(number: u64) -> States {
    let setting = |index: u64| {
        (
            format!("setting{index}"),
            format!("value{}", number % index),
        )
    };
    let mut members = Vec::from_iter((5..33).map(setting));
    members.push(("name".into(), format!("child{number}")));
    members.push((
        "network_id".into(),
        format!("/groups/g/networks/n{}", number % 4),
    ));
    let members = members
        .into_iter()
        .map(|(name, text)| (name, Attribute::Text(text)));
    let planned = Attribute::Object(members.collect());
    States {
        type_name: "x_subnet".into(),
        prior: Attribute::Null,
        configuration: planned.clone(),
        planned,
    }
}

/// The changes arrive ten at a time. One in ten comes back as a conflict.
pub fn microseconds_per_change(changes: u64) -> f64 {
    let all = Vec::from_iter((0..changes).map(states));
    let settings = Settings {
        terraform_slots: 10,
        users_slots: 10,
        learns: true,
        resend_for: Duration::from_secs(300),
    };
    let mut machine = Machine::new(settings, 1, Record::new(0), 0);
    let (judge, now, null) = (Judge::default(), Duration::ZERO, Attribute::Null);
    let start = Instant::now();
    for wave in all.chunks(10) {
        let mut orders = VecDeque::new();
        for states in wave {
            let change = Change::new(states, Keys::new(), |_| false);
            orders.extend(machine.arrive(now, 0, Work::Change(change)).1);
        }
        let mut conflict = Some(judge.change(&wave[0], &null, &[ERROR.into()], &null));
        while let Some(order) = orders.pop_front() {
            let event = match order {
                Order::Hold(id, _) => Event::Granted(id),
                Order::Send(id) => Event::Replied(id, conflict.take().unwrap_or(Reply::WORKED)),
                Order::Answer(id, _) => Event::Left(id),
                Order::Release(_) | Order::Say(_) => continue,
            };
            orders.extend(machine.handle(now, event));
        }
    }
    assert_eq!(machine.finish().0.changes as u64, changes);
    start.elapsed().as_secs_f64() * 1e6 / changes as f64
}
