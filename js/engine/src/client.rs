//! Everything that one copy of the JavaScript package, on one thread, has open.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use keylatch::Owner;
use keylatch::raw::{
    AcquireError, Acquisition, Actor, Callback, ClaimId, Errand, HoldOptions, IdMap, Progress,
    Receipt, Revoked, Step, Table, Ticket, Timers, WaitOptions, Wakeups, take,
};
use slab::Slab;

use crate::inbox::{Inbox, Waker};
use crate::json::{Json, THREAD_BIT};
use crate::wire::{self, BLOCKS, Options, QUIET, REENTRANT, Request, STEAL, millis, span};

// What `step` returns in place of a time, as `Step` in `js/engine-interface.ts` has it.
const GRANTED: f64 = -1.0;
const FAILED: f64 = -2.0;
const WARN: f64 = -3.0;
const WARN_BORROWER: f64 = -4.0;

// What `release` returns, as `Released` has it.
const QUIETLY: f64 = 0.0;
const WITH_NOTICES: f64 = 1.0;
const TOO_LATE: f64 = 2.0;

/// The tables and the requests of one JavaScript thread, by their handles.
pub struct Client {
    thread: Actor,
    tables: Slab<Arc<Table>>,
    /// Each request's table and ticket.
    tickets: IdMap<u64, (u32, Ticket)>,
    /// Request ids are never used twice in a process, so late news cannot reach the wrong request.
    ids: Range<u64>,
    /// The snapshots and flushes that are under way. Their ids are from the same range.
    pub(crate) errands: IdMap<u64, Errand>,
    /// For the holds in a store whose release is under way.
    pub(crate) receipts: IdMap<u64, Receipt>,
    /// The ids of the requests that something has happened to.
    notices: VecDeque<u64>,
    inbox: Arc<Inbox>,
    pub(crate) report: Json,
}

impl Client {
    pub fn new(thread_id: u32, waker: Option<Waker>) -> Self {
        let thread = Actor::new(THREAD_BIT | u64::from(thread_id)).unwrap_or(Actor::MAX);
        Self {
            thread,
            tables: Slab::new(),
            tickets: IdMap::default(),
            ids: 0..0,
            errands: IdMap::default(),
            receipts: IdMap::default(),
            notices: VecDeque::new(),
            inbox: Inbox::new(waker),
            report: Json::default(),
        }
    }

    pub fn open(&mut self, table: Arc<Table>) -> u32 {
        self.tables.insert(table) as u32
    }

    /// A table that is never closed gets one handle, however often it is opened.
    pub fn open_shared(&mut self, table: Arc<Table>) -> u32 {
        for (handle, open) in &self.tables {
            if Arc::ptr_eq(open, &table) {
                return handle as u32;
            }
        }
        self.open(table)
    }

    /// Forgets a private table that JavaScript can no longer reach.
    pub fn close(&mut self, table: u32) {
        if let Some(closed) = self.tables.try_remove(table as usize)
            && !closed.is_idle()
        {
            self.tickets.retain(|_, (of, _)| *of != table);
        }
    }

    /// Gives up every hold and wait, because the thread is ending.
    pub fn shut_down(&mut self) {
        self.inbox.close();
        let mut tickets = Vec::from_iter(std::mem::take(&mut self.tickets));
        // Newest first, so that it does not grant its own waits on the way out.
        tickets.sort_unstable_by_key(|(id, _)| std::cmp::Reverse(*id));
        for (_, (table, ticket)) in tickets {
            let (_, wakeups) = self.tables[table as usize].leave(ticket);
            wakeups.run();
        }
    }

    /// The fast path: one key and a limit. The request's id if it holds, and otherwise zero.
    #[inline]
    pub fn take(&mut self, table: u32, key: &[u8], limit: f64) -> f64 {
        let (id, owner) = self.next_request();
        let hold = HoldOptions {
            owner,
            limit: wire::limit(limit),
            ..HoldOptions::PLAIN
        };
        let Some(core) = self.table(table) else {
            return 0.0;
        };
        match core.try_hold(&[key], &hold) {
            Some(ticket) => self.keep(id, table, ticket),
            None => 0.0,
        }
    }

