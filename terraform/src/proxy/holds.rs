//! Holding a change's keys against other processes, and saying who is in the way.

use std::collections::{BTreeMap, HashMap};
use std::panic::RefUnwindSafe;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use keylatch::backend::BackendErrorKind;
use keylatch::raw::lock;
use keylatch::{Error, Guard, KeyInfo, Locks};
use tokio::time::sleep;

use super::tally::Tally;
use crate::decide::Keys;
use crate::report::LongWait;
use crate::say::note;

const RETRY_AFTER: Duration = Duration::from_secs(1);
const LONG_WAIT: Duration = Duration::from_secs(5);
const SAY_EVERY: Duration = Duration::from_secs(60);

/// How often keys with different limits are tried each at its own. After that they all queue as one
/// request, at the smallest limit, which cannot be passed over for ever.
const MOST_ROUNDS: usize = 8;

/// The holds of one change. There is one for each limit among its keys.
pub type Guards = Vec<Guard<'static>>;

/// Is called when the keys turn out not to be free, or the store not to answer.
type OnBusy<'a> = dyn Fn() + Sync + RefUnwindSafe + 'a;

/// The lock directory or the store, as changes use it.
pub struct Holds {
    /// `None` if keys are held only within this command.
    locks: Option<Locks>,
    /// Whether the user has asked for locks. If not, a place that breaks is left out.
    is_asked_for: bool,
    /// The stack's folder, by which others know this command's holds.
    stack: String,
    tally: Tally,
    /// Why the place will grant nothing more.
    refusal: OnceLock<String>,
    /// When the user was last told of each cause of a wait.
    said: Mutex<HashMap<Notice, Instant>>,
    releases: Mutex<Vec<Release>>,
}

/// What the user is told of at most once a minute.
#[derive(PartialEq, Eq, Hash)]
enum Notice {
    BusyKey(String),
    /// The store has failed, and has given a cause.
    Outage,
    NoAnswer,
}

/// A release that the store may not have answered yet.
struct Release {
    keys: Keys,
    wait: Box<dyn FnOnce() -> Result<(), Error> + Send>,
}

/// One change's request for its keys. When it ends, a long wait goes into the report.
struct Asking<'a> {
    holds: &'a Holds,
    locks: &'a Locks,
    type_name: &'a str,
    label: String,
    on_busy: &'a OnBusy<'a>,
    since: Instant,
    /// The last key that was found busy.
    obstacle: Mutex<Option<KeyInfo>>,
}

/// The keys of a change that have one limit.
struct Group {
    keys: Vec<String>,
    limit: usize,
}

impl Holds {
    pub fn new(locks: Option<Locks>, is_asked_for: bool, stack: String, tally: Tally) -> Self {
        Self {
            locks,
            is_asked_for,
            stack,
            tally,
            refusal: OnceLock::new(),
            said: Mutex::default(),
            releases: Mutex::default(),
        }
    }

    pub fn refusal(&self) -> &str {
        self.refusal.get().map_or("", String::as_str)
    }

    /// Waits for the keys, with no timeout, and through any outage. `None` if the place refuses for
    /// good. There are no guards if keys are held only within this command.
    pub async fn take(&self, keys: &Keys, type_name: &str, on_busy: &OnBusy<'_>) -> Option<Guards> {
        let Some(locks) = &self.locks else {
            return Some(Guards::new());
        };
        let asking = Asking {
            holds: self,
            locks,
            type_name,
            label: format!("{type_name} in {}", self.stack),
            on_busy,
            since: Instant::now(),
            obstacle: Mutex::default(),
        };
        let outcome = tokio::select! {
            outcome = asking.hold_through_outages(keys) => outcome,
            never = asking.keep_user_informed() => never,
        };
        match outcome {
            Ok(guards) => Some(guards),
            Err(error) if self.is_asked_for => {
                self.refusal.get_or_init(|| error.to_string());
                None
            }
            Err(error) => {
                let warning = format!("warning: locking only within this command: {error}");
                self.tally.say_once(warning);
                Some(Guards::new())
            }
        }
    }

    /// Lets go of the keys under which a change has run, without waiting for the store.
    pub fn release(&self, keys: Keys, guards: Guards) {
        for guard in guards {
            lock(&self.releases).push(Release {
                keys: keys.clone(),
                wait: Box::new(guard.release_and_wait_later()),
            });
        }
    }

    /// Waits for the releases. One may find that its hold had been ended, and the report then says so.
    pub async fn finish(&self) {
        let releases = std::mem::take(&mut *lock(&self.releases));
        let tally = self.tally.clone();
        let check_all = move || {
            for Release { keys, wait } in releases {
                if wait().is_err() {
                    tally.record(|report| report.lost_keys.extend(keys.into_keys()));
                }
            }
        };
        let _ = tokio::task::spawn_blocking(check_all).await;
    }

