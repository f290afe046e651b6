//! Events under the target `keylatch`. Without the `tracing` feature they compile to nothing.

pub(super) use events::Trace;

#[cfg(feature = "tracing")]
mod events {
    use std::cell::Cell;
    use std::time::{Duration, Instant};

    use tracing::{Level, debug, enabled, warn};

    use crate::key::Key;
    use crate::state::KeyInfo;

    /// One request, if debug events were on when it was made.
    #[derive(Default)]
    pub struct Trace(Option<Box<HoldTrace>>);

    struct HoldTrace {
        keys: Vec<Key>,
        label: Option<Key>,
        since: Instant,
        held: bool,
    }

    thread_local!(static REPORTING: Cell<bool> = const { Cell::new(false) });

    /// Locks that a subscriber takes make no events, and its panics stay with it.
    fn report(event: impl FnOnce()) {
        if !REPORTING.replace(true) {
            drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(
                event,
            )));
            REPORTING.set(false);
        }
    }

    fn owned(keys: &[&[u8]]) -> Vec<Key> {
        keys.iter().map(|key| Key::new(key)).collect()
    }

    impl Trace {
        pub fn new(keys: &[&[u8]], label: Option<&[u8]>) -> Self {
            Self(enabled!(target: "keylatch", Level::DEBUG).then(|| {
                let keys = owned(keys);
                let label = label.map(Key::new);
                Box::new(HoldTrace {
                    keys,
                    label,
                    since: Instant::now(),
                    held: false,
                })
            }))
        }

        pub fn waiting(&self) {
            if let Some(HoldTrace { keys, label, .. }) = self.0.as_deref() {
                report(|| debug!(target: "keylatch", ?keys, ?label, "waiting"));
            }
        }

        pub fn acquired(&mut self) {
            if let Some(HoldTrace {
                keys,
                label,
                since,
                held,
            }) = self.0.as_deref_mut()
            {
                let waited = since.elapsed();
                *since = Instant::now();
                *held = true;
                report(|| debug!(target: "keylatch", ?keys, ?label, ?waited, "acquired"));
            }
        }

        pub fn left(&self) {
            if let Some(HoldTrace {
                keys,
                label,
                since,
                held,
            }) = self.0.as_deref()
            {
                let time = since.elapsed();
                report(|| {
                    if *held {
                        debug!(target: "keylatch", ?keys, ?label, held = ?time, "released")
                    } else {
                        debug!(target: "keylatch", ?keys, ?label, waited = ?time, "gave up")
                    }
                });
            }
        }

        pub fn slow(keys: &[&[u8]], waited: Duration, ahead: &[KeyInfo]) {
            let keys = owned(keys);
            let ahead = ahead
                .iter()
                .map(KeyInfo::to_string)
                .collect::<Vec<_>>()
                .join("; ");
            report(|| warn!(target: "keylatch", ?keys, ?waited, %ahead, "still waiting"));
        }
    }
}

#[cfg(not(feature = "tracing"))]
mod events {
    #[derive(Default)]
    pub struct Trace {}

    impl Trace {
        pub fn new(_keys: &[&[u8]], _label: Option<&[u8]>) -> Self {
            Self {}
        }
        pub fn waiting(&self) {}
        pub fn acquired(&mut self) {}
        pub fn left(&self) {}
        pub fn slow(
            _keys: &[&[u8]],
            _waited: std::time::Duration,
            _ahead: &[crate::state::KeyInfo],
        ) {
        }
    }
}
