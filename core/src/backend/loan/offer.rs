//! A loan as a borrower sees it, and which keys of a request come from which loan.

use std::sync::Arc;

use super::folder::{Folder, Lent};
use crate::backend::directory::Directory;
use crate::backend::interface::{Backend, ClaimRecord};
use crate::backend::replay::Replay;
use crate::key::Key;
use crate::state::{KeyInfo, Limit};

/// A loan that this process was given, and can read.
pub(super) struct Offer {
    pub folder: Folder,
    pub lent: Lent,
    /// Where its borrowers take turns.
    pub directory: Arc<dyn Backend>,
}

/// The keys of a request that come from one source.
pub(super) struct Part {
    /// `None` for the keys that nobody lends.
    pub offer: Option<Arc<Offer>>,
    pub record: ClaimRecord,
}

impl Offer {
    pub fn read(folder: &Folder) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            lent: folder.read()?,
            folder: folder.clone(),
            directory: Arc::new(Directory::new(&folder.0)),
        }))
    }

    pub fn lends(&self, key: &Key) -> bool {
        self.lent.hold.keys.contains(key)
    }

    /// Its own folder, and those of the loans that it rests on.
    pub fn folders(&self) -> impl Iterator<Item = &Folder> {
        std::iter::once(&self.folder).chain(&self.lent.sources.loans)
    }

    /// Why the hold that is lent is lost by now, if it is.
    pub fn loss(&self) -> Option<String> {
        self.folders().find_map(Folder::loss)
    }

    pub fn is_open(&self) -> bool {
        !self.folder.is_closed() && self.loss().is_none()
    }

    /// The lender's hold on one key, as a snapshot would show it.
    fn describe(&self, key: &Key) -> KeyInfo {
        let record = ClaimRecord {
            keys: vec![key.clone()],
            ..self.lent.hold.clone()
        };
        let mut replay = Replay::default();
        replay.push(0, record);
        replay.snapshot().remove(0)
    }
}

/// Splits a request among the open loans for `place`, the innermost first. It fails with the lender
/// that is in the way if the request is stricter than a hold that it would borrow.
pub(super) fn split(
    request: &ClaimRecord,
    offers: &[Arc<Offer>],
    place: &str,
) -> Result<Vec<Part>, KeyInfo> {
    let mut parts = Vec::new();
    let mut rest = request.keys.clone();
    for offer in offers {
        if offer.lent.place != place || !offer.is_open() {
            continue;
        }
        let keys: Vec<Key> = rest.extract_if(.., |key| offer.lends(key)).collect();
        let Some(first_key) = keys.first() else {
            continue;
        };
        let lenders_limit = offer.lent.hold.limit;
        if request.limit.get() < lenders_limit.get() {
            return Err(offer.describe(first_key));
        }
        // A lender with a limit above one has one of the key's places, and lends only that.
        let has_one_place = lenders_limit != Limit::EXCLUSIVE && lenders_limit != Limit::SHARED;
        let limit = if has_one_place {
            Limit::EXCLUSIVE
        } else {
            request.limit
        };
        let record = ClaimRecord {
            keys,
            limit,
            ..request.clone()
        };
        let offer = Some(offer.clone());
        parts.push(Part { offer, record });
    }
    if !rest.is_empty() {
        let record = ClaimRecord {
            keys: rest,
            ..request.clone()
        };
        parts.push(Part {
            offer: None,
            record,
        });
    }
    Ok(parts)
}
