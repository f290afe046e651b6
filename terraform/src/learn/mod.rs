//! Learning a key from a conflict. Nothing here does I/O or reads a clock.
//!
//! [`Recogniser`] says what a provider's error means, [`Learner`] works out which attribute names the
//! parent, and [`may_resend`] says whether the change can be sent again. `docs/learning.md` has the method.

// Each group imports only from the groups above it.
mod facts;
mod resend;
mod throttle;

mod guess;
mod signs;

mod candidates;

mod learner;

pub use facts::Facts;
pub use guess::{LearnedRule, WrittenRule};
pub use learner::{Learner, Verdict};
pub use resend::{Action, Failed, may_resend};
pub use signs::{Meaning, Recogniser};
pub use throttle::Throttle;
