//! A model of Terraform, which applies a stack with the proxy's machine or without it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use keylatch_config::rules::Attribute;
use keylatch_terraform::decide::{
    Action, Answer, CallId, Change, Digest, Event, Judge, Keys, Machine, Order, Record, Reply,
    Settings, States, Summary, Work,
};

use crate::scenario::{Quirk, Scenario, Time};
use crate::service::{ObjectId, Request, Response, Service};

const TYPE: &str = "restapi_object";

/// A stack through several applies.
pub struct World<'a> {
    scenario: &'a Scenario,
    pub service: Service,
    /// Terraform's state: the object of each resource.
    pub state: BTreeMap<usize, ObjectId>,
    tainted: BTreeSet<usize>,
    renamed: BTreeSet<usize>,
    /// `None` for plain Terraform.
    record: Option<Record>,
}

/// What could be seen of one apply.
#[derive(Default)]
pub struct Outcome {
    pub took: Time,
    pub failed: BTreeSet<usize>,
    /// When each sending began, and of which resource.
    pub sendings: Vec<(Time, usize)>,
    /// The longest time for which a failure was held back after the last resend that had worked.
    pub longest_held: Time,
    pub summary: Summary,
}

/// A change that Terraform has asked for, and has no answer to.
struct Open {
    request: Request,
    call: CallId,
    responses: Vec<Response>,
    /// What the last response meant. Reading errors is most of the simulation's work.
    reply: Option<Reply>,
    first_failure: Option<Time>,
}

struct Apply<'w, 'a> {
    world: &'w mut World<'a>,
    machine: Option<Machine>,
    slots: usize,
    now: Time,
    unsent: Vec<usize>,
    open: BTreeMap<usize, Open>,
    last_cure: Time,
    outcome: Outcome,
}

impl<'a> World<'a> {
    pub fn plain(scenario: &'a Scenario) -> Self {
        let mut world = Self {
            scenario,
            service: Service::default(),
            state: BTreeMap::new(),
            tainted: BTreeSet::new(),
            renamed: BTreeSet::new(),
            record: None,
        };
        for (index, resource) in scenario.resources.iter().enumerate() {
            if resource.quirk == Quirk::FailsAfterRename {
                world.state.insert(index, world.service.make(index));
            }
        }
        world
    }

    pub fn wrapped(scenario: &'a Scenario) -> Self {
        Self {
            record: Some(Record::new(scenario.seed.into())),
            ..Self::plain(scenario)
        }
    }

    /// The resources that are as the configuration says, in the state and at the service.
    pub fn made(&self) -> BTreeSet<usize> {
        let is_whole = |resource: &usize| self.next_request(*resource).is_none();
        let exists = |resource: &usize| self.service.objects.contains_key(&self.state[resource]);
        let in_state = self.state.keys().copied();
        in_state.filter(is_whole).filter(exists).collect()
    }

    pub fn count_outside_state(&self) -> usize {
        let known: BTreeSet<_> = self.state.values().collect();
        let objects = self.service.objects.keys();
        objects.filter(|id| !known.contains(id)).count()
    }

    pub fn apply(&mut self) -> Outcome {
        let scenario = self.scenario;
        self.service.begin_apply();
        let is_raised = self
            .record
            .as_ref()
            .is_some_and(Record::has_suspects_that_failed);
        let settings = Settings {
            terraform_slots: scenario.slots * if is_raised { 10 } else { 1 },
            users_slots: scenario.slots,
            learns: true,
            resend_for: Duration::from_millis(scenario.resend_for),
        };
        // It goes through its stored form, as it does between two commands.
        let stored = self
            .record
            .as_ref()
            .map(|record| serde_json::to_vec(record).unwrap());
        let record = stored.map(|bytes| Record::parse(&bytes).unwrap());
        let mut machine = record.map(|record| Machine::new(settings, 1, record, scenario.seed));
        self.refresh(&mut machine);

        let mut unsent = Vec::from_iter(0..scenario.resources.len());
        unsent.retain(|resource| self.next_request(*resource).is_some());
        fastrand::Rng::with_seed(scenario.seed).shuffle(&mut unsent);
        let apply = Apply {
            world: self,
            machine,
            slots: settings.terraform_slots,
            now: 0,
            unsent,
            open: BTreeMap::new(),
            last_cure: 0,
            outcome: Outcome::default(),
        };
        apply.run()
    }

