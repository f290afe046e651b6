//! Lending a hold to the programs that run inside it.
//!
//! The lender makes a private folder, writes the loan's terms there, and names the folder in
//! `$KEYLATCH_LOAN`. A borrower takes a lent key in that folder, which is an ordinary lock directory,
//! and not in the place where the lender holds it. So borrowers take turns with each other, and
//! outsiders see only the lender.
//!
//! A borrower checks that the loan is open *after* it is granted. The lender closes the loan *before*
//! it looks for borrowers for the last time. So nobody can still be borrowing when the lender lets go.
//!
//! The deadline of the lender's lease is in the folder too, and a borrower reads it at each check. So
//! it knows of a loss even if the lender is frozen or dead.

// Each group imports only from the groups above it.
pub(super) mod folder;

mod cycle;
mod offer;

mod lookout;

mod errand;

mod borrower;

mod lender;

pub use borrower::{Borrower, with_loans};
pub use folder::directory_name;
pub use lender::{Loan, Terms};