    /// Whether it is time to give this notice again.
    fn is_due(&self, notice: Notice) -> bool {
        let mut said = lock(&self.said);
        let is_due = said
            .get(&notice)
            .is_none_or(|last| last.elapsed() >= SAY_EVERY);
        if is_due {
            said.insert(notice, Instant::now());
        }
        is_due
    }
}

impl Asking<'_> {
    async fn hold_through_outages(&self, keys: &Keys) -> Result<Guards, Error> {
        loop {
            match self.hold_all(keys).await {
                Err(Error::Backend(error)) if error.kind() == BackendErrorKind::Unreachable => {
                    if self.holds.is_due(Notice::Outage) {
                        note(format_args!(
                            "changes wait until their keys can be held again: {error}"
                        ));
                    }
                    (self.on_busy)();
                    sleep(RETRY_AFTER).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Never returns.
    async fn keep_user_informed<T>(&self) -> T {
        loop {
            sleep(LONG_WAIT).await;
            let obstacle = lock(&self.obstacle).clone();
            let notice = match &obstacle {
                Some(entry) => Notice::BusyKey(entry.key.to_string()),
                None => Notice::NoAnswer,
            };
            if !self.holds.is_due(notice) {
                continue;
            }
            let type_name = self.type_name;
            let Some(entry) = obstacle else {
                note(format_args!(
                    "{type_name} is waiting for the store to answer"
                ));
                continue;
            };
            let behind = match (entry.holders.first(), entry.holders.len()) {
                (None, _) => "behind earlier waiters".into(),
                (Some(holder), 1) => format!("held by {holder}"),
                (Some(holder), _) => format!("held by {holder} and others"),
            };
            let key = entry.key;
            note(format_args!("{type_name} is waiting for {key:?}, {behind}"));
        }
    }

    /// Holds all the keys, each at its own limit.
    ///
    /// A request has one limit, so keys with different limits need several. To wait for one while
    /// holding another could deadlock. So it waits for one group, only tries the others, and lets go
    /// of all if one of those is busy. It then waits for that one.
    async fn hold_all(&self, keys: &Keys) -> Result<Guards, Error> {
        let mut groups = groups_of(keys);
        for _ in 0..MOST_ROUNDS {
            let mut guards = vec![self.wait_for(&groups[0]).await?];
            while let Some(group) = groups.get(guards.len()) {
                let Some(guard) = self.try_for(group).await? else {
                    break;
                };
                guards.push(guard);
            }
            if guards.len() == groups.len() {
                return Ok(guards);
            }
            groups.swap(0, guards.len());
        }
        let limit = keys.values().copied().min().unwrap_or(1);
        let keys = keys.keys().cloned().collect();
        let guard = self.wait_for(&Group { keys, limit }).await?;
        Ok(vec![guard])
    }

    async fn wait_for(&self, group: &Group) -> Result<Guard<'static>, Error> {
        let (obstacle, on_busy) = (&self.obstacle, self.on_busy);
        let when_busy = |_: Duration, ahead: &[KeyInfo]| {
            let held = ahead.iter().find(|entry| !entry.holders.is_empty());
            *lock(obstacle) = held.or(ahead.first()).cloned();
            on_busy();
        };
        let request = self.request(group).on_slow(Duration::ZERO, &when_busy);
        let guard = request.lock_async().await?;
        Ok(guard.into_owned())
    }

    fn request<'k>(&'k self, group: &'k Group) -> keylatch::Request<'k, 'k> {
        let request = self.locks.request(&group.keys);
        request.limit(group.limit).label(&self.label)
    }

    async fn try_for(&self, group: &Group) -> Result<Option<Guard<'static>>, Error> {
        let request = self.request(group).timeout(Duration::ZERO);
        match request.lock_async().await {
            Ok(guard) => Ok(Some(guard.into_owned())),
            Err(Error::Timeout { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        let waited = self.since.elapsed();
        if let Some(entry) = lock(&self.obstacle).take().filter(|_| waited >= LONG_WAIT) {
            let wait = LongWait {
                type_name: self.type_name.into(),
                key: entry.key.to_string(),
                seconds: waited.as_secs_f64(),
                behind: entry.holders.iter().map(ToString::to_string).collect(),
            };
            self.holds.tally.record(|report| report.waits.push(wait));
        }
    }
}

/// Groups keys by their limits. The strictest group comes first, since it is the likeliest to be busy.
fn groups_of(keys: &Keys) -> Vec<Group> {
    let mut by_limit = BTreeMap::<usize, Vec<String>>::new();
    for (key, limit) in keys {
        by_limit.entry(*limit).or_default().push(key.clone());
    }
    by_limit
        .into_iter()
        .map(|(limit, keys)| Group { keys, limit })
        .collect()
}
