//! Whether a change that was refused may be sent again.
//!
//! A resend must be no riskier than running `apply` again, which is what the user would do. A crash
//! or a cancelled call has no reply to ask about, and is never sent again.

/// What a change does to its object. A replacement is a delete and a create, each a change of its own.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Action {
    Create,
    Update,
    Delete,
}

/// A reply whose errors are all conflicts or throttling.
#[derive(Debug, Clone, Copy)]
pub struct Failed {
    pub action: Action,
    /// Whether the reply has a state. After a failed update or delete, that shows nothing.
    pub has_state: bool,
    /// Whether the error came while polling, or from a step after the first request.
    pub is_from_later_step: bool,
    /// Whether the provider creates by a PUT to the object's name, which cannot make a second object.
    pub creates_by_name: bool,
}

pub fn may_resend(failed: Failed) -> bool {
    match failed.action {
        Action::Update | Action::Delete => true,
        // The words of an error do not prove that no object was made.
        Action::Create => false,
    }
}
