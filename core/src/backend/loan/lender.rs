//! The lender's side of a loan.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use super::borrower::Borrower;
use super::folder::{Folder, Lender, Lent, PREFIX, VARIABLE};
use crate::backend::directory::snapshot;
use crate::backend::interface::ClaimRecord;
use crate::scratch::Scratch;
use crate::state::KeyInfo;

/// The hold to lend.
#[derive(Debug, Clone)]
pub struct Terms {
    /// Names the directory or the store in which the lender holds. It has no secret in it.
    pub place: String,
    /// This machine, as its claims in a store name it.
    pub host: String,
    pub hold: ClaimRecord,
    pub fence: Option<u64>,
}

/// A hold that is lent. Release the hold only once [`Loan::close_if_idle`] has found no borrower.
pub struct Loan {
    pub(in crate::backend) folder: Folder,
    _scratch: Scratch,
}

impl Loan {
    /// Makes the loan's folder in `parent`. The hold is the last one that `backend` has granted.
    pub fn open(parent: &Path, terms: Terms, backend: &Borrower) -> io::Result<Self> {
        let mut sources = backend.last_sources();
        if let Some(fence) = terms.fence {
            let fences = terms.hold.keys.iter().map(|key| (key.clone(), fence));
            sources.fences = fences.collect();
        }
        let parent = std::path::absolute(parent)?;
        Scratch::remove_abandoned(&parent, PREFIX);
        let lender = Lender::new(terms.hold.pid, &terms.host);
        let scratch = Scratch::create(&parent, &lender.prefix())?;
        let folder = Folder(scratch.path().into());
        folder.write(&Lent {
            place: terms.place,
            hold: terms.hold,
            sources,
        })?;
        Ok(Self {
            folder,
            _scratch: scratch,
        })
    }

    /// The variable that gives a program this loan, and every loan that this process was given.
    pub fn variable(&self) -> (&'static str, OsString) {
        let mut value = self.folder.0.clone().into_os_string();
        if let Some(outer) = std::env::var_os(VARIABLE) {
            value.push("\n");
            value.push(outer);
        }
        (VARIABLE, value)
    }

    /// Tells the borrowers that the hold is lost, and why.
    pub fn report_loss(&self, why: &str) {
        self.folder.mark_lost(why);
    }

    /// The lent keys that someone holds or waits for.
    pub fn borrowers(&self) -> io::Result<Vec<KeyInfo>> {
        snapshot(&self.folder.0)
    }

    /// Closes the loan unless it is in use, since a borrower's own steps may need it yet. Returns the
    /// borrowers, so that none means that the loan is over.
    pub fn close_if_idle(&self) -> io::Result<Vec<KeyInfo>> {
        let borrowers = self.borrowers()?;
        if !borrowers.is_empty() {
            return Ok(borrowers);
        }
        self.folder.close();
        self.borrowers()
    }
}
