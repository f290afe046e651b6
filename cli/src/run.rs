//! `keylatch run`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use keylatch::backend::{ClaimRecord, Limit};
use keylatch::raw::{
    Helper, HelperSettings, Loan, Terms, directory_name, prepare_directory,
    share_claims_with_children,
};
use keylatch::{Error, Guard, Key, Locks};
use keylatch_config::Place;
use keylatch_config::variables::FENCE;
use keylatch_terraform::LOST;

use crate::args::Run;
use crate::child::{self, Hold, OnLoss};
use crate::locks::acquire;
use crate::output::{Failure, note};

/// `EX_TEMPFAIL`: trying again later may work.
const TIMED_OUT: i32 = 75;

/// The table to lock in, and what a loan needs to know of it.
struct Opened {
    locks: Locks,
    helper: Option<Arc<Helper>>,
    place_name: String,
    /// Where a loan's folder goes. Whoever can reach a lock directory can reach a folder in it.
    loan_parent: PathBuf,
}

pub fn main(args: &Run) -> Result<i32, Failure> {
    // The command keeps the keys if this process is killed. In a store, a helper renews them for it.
    share_claims_with_children();
    let opened = open(args)?;
    // The arguments could hold secrets, so others see only the program.
    let label = args
        .label
        .clone()
        .unwrap_or_else(|| args.command[0].to_string_lossy().into());
    let guard = hold(&opened.locks, args, &label)?;
    let loan = lend(&opened, args, &label, &guard);

    let mut command = Command::new(child::find_program(&args.command[0]));
    command.args(&args.command[1..]).env_remove(FENCE.name);
    if let Some(fence) = guard.fence() {
        command.env(FENCE.name, fence.to_string());
    }
    command.envs(loan.as_ref().map(Loan::variable));
    let on_loss = if args.kill_on_loss {
        OnLoss::Kill
    } else {
        OnLoss::Interrupt
    };
    let hold = Hold::new(&guard, on_loss, opened.helper.as_deref());
    let status = child::supervise(&mut command, Some(hold))?;

    if let Some(loan) = loan {
        wait_for_borrowers(&loan, args)?;
    }
    guard.check().map_err(|error| Failure {
        code: LOST,
        message: error.to_string(),
    })?;
    // Mirroring a signal ends this process at once, so the keys must be released first.
    drop(guard);
    opened.locks.wait_for_releases();
    drop(opened);
    Ok(child::mirror(status))
}

fn open(args: &Run) -> Result<Opened, Failure> {
    match args.place.resolve()? {
        Place::Directory(path) => {
            let path = prepare_directory(path.as_deref())?;
            Ok(Opened {
                locks: Locks::in_directory(&path)?,
                helper: None,
                place_name: directory_name(&path),
                loan_parent: path,
            })
        }
        Place::Store(url) => {
            let place_name = keylatch_remote::place_name(&url)?;
            let settings = HelperSettings {
                program: child::own_program(),
                url,
                ttl: args.ttl,
            };
            let helper = Arc::new(Helper::new(&settings));
            let locks = Locks::with_backend(helper.clone());
            Ok(Opened {
                locks,
                helper: Some(helper),
                place_name,
                loan_parent: std::env::temp_dir(),
            })
        }
    }
}

fn hold<'a>(locks: &'a Locks, args: &Run, label: &str) -> Result<Guard<'a>, Failure> {
    let mut request = locks.request(&args.keys).label(label);
    if args.shared {
        request = request.shared();
    }
    if let Some(limit) = args.limit {
        request = request.limit(limit);
    }
    if let Some(timeout) = args.timeout {
        request = request.timeout(timeout);
    }
    acquire(request).map_err(|error| match error {
        Error::Timeout { .. } => Failure {
            code: TIMED_OUT,
            message: format!("{error}; try again, or raise --timeout"),
        },
        other => other.into(),
    })
}

/// Lends the hold to the command. Most commands borrow nothing, so a loan that cannot be made does not stop the command.
fn lend(opened: &Opened, args: &Run, label: &str, guard: &Guard) -> Option<Loan> {
    let keys = args
        .keys
        .iter()
        .map(|key| Key::new(key.as_bytes()))
        .collect();
    let limit = match args.limit {
        _ if args.shared => Limit::SHARED,
        Some(limit) => Limit::new(limit as u64)?,
        None => Limit::EXCLUSIVE,
    };
    let mut hold = ClaimRecord::new(keys, limit);
    hold.label = Some(label.as_bytes().into());
    let terms = Terms {
        place: opened.place_name.clone(),
        hold,
        fence: guard.fence(),
    };
    match Loan::open(&opened.loan_parent, &terms) {
        Ok(loan) => {
            guard.on_loss(loan.loss_reporter());
            Some(loan)
        }
        Err(error) => {
            let parent = &opened.loan_parent;
            note(format_args!(
                "warning: the command must not ask for these keys itself, since they cannot be lent \
                to it through {parent:?}: {error}"
            ));
            None
        }
    }
}

fn wait_for_borrowers(loan: &Loan, args: &Run) -> Result<(), Error> {
    if let Some(directory) = loan.close() {
        let borrowers = Locks::with_backend(Arc::new(directory));
        acquire(borrowers.request(&args.keys).label("the lender"))?.release();
    }
    Ok(())
}
