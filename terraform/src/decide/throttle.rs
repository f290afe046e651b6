//! How many calls one provider gets at once, after its service has asked it to slow down.

/// Halves a provider's slots when it is throttled, and gives them back one by one as calls succeed.
#[derive(Debug, Default, Clone)]
pub struct Throttle {
    /// `None` while there is no limit.
    lowered: Option<Lowered>,
}

/// The slots of a provider that has been rate-limited.
#[derive(Debug, Clone)]
struct Lowered {
    slots: usize,
    /// At this many, the limit is lifted.
    ceiling: usize,
    successes: usize,
}

impl Throttle {
    /// The provider's slots. `None` if it has no limit of its own.
    pub fn slots(&self) -> Option<usize> {
        self.lowered.as_ref().map(|lowered| lowered.slots)
    }

    /// A call has been throttled, while `in_flight` calls were running.
    pub fn throttled(&mut self, in_flight: usize) {
        let (slots, ceiling) = match &self.lowered {
            Some(lowered) => (lowered.slots, lowered.ceiling),
            None => (in_flight, 2 * in_flight),
        };
        self.lowered = Some(Lowered {
            slots: (slots / 2).max(1),
            ceiling,
            successes: 0,
        });
    }

    /// A slot comes back after as many successes as there are slots.
    pub fn succeeded(&mut self) {
        let Some(lowered) = &mut self.lowered else {
            return;
        };
        lowered.successes += 1;
        if lowered.successes >= lowered.slots {
            lowered.successes = 0;
            lowered.slots += 1;
        }
        if lowered.slots > lowered.ceiling {
            self.lowered = None;
        }
    }
}