    /// The request's id if it holds, and minus that if it waits. Zero if it was refused, with a report.
    #[inline(never)]
    pub fn request(&mut self, table: u32, bytes: &[u8], options: Options) -> f64 {
        let Request {
            within,
            label,
            call_site,
            keys,
        } = Request::read(bytes, options);
        let (id, owner) = self.next_request();
        let Some(core) = self.tables.get(table as usize) else {
            return 0.0;
        };
        let within = self.claims_in(core, &within);
        let lease = span(options.lease_ms).map(|lease| lease.as_nanos() as u64);
        let hold = HoldOptions {
            limit: wire::limit(options.limit),
            owner,
            label,
            call_site,
            lease,
            within: &within,
            borrows_from: options.has(REENTRANT).then_some(&[]),
        };
        if options.has(STEAL)
            && let [key] = keys[..]
        {
            let ((ticket, revoked), wakeups) = core.steal(key, &hold);
            self.announce(revoked, &wakeups);
            return self.keep(id, table, ticket);
        }
        if options.has(QUIET) && !core.has_backend() {
            self.report.keys(&[]);
            return match core.try_hold(&keys, &hold) {
                Some(ticket) => self.keep(id, table, ticket),
                None => 0.0,
            };
        }
        let thread = [self.thread];
        let callback = &self.callback(id);
        let suspends: &[Actor] = if options.has(BLOCKS) { &thread } else { &[] };
        let wait = WaitOptions {
            suspends,
            timeout: options.timeout(),
            callback,
        };
        match core.acquire(&keys, &hold, &wait) {
            Ok(Acquisition::Held(ticket)) => self.keep(id, table, ticket),
            Ok(Acquisition::Waiting(ticket)) => {
                if core.has_leases() {
                    let (revoked, wakeups) = core.revoke_ended(&ticket);
                    self.announce(revoked, &wakeups);
                }
                -self.keep(id, table, ticket)
            }
            Err(error) => {
                self.report.error(&error);
                0.0
            }
        }
    }

    /// Releases or withdraws. Returns one of `Released`.
    #[inline]
    pub fn release(&mut self, id: f64) -> f64 {
        let Some((table, ticket)) = take(&mut self.tickets, &(id as u64)) else {
            return QUIETLY;
        };
        let was_whole = self.tables[table as usize].leave_with(ticket, |wakeups| {
            wake(&wakeups, &self.inbox, &mut self.notices)
        });
        match (was_whole, self.notices.is_empty()) {
            (false, _) => TOO_LATE,
            (true, false) => WITH_NOTICES,
            (true, true) => QUIETLY,
        }
    }

    /// What a waiter does next: the milliseconds to sleep, or one of `Step`, with a report.
    #[inline(never)]
    pub fn step(&mut self, id: f64, waited_ms: f64, timeout_ms: f64, warn_after_ms: f64) -> f64 {
        let mut timers = Timers {
            timeout: span(timeout_ms),
            warn_after: span(warn_after_ms),
        };
        // Rounding must not leave it a nanosecond short of its deadline.
        let waited = span(waited_ms + 1e-3).unwrap_or_default();
        let Some((core, ticket)) = self.find(id) else {
            return GRANTED;
        };
        match timers.step(core, ticket, waited) {
            Step::Granted => GRANTED,
            Step::Failed(error) => {
                self.report.error(&error);
                FAILED
            }
            Step::Warn {
                ahead,
                is_behind_borrower,
            } => {
                self.report.keys(&ahead);
                if is_behind_borrower {
                    WARN_BORROWER
                } else {
                    WARN
                }
            }
            Step::Sleep { at_most, .. } => millis(at_most),
        }
    }

    /// The id of a request that something has happened to; zero if there is none.
    pub fn next_notice(&mut self) -> f64 {
        for id in self.inbox.take() {
            self.notices.push_back(id);
        }
        let id = self.notices.pop_front();
        if id.is_none() && self.notices.capacity() > 1024 {
            self.notices = VecDeque::new();
        }
        id.unwrap_or(0) as f64
    }

    #[inline(never)]
    pub fn end_lease(&mut self, id: f64) {
        if let Some((core, ticket)) = self.find(id) {
            let (revoked, wakeups) = core.end_lease(ticket);
            self.announce(revoked, &wakeups);
        }
    }

    /// Takes away the holds that are waited for and overdue: other threads', or everyone's. Returns the
    /// milliseconds until another could be.
    #[inline(never)]
    pub fn revoke_overdue(&mut self, table: u32, own_too: bool) -> f64 {
        let Some(core) = self.table(table).filter(|core| core.has_leases()) else {
            return f64::INFINITY;
        };
        let spared = if own_too { None } else { Some(self.thread) };
        let ((revoked, next), wakeups) = core.revoke_overdue(spared);
        self.announce(revoked, &wakeups);
        millis(next.map(Duration::from_nanos))
    }

