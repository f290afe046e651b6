//! `keylatch run`.

use std::io;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::Arc;

use keylatch::backend::{Backend, ClaimRecord, Limit};
use keylatch::raw::{
    Borrower, Directory, Helper, HelperSettings, Loan, Terms, directory_name, prepare_directory,
    share_claims_with_children,
};
use keylatch::{Error, Guard, Key, Locks, Request};
use keylatch_config::Place;
use keylatch_config::variables::FENCE;
use keylatch_terraform::LOST;

use crate::args::Run;
use crate::child::{self, Hold, Listener, OnLoss};
use crate::locks::with_notice;
use crate::output::{CommandFailure, note};

/// `EX_TEMPFAIL`: trying again later may work.
const TIMED_OUT: i32 = 75;

/// The place to lock in, and what a loan needs to know of it.
struct Opened {
    backend: Arc<Borrower>,
    helper: Option<Arc<Helper>>,
    place_name: String,
    /// Where a loan's folder goes. Whoever can reach a lock directory can reach a folder in it.
    loan_parent: PathBuf,
}

pub fn main(args: &Run) -> Result<i32, CommandFailure> {
    // Mirroring a signal ends this process at once, so the keys must be released first.
    let status = run(args)?;
    Ok(child::mirror(status))
}

fn run(args: &Run) -> Result<ExitStatus, CommandFailure> {
    let mut listener = Listener::start()?;
    // The command keeps the keys if this process is killed. In a store, a helper renews them for it.
    share_claims_with_children();
    let opened = open(args)?;
    let locks = Locks::with_backend(opened.backend.clone());
    // The arguments could hold secrets, so others see only the program.
    let label = args
        .label
        .clone()
        .unwrap_or_else(|| args.command[0].to_string_lossy().into());
    let guard = match listener.unless_signalled(request(&locks, args, &label).lock_async()) {
        Ok(outcome) => outcome.map_err(explain)?,
        Err(signalled) => return Ok(signalled),
    };
    // Most commands borrow nothing, so a loan that cannot be made does not stop the command.
    let loan = lend(&opened, args, &label, &guard)
        .inspect_err(|error| warn_of_no_loan(&opened, error))
        .ok();

    let mut command = Command::new(child::find_program(&args.command[0]));
    command.args(&args.command[1..]).env_remove(FENCE.name);
    if let Some(fence) = guard.fence().or(opened.backend.lenders_fence()) {
        command.env(FENCE.name, fence.to_string());
    }
    command.envs(loan.as_ref().map(Loan::variable));
    let on_loss = if args.kill_on_loss {
        OnLoss::Kill
    } else {
        OnLoss::Interrupt
    };
    let hold = Hold::new(&guard, loan.as_ref(), opened.helper.as_deref(), on_loss);
    let status = child::supervise(&mut command, Some((hold, listener)))?;
    guard.release_and_wait().map_err(explain)?;
    Ok(status)
}

fn open(args: &Run) -> Result<Opened, CommandFailure> {
    let mut helper = None;
    let (place, place_name, loan_parent): (Arc<dyn Backend>, _, _) = match args.place.resolve()? {
        Place::Directory(path) => {
            let path = prepare_directory(path.as_deref())?;
            (Arc::new(Directory::new(&path)), directory_name(&path), path)
        }
        Place::Store(url) => {
            let place_name = keylatch_remote::place_name(&url)?;
            let settings = HelperSettings {
                program: child::own_program(),
                url,
                ttl: args.ttl,
            };
            let helper = helper.insert(Arc::new(Helper::new(&settings)));
            (helper.clone(), place_name, std::env::temp_dir())
        }
    };
    Ok(Opened {
        backend: Arc::new(Borrower::new(place, &place_name)),
        helper,
        place_name,
        loan_parent,
    })
}

fn request<'a, 'k>(locks: &'a Locks, args: &'k Run, label: &'k str) -> Request<'a, 'k> {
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
    with_notice(request)
}

fn explain(error: Error) -> CommandFailure {
    match error {
        Error::Timeout { .. } => CommandFailure {
            code: TIMED_OUT,
            message: format!("{error}; try again, or raise --timeout"),
        },
        Error::Lost(_) => CommandFailure {
            code: LOST,
            message: error.to_string(),
        },
        other => other.into(),
    }
}

/// Lends the hold to the command.
fn lend(opened: &Opened, args: &Run, label: &str, guard: &Guard) -> io::Result<Loan> {
    let keys = args.keys.iter().map(|key| Key::new(key.as_bytes()));
    let limit = match args.limit {
        _ if args.shared => Limit::SHARED,
        Some(limit) => Limit::new(limit as u64).unwrap_or(Limit::SHARED),
        None => Limit::EXCLUSIVE,
    };
    let mut hold = ClaimRecord::new(keys.collect(), limit);
    hold.label = Some(label.as_bytes().into());
    let terms = Terms {
        place: opened.place_name.clone(),
        host: gethostname::gethostname().to_string_lossy().into(),
        hold,
        fence: guard.fence(),
    };
    let loan = Loan::open(&opened.loan_parent, terms, &opened.backend)?;
    if let Some(helper) = &opened.helper {
        helper.lend(&loan)?;
    }
    Ok(loan)
}

fn warn_of_no_loan(opened: &Opened, error: &io::Error) {
    let parent = &opened.loan_parent;
    note(format_args!(
        "warning: the command must not ask for these keys itself, since they cannot be lent to it \
        through {parent:?}: {error}"
    ));
}