    fn refresh(&mut self, machine: &mut Option<Machine>) {
        for (resource, id) in self.state.clone() {
            let is_there = self.service.objects.contains_key(&id);
            if let Some(machine) = machine {
                let object = Digest::of_object(TYPE, &self.state_of(resource, Some(id)));
                machine.handle(Duration::ZERO, Event::Refreshed { object, is_there });
            }
            if !is_there {
                self.state.remove(&resource);
            }
        }
    }

    fn next_request(&self, resource: usize) -> Option<Request> {
        let prior = self.state.get(&resource).copied();
        let is_to_rename = self.scenario.resources[resource].quirk == Quirk::FailsAfterRename;
        let action = match prior {
            None => Action::Create,
            Some(_) if self.tainted.contains(&resource) => Action::Delete,
            Some(_) if is_to_rename && !self.renamed.contains(&resource) => Action::Update,
            Some(_) => return None,
        };
        Some(Request {
            resource,
            action,
            prior,
        })
    }

    fn state_of(&self, index: usize, id: Option<ObjectId>) -> Attribute {
        let resource = &self.scenario.resources[index];
        let texts = [
            ("path", format!("/parents/p{}/children", resource.parent)),
            ("data", format!("{{\"n\": {index}}}")),
            ("tier", format!("tier{}", resource.decoy)),
            ("protocol", "tcp".into()),
        ];
        let mut members = BTreeMap::new();
        for (name, text) in texts {
            members.insert(name.to_owned(), Attribute::Text(text));
        }
        let id = id.map_or(Attribute::Unknown, |id| Attribute::Text(format!("o{id}")));
        members.insert("id".into(), id);
        Attribute::Object(members)
    }

    fn states_of(&self, request: Request) -> States {
        let state = self.state_of(request.resource, request.prior);
        let unless = |action, state: &Attribute| {
            if request.action == action {
                Attribute::Null
            } else {
                state.clone()
            }
        };
        States {
            type_name: TYPE.into(),
            prior: unless(Action::Create, &state),
            planned: unless(Action::Delete, &state),
            configuration: unless(Action::Delete, &self.state_of(request.resource, None)),
        }
    }

    /// Reads a response as the proxy does.
    fn reply_for(&self, request: Request, response: Response) -> Reply {
        let Response::Answered { error, state } = response else {
            return Reply::crashed();
        };
        let returns_object = Attribute::Text(self.scenario.has_proof.to_string());
        let provider = Attribute::Object([("write_returns_object".into(), returns_object)].into());
        let new = state.map_or(Attribute::Null, |id| {
            self.state_of(request.resource, Some(id))
        });
        let errors = Vec::from_iter(error.map(String::from));
        Judge::default().change(&self.states_of(request), &provider, &errors, &new)
    }
}

impl Apply<'_, '_> {
    fn run(mut self) -> Outcome {
        let scenario = self.world.scenario;
        loop {
            self.fill_slots();
            let end = self.world.service.next_end(scenario, self.now);
            let alarm = self.machine.as_ref().and_then(Machine::next_alarm);
            let alarm = alarm.map(|alarm| alarm.as_nanos().div_ceil(1_000_000) as Time);
            match (end, alarm) {
                (Some((at, resource)), _) if alarm.is_none_or(|alarm| at <= alarm) => {
                    self.now = at;
                    self.end_write(resource);
                }
                (_, Some(alarm)) => {
                    self.now = alarm;
                    self.tell(Event::Alarm);
                }
                _ => break,
            }
            assert!(self.now < 86_400_000, "it hangs: {scenario:?}");
        }
        assert!(self.open.is_empty(), "it hangs: {scenario:?}");
        if let Some(machine) = self.machine {
            let (summary, record) = machine.finish();
            self.outcome.summary = summary;
            self.world.record = Some(record);
        }
        self.outcome.took = self.now;
        self.outcome
    }