    /// Whether it holds in this process, whatever a backend has yet to say.
    pub fn is_held(&self, id: f64) -> bool {
        self.find(id)
            .is_some_and(|(core, ticket)| core.is_held(ticket))
    }

    pub fn is_answered(&self, id: f64) -> bool {
        self.find(id)
            .is_none_or(|(core, ticket)| !matches!(core.progress(ticket), Progress::Unanswered))
    }

    /// 1 or 0; or -1, with a report.
    pub fn is_locked(&mut self, table: u32, key: &[u8]) -> i32 {
        let Some(core) = self.table(table) else {
            return 0;
        };
        match core.is_locked(key) {
            Ok(is_locked) => is_locked.into(),
            Err(error) => {
                self.report.error(&AcquireError::Backend(error));
                -1
            }
        }
    }

    pub fn waits_for_other_threads(&self, table: u32) -> bool {
        self.tables
            .get(table as usize)
            .is_some_and(|core| core.waits_for_other_threads(self.thread))
    }

    /// Blocks until another thread has news, for `ms` at most.
    pub fn sleep(&self, ms: f64) {
        self.inbox.sleep(span(ms).unwrap_or_default());
    }

    /// Reports every key, in no order. JavaScript sorts them, as its strings compare.
    #[inline(never)]
    pub fn snapshot(&mut self, table: u32) {
        let keys = match self.table(table) {
            Some(core) if core.has_backend() => core.snapshot(),
            Some(core) => Ok(core.local_keys()),
            None => Ok(Vec::new()),
        };
        match keys {
            Ok(keys) => self.report.keys(&keys),
            Err(error) => self.report.error(&AcquireError::Backend(error)),
        }
    }

    pub fn table(&self, table: u32) -> Option<&Table> {
        self.tables.get(table as usize).map(Arc::as_ref)
    }

    /// Puts news of `id` into this client's inbox.
    pub(crate) fn callback(&self, id: u64) -> Callback {
        Callback {
            target: self.inbox.clone(),
            token: id,
        }
    }

    pub fn take_report(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.report).finish()
    }

    pub(crate) fn find(&self, id: f64) -> Option<(&Table, &Ticket)> {
        let (table, ticket) = self.tickets.get(&(id as u64))?;
        Some((&self.tables[*table as usize], ticket))
    }

    /// The claims of those of these requests that are in `table`.
    fn claims_in(&self, table: &Table, ids: &[u64]) -> Vec<ClaimId> {
        let mut claims = Vec::new();
        for id in ids {
            if let Some((core, ticket)) = self.find(*id as f64)
                && std::ptr::eq(core, table)
            {
                claims.extend_from_slice(ticket.claims());
            }
        }
        claims
    }

    #[inline]
    fn keep(&mut self, id: u64, table: u32, ticket: Ticket) -> f64 {
        self.tickets.insert(id, (table, ticket));
        id as f64
    }

    /// A new id, and the owner that goes with it. Each request is the owner of its own hold, which
    /// says whom to tell if that is taken away.
    #[inline]
    pub(crate) fn next_request(&mut self) -> (u64, Owner) {
        const BLOCK: u64 = 1024;
        static NEXT_BLOCK: AtomicU64 = AtomicU64::new(1);
        if self.ids.is_empty() {
            let first = NEXT_BLOCK.fetch_add(BLOCK, Relaxed);
            self.ids = first..first + BLOCK;
        }
        let id = self.ids.start;
        self.ids.start += 1;
        (id, Owner::new(Some(self.thread), Actor::new(id)))
    }

    /// Hands out the news. Losses go first, so that a holder hears of one before the next holder starts.
    fn announce(&mut self, revoked: Revoked, wakeups: &Wakeups) {
        for request in revoked.iter().filter_map(|owner| owner.task) {
            let id = request.get();
            if self.tickets.contains_key(&id) {
                self.notices.push_back(id)
            } else {
                Inbox::broadcast(id)
            }
        }
        wake(wakeups, &self.inbox, &mut self.notices);
    }
}

/// News for the client that has `own` goes back with the call that caused it.
fn wake(wakeups: &Wakeups, own: &Arc<Inbox>, notices: &mut VecDeque<u64>) {
    for callback in wakeups.iter() {
        if std::ptr::addr_eq(Arc::as_ptr(&callback.target), Arc::as_ptr(own)) {
            notices.push_back(callback.token)
        } else {
            callback.run()
        }
    }
}
