//! The state machine. `flow` moves a call towards its provider, `keys` says what it takes turns on,
//! `resend` deals with its failure, and `finish` sums up.

mod state;

mod keys;

mod flow;

mod resend;

mod finish;
mod step;

pub use state::{Machine, Settings};
