//! Every decision about one Terraform process's calls: when each goes to its provider, under which
//! keys, and whether a failure is sent again. Nothing here does I/O or reads a clock.
//!
//! [`Machine`] takes [`Event`]s and gives [`Order`]s. The proxy carries the orders out, and the
//! simulation in `tests/simulation` drives the same machine. `docs/learning.md` has the rules.

// Each group imports only from the groups above it.
mod budget;
mod schedule;
mod states;
mod throttle;

mod facts;
mod proofs;
mod signs;

mod history;
mod judge;
mod parent;

mod candidates;
mod events;
mod record;
mod summary;

mod learner;
mod memory;

mod call;

mod machine;

pub use events::{Answer, Change, Event, Notice, Order, Work};
pub use judge::{Judge, NotResent, Reply};
pub use machine::{Machine, Settings};
pub use parent::WrittenRule;
pub use record::Record;
pub use schedule::{CallId, Keys, Schedule};
pub use signs::{Recogniser, Sign, Strength};
pub use states::{Action, Digest, States};
pub use summary::Summary;
