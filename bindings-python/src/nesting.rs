//! The holds around a request: those that wait for it, and those that it may borrow.

use keylatch::raw::{Actor, ClaimId, HoldOptions};
use pyo3::prelude::*;

use crate::caller;
use crate::guard::Guard;
use crate::options::Options;

/// What the core has to know of the holds around one request.
pub struct Nesting {
    within: Vec<ClaimId>,
    /// The owners of the caller's own blocks, if the request is reentrant.
    own_blocks: Option<Vec<Actor>>,
}

impl Nesting {
    pub fn of(py: Python, options: &Options) -> PyResult<Self> {
        let within = match &options.within {
            Some(guard) => Guard::claims_around(guard.bind(py), options.handle.get().core())?,
            None => Vec::new(),
        };
        let own_blocks = options.reentrant.then(|| caller::own_blocks(py));
        Ok(Self {
            within,
            own_blocks: own_blocks.transpose()?,
        })
    }

    pub fn apply<'a>(&'a self, hold: &HoldOptions<'a>) -> HoldOptions<'a> {
        HoldOptions {
            within: &self.within,
            borrows_from: self.own_blocks.as_deref(),
            ..*hold
        }
    }
}
