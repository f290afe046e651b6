//! The borrower's side of a loan: a [`Backend`] that takes lent keys from the lender.

use std::sync::{Arc, Mutex, Weak};

use super::errand::{self, NamePlace, Progress, Suppliers};
use super::folder::{Folder, Sources};
use super::lookout::{Lookout, Parent};
use super::offer::Offer;
use crate::backend::interface::{
    Backend, BackendClaim, BackendError, BackendRequest, LeaseListener, Listener, QueryReply,
};
use crate::platform::lock;

/// `backend`, with the loans that this process was given for `place`.
pub fn with_loans(backend: Arc<dyn Backend>, place: &str) -> Arc<dyn Backend> {
    Arc::new(Borrower::new(backend, place))
}

/// A backend that takes lent keys from their lenders, and all others from the place itself.
pub struct Borrower {
    suppliers: Arc<Suppliers>,
    errands: Mutex<Vec<Weak<Progress>>>,
}

impl Borrower {
    /// `backend`, with the loans that this process was given for `place`.
    pub fn new(backend: Arc<dyn Backend>, place: &str) -> Self {
        let place = place.to_owned();
        Self::naming_later(backend, Box::new(move || Ok(place.clone())))
    }

    /// It needs the place's name only when a request has a key that someone lends.
    pub(in crate::backend) fn naming_later(place: Arc<dyn Backend>, name_place: NamePlace) -> Self {
        let mut offers = Vec::new();
        let mut parents = Vec::new();
        for folder in Folder::all_given() {
            let offer = Offer::read(&folder);
            parents.extend(Parent::new(&folder, offer.clone()));
            offers.extend(offer);
        }
        let suppliers = Suppliers {
            outside: place,
            lookout: Lookout(parents.into()),
            name_place,
            offers,
            last_sources: Mutex::default(),
        };
        Self {
            suppliers: Arc::new(suppliers),
            errands: Mutex::default(),
        }
    }

    /// The fence of the keys that the last hold has borrowed. `None` if they have several, since any
    /// one of those could be below an earlier holder's for another key.
    pub fn lenders_fence(&self) -> Option<u64> {
        let fences = self.last_sources().lent_fences;
        let first = *fences.first()?;
        fences.iter().all(|fence| *fence == first).then_some(first)
    }

    /// Where the keys of the last hold that borrowed came from.
    pub(super) fn last_sources(&self) -> Sources {
        lock(&self.suppliers.last_sources).clone()
    }
}

impl Backend for Borrower {
    fn submit(
        &self,
        request: BackendRequest,
        listener: Listener,
    ) -> Result<Box<dyn BackendClaim>, BackendError> {
        let is_lent = |key| self.suppliers.offers.iter().any(|offer| offer.lends(key));
        if !request.record.keys.iter().any(is_lent) {
            let Suppliers {
                lookout, outside, ..
            } = &*self.suppliers;
            return lookout.submit(outside, request, listener);
        }
        let claim = errand::start(self.suppliers.clone(), request, listener)?;
        let mut errands = lock(&self.errands);
        errands.retain(|errand| errand.strong_count() > 0);
        errands.push(Arc::downgrade(&claim.0));
        Ok(Box::new(claim))
    }

    fn query(&self, reply: QueryReply) {
        self.suppliers.outside.query(reply);
    }

    fn flush(&self, done: Box<dyn FnOnce() + Send>) {
        self.suppliers.outside.flush(done);
    }

    fn close(&self) {
        let errands = std::mem::take(&mut *lock(&self.errands));
        for errand in errands.iter().filter_map(Weak::upgrade) {
            errand.take_away("its table was closed");
        }
        self.suppliers.outside.close();
    }

    fn watch_lease(&self, listener: LeaseListener) {
        self.suppliers.outside.watch_lease(listener);
    }
}