    fn fill_slots(&mut self) {
        while self.open.len() < self.slots {
            let is_ready = |resource: &usize| {
                let needed = self.world.scenario.resources[*resource].depends_on;
                needed.is_none_or(|needed| {
                    self.world.next_request(needed).is_none()
                        && !self.outcome.failed.contains(&needed)
                })
            };
            let Some(at) = self.unsent.iter().position(is_ready) else {
                return;
            };
            let resource = self.unsent.remove(at);
            self.ask_for(self.world.next_request(resource).unwrap());
        }
    }

    fn ask_for(&mut self, request: Request) {
        let (call, orders) = match &mut self.machine {
            Some(machine) => {
                let change = Change::new(&self.world.states_of(request), Keys::new(), |_| false);
                machine.arrive(Duration::from_millis(self.now), 0, Work::Change(change))
            }
            None => {
                let call = request.resource as CallId;
                (call, vec![Order::Send(call)])
            }
        };
        let open = Open {
            request,
            call,
            responses: Vec::new(),
            reply: None,
            first_failure: None,
        };
        self.open.insert(request.resource, open);
        self.carry_out(orders);
    }

    fn end_write(&mut self, resource: usize) {
        let response = self.world.service.end(self.world.scenario, resource);
        let open = self.open.get_mut(&resource).unwrap();
        if open.responses.last() != Some(&response) {
            open.reply = None;
        }
        open.responses.push(response);
        let (call, request) = (open.call, open.request);
        if self.machine.is_none() {
            return self.answer(resource, Answer::LastReply);
        }
        let read = || self.world.reply_for(request, response);
        let reply = open.reply.get_or_insert_with(read).clone();
        if reply.fault.is_some() {
            open.first_failure.get_or_insert(self.now);
        } else if open.first_failure.is_some() {
            self.last_cure = self.now;
        }
        self.tell(Event::Replied(call, reply));
    }

    fn tell(&mut self, event: Event) {
        let orders = self.orders_for(event);
        self.carry_out(orders);
    }

    fn orders_for(&mut self, event: Event) -> Vec<Order> {
        let now = Duration::from_millis(self.now);
        let orders = self.machine.as_mut().map(|each| each.handle(now, event));
        orders.unwrap_or_default()
    }

    fn carry_out(&mut self, orders: Vec<Order>) {
        let mut orders = VecDeque::from(orders);
        while let Some(order) = orders.pop_front() {
            let resource_of = |call: CallId| {
                let open = self.open.values().find(|open| open.call == call);
                open.unwrap().request.resource
            };
            match order {
                Order::Hold(call, _) => orders.extend(self.orders_for(Event::Granted(call))),
                Order::Release(_) | Order::Say(_) => {}
                Order::Send(call) => {
                    let request = self.open[&resource_of(call)].request;
                    self.outcome.sendings.push((self.now, request.resource));
                    let scenario = self.world.scenario;
                    self.world.service.begin(scenario, self.now, request);
                }
                Order::Answer(call, answer) => {
                    self.answer(resource_of(call), answer);
                    orders.extend(self.orders_for(Event::Left(call)));
                }
            }
        }
    }

    /// Records a reply as Terraform does.
    fn answer(&mut self, resource: usize, answer: Answer) {
        let open = self.open.remove(&resource).unwrap();
        let response = match answer {
            Answer::FirstReply => open.responses[0],
            Answer::LastReply => *open.responses.last().unwrap(),
            other => panic!("nothing here is {other:?}"),
        };
        let Response::Answered { error, state } = response else {
            self.outcome.failed.insert(resource);
            return;
        };
        if let (Some(since), Answer::FirstReply) = (open.first_failure, answer) {
            let held = self.now - since.max(self.last_cure);
            self.outcome.longest_held = self.outcome.longest_held.max(held);
        }
        let world = &mut *self.world;
        match state {
            Some(id) => world.state.insert(resource, id),
            None => world.state.remove(&resource),
        };
        match (open.request.action, error) {
            (Action::Create, Some(_)) if state.is_some() => _ = world.tainted.insert(resource),
            (Action::Update, _) if state != open.request.prior => {
                world.renamed.insert(resource);
            }
            (Action::Delete, None) => {
                world.tainted.remove(&resource);
                self.unsent.push(resource);
            }
            _ => {}
        }
        if error.is_some() {
            self.outcome.failed.insert(resource);
        }
    }
}
