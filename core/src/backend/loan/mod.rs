//! Lending a hold to the programs that run inside it.
//!
//! The lender makes a private folder, writes the loan's terms there, and names the folder in
//! `$KEYLATCH_LOAN`. A borrower takes a lent key in that folder, which is an ordinary lock directory,
//! and not in the place where the lender holds it. So borrowers take turns with each other, and
//! outsiders see only the lender.
//!
//! A borrower checks that the loan is open *after* it is granted. The lender closes the loan *before*
//! it waits for its borrowers. So nobody can still be borrowing when the lender lets go.

mod terms;

mod borrower;
mod lender;

pub use borrower::with_loans;
pub use lender::Loan;
pub use terms::{Terms, directory_name};
