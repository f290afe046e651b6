//! The keys that a command runs under, and their loan.

use keylatch::Guard;
use keylatch::raw::{Helper, Loan, Ward};

use crate::locks::say_waiting;
use crate::output::note;

/// What happens to a command whose keys are lost.
#[derive(Clone, Copy, PartialEq)]
pub enum OnLoss {
    /// Once. Killing Terraform would strand its state lock, and a second interrupt aborts it.
    Interrupt,
    Kill,
}

/// The keys that a command runs under.
pub struct Hold<'a> {
    pub(super) guard: &'a Guard<'a>,
    pub(super) loan: Option<&'a Loan>,
    /// What renews the keys, if they are in a store.
    helper: Option<&'a Helper>,
    /// `None` once the loss has been acted on.
    on_loss: Option<OnLoss>,
    has_named_borrowers: bool,
}

impl<'a> Hold<'a> {
    pub fn new(
        guard: &'a Guard<'a>,
        loan: Option<&'a Loan>,
        helper: Option<&'a Helper>,
        on_loss: OnLoss,
    ) -> Self {
        Self {
            guard,
            loan,
            helper,
            on_loss: Some(on_loss),
            has_named_borrowers: false,
        }
    }

    /// Tells the helper of the command. If this process is killed, the helper acts on a loss in its place.
    pub(super) fn started(&self, pid: u32) {
        if let Some(helper) = self.helper {
            helper.entrust(Ward {
                pid,
                is_killed_on_loss: self.on_loss == Some(OnLoss::Kill),
            });
        }
    }

    /// What to do to the command, the first time that this sees its keys lost. The borrowers hear first.
    pub(super) fn newly_lost(&mut self) -> Option<OnLoss> {
        let action = self.on_loss?;
        let Err(keylatch::Error::Lost(why)) = self.guard.check() else {
            return None;
        };
        self.on_loss = None;
        if let Some(loan) = self.loan {
            loan.report_loss(&why);
        }
        note(match action {
            OnLoss::Interrupt => "lost the keys; interrupting the command",
            OnLoss::Kill => "lost the keys; killing the command",
        });
        Some(action)
    }

    /// Ends the loan if nobody borrows, and returns whether it has ended.
    pub(super) fn end_loan(&mut self) -> std::io::Result<bool> {
        let Some(loan) = self.loan else {
            return Ok(true);
        };
        let borrowers = loan.close_if_idle()?;
        if !borrowers.is_empty() && !self.has_named_borrowers {
            self.has_named_borrowers = true;
            say_waiting(&borrowers);
        }
        Ok(borrowers.is_empty())
    }
}
