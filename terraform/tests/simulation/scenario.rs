//! A stack and its service, made up from a seed.

use std::ops::Range;

use fastrand::Rng;

/// Milliseconds.
pub type Time = u64;

#[derive(Debug, Clone)]
pub struct Scenario {
    pub seed: u64,
    pub resources: Vec<Resource>,
    pub slots: usize,
    pub resend_for: Time,
    /// Which writes collide.
    pub scope: Scope,
    pub symptom: Symptom,
    /// Whether a 4xx to a create is known to be a refusal.
    pub has_proof: bool,
    /// When someone outside the apply is at work on a parent.
    pub outsiders: Vec<(usize, Range<Time>)>,
}

#[derive(Debug, Clone)]
pub struct Resource {
    pub parent: usize,
    /// A value that some resources share, and that has nothing to do with collisions.
    pub decoy: usize,
    pub takes: Time,
    pub depends_on: Option<usize>,
    pub quirk: Quirk,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scope {
    Nothing,
    Parent,
    WholeType,
}

/// What the loser of a collision sees.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Symptom {
    Error(&'static str),
    /// The create fails, and returns its object for Terraform to taint.
    Tainted,
    Crash,
    /// Both writes fail.
    BothFail,
    /// Both writes succeed, and only the one that ends last is kept.
    SilentLoss,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Quirk {
    None,
    /// It does not end until this other resource exists, as a certificate's validation does not.
    WaitsFor(usize),
    FailsForGood(&'static str),
    /// The create makes its object, and then fails to read it. It returns no state.
    FailsAfterMaking(&'static str),
    /// An update that renames its object, and then fails.
    FailsAfterRename,
    /// Its first sending is refused.
    FailsOnce(&'static str),
}

pub const BARE_409: &str = "unexpected response code '409': {}";
pub const BUSY: &str = "unexpected response code '409': another operation is in progress";
pub const BUSY_400: &str = "unexpected response code '400': an update is in progress";
pub const INTERNAL: &str = "giving up after 1 attempt(s)";
pub const THROTTLED: &str = "unexpected response code '400': ThrottlingException";
pub const INVALID: &str = "unexpected response code '400': invalid value";
pub const FAILED_READ: &str = "reading it back: 409: the server is being provisioned";

pub const ERRORS: [&str; 4] = [BARE_409, BUSY, BUSY_400, INTERNAL];
pub const REFUSALS: [&str; 5] = [BARE_409, BUSY, BUSY_400, THROTTLED, INVALID];

impl Scenario {
    /// Independent resources on a few parents or on many, with nothing wrong.
    pub fn calm(seed: u64) -> (Self, Rng) {
        let mut rng = Rng::with_seed(seed);
        let count = rng.usize(2..50);
        let parents = pick(&mut rng, &[1, 2, 4, 7, 1000]);
        // In half the stacks, one write can take a thousand times as long as another.
        let longest_power = pick(&mut rng, &[1.0, 3.0]);
        let resource = |_| Resource {
            parent: rng.usize(..parents),
            decoy: rng.usize(..3),
            takes: (100.0 * 10f64.powf(longest_power * rng.f64())) as Time,
            depends_on: None,
            quirk: Quirk::None,
        };
        let scenario = Self {
            seed,
            resources: (0..count).map(resource).collect(),
            slots: pick(&mut rng, &[3, 10, 10, 20]),
            resend_for: 300_000,
            scope: Scope::Nothing,
            symptom: Symptom::Error(BUSY),
            has_proof: rng.bool(),
            outsiders: Vec::new(),
        };
        (scenario, rng)
    }

    pub fn add_dependencies(&mut self, rng: &mut Rng) {
        for (index, resource) in self.resources.iter_mut().enumerate().skip(1) {
            resource.depends_on = (rng.usize(..4) == 0).then(|| rng.usize(..index));
        }
    }

    pub fn add_collisions(&mut self, rng: &mut Rng, scope: Scope) {
        self.scope = scope;
        self.symptom = match rng.usize(..8) {
            0 => Symptom::Tainted,
            1 => Symptom::Crash,
            2 => Symptom::SilentLoss,
            _ => Symptom::Error(pick(rng, &ERRORS)),
        };
    }

    /// Gives about one resource in `one_in` a quirk.
    pub fn add_quirks(&mut self, rng: &mut Rng, one_in: usize, quirk: impl Fn(&mut Rng) -> Quirk) {
        for resource in &mut self.resources {
            if rng.usize(..one_in) == 0 {
                resource.quirk = quirk(rng);
            }
        }
    }

    /// Adds a change that waits for a record, which Terraform sends only after its zone.
    pub fn add_waiter(&mut self, rng: &mut Rng) {
        let zone = self.resources.len();
        let new = |number: usize, depends_on, quirk| Resource {
            parent: 2000 + zone + number,
            decoy: 0,
            takes: 1000,
            depends_on,
            quirk,
        };
        let follows = rng.bool().then(|| rng.usize(..zone));
        self.resources.push(new(0, follows, Quirk::None));
        self.resources.push(new(1, Some(zone), Quirk::None));
        self.resources.push(new(2, None, Quirk::WaitsFor(zone + 1)));
    }

    /// Everything at once.
    pub fn wild(seed: u64) -> Self {
        let (mut scenario, mut rng) = Self::calm(seed);
        scenario.add_dependencies(&mut rng);
        let scope = pick(&mut rng, &[Scope::Nothing, Scope::Parent, Scope::WholeType]);
        scenario.add_collisions(&mut rng, scope);
        scenario.add_quirks(&mut rng, 8, |rng| match rng.usize(..4) {
            0 => Quirk::FailsForGood(pick(rng, &REFUSALS)),
            1 => Quirk::FailsAfterMaking(pick(rng, &[FAILED_READ, INTERNAL])),
            2 => Quirk::FailsAfterRename,
            _ => Quirk::FailsOnce(pick(rng, &REFUSALS)),
        });
        if rng.bool() {
            scenario.add_waiter(&mut rng);
        }
        for _ in 0..rng.usize(..3) {
            let parent = scenario.resources[rng.usize(..2)].parent;
            let start = rng.u64(..2000);
            let time = start..start + rng.u64(..20_000);
            scenario.outsiders.push((parent, time));
        }
        scenario
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
