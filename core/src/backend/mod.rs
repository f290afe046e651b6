//! Locks that reach beyond the process.
//!
//! A [`Backend`] keeps an ordered list of the live claims of every process, and nothing else. Who
//! holds follows from that list, by the same rules as in memory: [`Replay`] works it out. Give one to
//! [`Locks::with_backend`](crate::Locks::with_backend).

pub(crate) mod clock;
mod interface;
mod replay;

pub(crate) mod directory;
#[cfg(feature = "helper")]
pub(crate) mod helper;
pub(crate) mod link;
pub(crate) mod loan;

pub use crate::state::Limit;
pub use interface::{
    Backend, BackendClaim, BackendError, BackendErrorKind, BackendEvent, BackendRequest,
    ClaimRecord, LeaseListener, Listener, QueryReply,
};
pub use replay::Replay;
