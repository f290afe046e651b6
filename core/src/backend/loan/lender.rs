//! The lender's side of a loan.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use super::terms::{Folder, Terms, VARIABLE};
use crate::backend::directory::{Directory, is_in_use};
use crate::scratch::Scratch;

const PREFIX: &str = "keylatch-loan-";

/// A hold that is lent. End it with [`Loan::close`] before the hold is released.
pub struct Loan {
    folder: Folder,
    _scratch: Scratch,
}

impl Loan {
    /// Makes the loan's folder in `parent`.
    pub fn open(parent: &Path, terms: &Terms) -> io::Result<Self> {
        let scratch = Scratch::create(&std::path::absolute(parent)?, PREFIX)?;
        let folder = Folder(scratch.path().into());
        folder.write_terms(terms)?;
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

    /// A function that tells the borrowers that the hold is lost.
    pub fn loss_reporter(&self) -> impl Fn() + Send + Sync + 'static {
        let folder = self.folder.clone();
        move || folder.mark_lost()
    }

    /// Lets no new borrower in. If any has come, it returns the directory in which they hold. The
    /// lender must then get all its keys there before it lets go.
    pub fn close(&self) -> Option<Directory> {
        self.folder.close();
        is_in_use(&self.folder.0).then(|| Directory::new(&self.folder.0))
    }
}
