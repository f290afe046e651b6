//! What the language bindings and the commands are built on. Exempt from semantic versioning.

pub use crate::backend::clock::{FLUSH_TIME, answer_time, lease_clock};
pub use crate::backend::directory::{Directory, find_directory, prepare_directory};
#[cfg(feature = "helper")]
pub use crate::backend::helper::{Helper, HelperSettings, Ward, serve_helper};
pub use crate::backend::link::{HoldStatus, Receipt};
pub use crate::backend::loan::{Borrower, Loan, Terms, directory_name, with_loans};
pub use crate::batch::{Batch, BatchSettings};
pub use crate::callback::{Callback, Notify};
pub use crate::error::{check_key, check_key_count};
pub use crate::fork::{ForkGuard, PerProcess, before_fork, generation, share_claims_with_children};
pub use crate::id_map::{IdMap, take};
pub use crate::key::random_seed;
pub use crate::platform::*;
pub use crate::registry::SharedTable;
pub use crate::scratch::Scratch;
pub use crate::state::{Actor, ClaimId, HoldOptions, Limit, Revoked, Ticket, WaitOptions, Wakeups};
pub use crate::table::{AcquireError, Acquisition, Errand, Progress, Settings, Table};
pub use crate::timers::{BadTtl, CENTURY, Step, Timers, WARN_AFTER, check_ttl, finite};
pub use crate::wait::Parker;
