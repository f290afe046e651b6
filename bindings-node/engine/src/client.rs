//! Everything that one copy of the JavaScript package, on one thread, has open.
//!
//! The WASM build is made as small as it can be, except what is inlined into its exports. So
//! only `take` and `release` may be inlined.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use keylatch::Owner;
use keylatch::raw::{
    Actor, Ask, Callback, Entry, Map, Patience, Refusal, Revoked, Table, Ticket, Wakeups,
};

use crate::handles::Handles;
use crate::inbox::{self, Doorbell, Inbox, Notice};
use crate::json::Json;
use crate::wire::{BLOCKS, EXPLAIN, Options, REENTRANT, Request, STEAL, TIMED, TRY};

/// Sets threads apart from requests, which are the other actors.
pub const THREAD_BIT: u64 = 1 << 62;

pub struct Client {
    thread: Actor,
    tables: Handles<Open>,
    /// Request ids are never used twice in a process, so late news cannot reach the wrong request.
    ids: Range<u64>,
    notices: VecDeque<Notice>,
    inbox: Arc<Inbox>,
    /// Leads to the inbox. Each request sets its own token.
    callback: Callback,
    refusal: Json,
}

struct Open {
    table: Arc<Table>,
    tickets: Map<Ticket>,
}

impl Open {
    fn ticket(&self, id: f64) -> Option<&Ticket> {
        self.tickets.get(id as u64)
    }

    #[inline]
    fn keep(&mut self, id: u64, ticket: Ticket) -> f64 {
        self.tickets.add(id, ticket);
        id as f64
    }

    /// Puts the table's answer as [`Client::request`] gives it.
    #[inline]
    fn answer(&mut self, id: u64, entry: Result<Entry, Refusal>, why: &mut Json) -> f64 {
        let (sign, ticket) = match entry {
            Ok(Entry::Held(ticket)) => (1.0, ticket),
            Ok(Entry::Waiting(ticket)) => (-1.0, ticket),
            Err(refusal) => {
                why.refusal(Err(&refusal));
                return 0.0;
            }
        };
        sign * self.keep(id, ticket)
    }
}

impl Client {
    #[inline(never)]
    pub fn new(thread_id: u32, doorbell: Option<Doorbell>) -> Self {
        let inbox = Inbox::new(doorbell);
        Self {
            thread: Actor::new(THREAD_BIT | u64::from(thread_id)).unwrap_or(Actor::MAX),
            tables: Handles::default(),
            ids: 0..0,
            notices: VecDeque::new(),
            callback: Callback::to(inbox.clone()),
            inbox,
            refusal: Json::default(),
        }
    }

    #[inline(never)]
    pub fn open(&mut self, table: Arc<Table>) -> u32 {
        self.tables.open(Open { table, tickets: Map::default() })
    }

    /// A table that is never closed gets one handle, however often it is opened.
    pub fn open_shared(&mut self, table: Arc<Table>) -> u32 {
        self.tables
            .find(|open| Arc::ptr_eq(&open.table, &table))
            .unwrap_or_else(|| self.open(table))
    }

    /// Forgets a private table that JavaScript can no longer reach.
    #[inline(never)]
    pub fn close(&mut self, table: u32) {
        self.tables.close(table);
    }

    /// Gives up every hold and wait, because the thread is ending.
    pub fn shut_down(&mut self) {
        self.inbox.close();
        for Open { table, tickets } in self.tables.iter() {
            let mut tickets: Vec<_> = std::mem::take(tickets).into_entries().collect();
            // Newest first, so that it does not grant its own waits on the way out.
            tickets.sort_unstable_by_key(|(id, _)| std::cmp::Reverse(*id));
            tickets.into_iter().for_each(|(_, ticket)| table.leave(ticket));
        }
    }

    /// [`Client::request`] for one key, with no options but a limit and the flag `TIMED`.
    #[inline]
    pub fn take(&mut self, table: u32, key: &[u8], options: Options) -> f64 {
        let (id, owner) = self.next_request();
        let Some(open) = self.tables.get(table) else { return 0.0 };
        self.callback.token = id;
        let ask = Ask { owner, limit: options.limit(), ..Ask::PLAIN };
        let (timed, callback) = (options.has(TIMED), &self.callback);
        let entry = open.table.request(&[key], &ask, &Patience { suspends: &[], timed, callback });
        open.answer(id, entry, &mut self.refusal)
    }

    /// The request's id if it holds, minus that if it waits, and zero if it was refused.
    /// A try that finds its keys busy gives NaN, unless it asked for an explanation.
    #[inline(never)]
    pub fn request(&mut self, table: u32, bytes: &[u8], options: Options) -> f64 {
        let Request { within, label, keys } = Request::read(bytes, options);
        let (id, owner) = self.next_request();
        let Some(open) = self.tables.get(table) else { return 0.0 };
        let reenters = if options.has(REENTRANT) { &within[..] } else { &[] };
        let ask = Ask { limit: options.limit(), owner, label, lease: options.lease(), reenters };

        if let (true, [key]) = (options.has(STEAL), &keys[..]) {
            let ((ticket, revoked), wakeups) = open.table.steal(key, &ask);
            open.keep(id, ticket);
            self.spread_news(table, revoked, wakeups);
            return id as f64;
        }
        if options.has(TRY) {
            let here = open.table.try_hold(&keys, &ask);
            match here.map_or_else(|| open.table.try_outside(&keys, &ask), |held| Ok(Some(held))) {
                Ok(Some(ticket)) => return open.keep(id, ticket),
                Ok(None) if !options.has(EXPLAIN) => return f64::NAN,
                Ok(None) => self.refusal.refusal(Ok(&open.table.claims_on(&keys))),
                Err(refusal) => self.refusal.refusal(Err(&refusal)),
            }
            return 0.0;
        }
        let thread = [self.thread];
        let suspends = if options.has(BLOCKS) { &thread[..] } else { &within };
        self.callback.token = id;
        let patience = Patience { suspends, timed: options.has(TIMED), callback: &self.callback };
        let entry = open.table.request_any(&keys, &ask, &patience);
        open.answer(id, entry, &mut self.refusal)
    }

    /// Releases or withdraws. Returns the first notice, or -1 if the hold had been taken away.
    #[inline]
    pub fn release(&mut self, table: u32, id: f64) -> f64 {
        let Some(Open { table: core, tickets }) = self.tables.get(table) else { return 0.0 };
        let Some(ticket) = tickets.remove(id as u64) else { return 0.0 };
        let whole = core.leave_and(ticket, |wakeups| wake(wakeups, &self.inbox, &mut self.notices));
        if whole { self.pop_notice() } else { -1.0 }
    }

    /// The next notice, plus one if there are more; zero if there is none.
    #[inline(never)]
    pub fn next_notice(&mut self) -> f64 {
        self.inbox.take().into_iter().for_each(|notice| self.notices.push_back(notice));
        self.pop_notice()
    }

    /// With `take`, takes away the expired holds in a waiter's way. Returns the milliseconds until
    /// it should ask again.
    #[inline(never)]
    pub fn expire(&mut self, table: u32, id: f64, take: bool) -> f64 {
        let Some(open) = self.tables.get(table) else { return f64::INFINITY };
        let Some(ticket) = open.ticket(id) else { return f64::INFINITY };
        let news = take.then(|| open.table.expire(ticket));
        let next = open.table.next_expiry(ticket);
        if let Some((revoked, wakeups)) = news {
            self.spread_news(table, revoked, wakeups);
        }
        next.map_or(f64::INFINITY, |nanos| nanos as f64 / 1e6)
    }

    #[inline(never)]
    pub fn is_held(&mut self, table: u32, id: f64) -> bool {
        let open = self.tables.get(table);
        open.is_some_and(|open| open.ticket(id).is_some_and(|ticket| open.table.is_held(ticket)))
    }

    /// Whether a wait in a lock directory ended in a grant, and not in a refusal.
    pub fn confirm(&mut self, table: u32, id: f64) -> bool {
        let failure =
            self.tables.get(table).and_then(|open| open.table.confirm(open.ticket(id)?).err());
        failure.inspect(|refusal| self.refusal.refusal(Err(refusal))).is_none()
    }

    #[inline(never)]
    pub fn is_locked(&mut self, table: u32, key: &[u8]) -> bool {
        self.tables.get(table).is_some_and(|open| open.table.is_locked(key))
    }

    pub fn waits_for_others(&mut self, table: u32) -> bool {
        self.tables.get(table).is_some_and(|open| open.table.waits_for_others(self.thread))
    }

    /// Blocks until another thread has news, for `ms` at most.
    pub fn sleep(&self, ms: f64) {
        self.inbox.sleep(Duration::try_from_secs_f64(ms / 1e3).unwrap_or_default());
    }

    /// The claims ahead of a waiter or, for id zero, all of them.
    #[inline(never)]
    pub fn describe(&mut self, table: u32, id: f64) -> Vec<u8> {
        let keys = self.tables.get(table).and_then(|open| match id == 0.0 {
            true => Some(open.table.snapshot()),
            false => Some(open.table.claims_ahead(open.ticket(id)?)),
        });
        let mut json = Json::default();
        json.keys(&keys.unwrap_or_default());
        json.finish()
    }

    /// Why the last request was refused.
    #[inline(never)]
    pub fn refusal(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.refusal).finish()
    }

    /// Each request is the owner of its own hold, so that others can be made within it.
    #[inline]
    fn next_request(&mut self) -> (u64, Owner) {
        const BLOCK: u64 = 1024;
        static NEXT_BLOCK: AtomicU64 = AtomicU64::new(1);
        let id = self.ids.next().unwrap_or_else(|| {
            let first = NEXT_BLOCK.fetch_add(BLOCK, Relaxed);
            self.ids = first + 1..first + BLOCK;
            first
        });
        (id, Owner::new(Some(self.thread), Actor::new(id)))
    }

    /// Losses go first, so that a holder hears of one before the next holder starts.
    fn spread_news(&mut self, table: u32, revoked: Revoked, wakeups: Wakeups) {
        for id in revoked.iter().filter_map(|owner| owner.task).map(Actor::get) {
            match self.tables.get(table).and_then(|open| open.ticket(id as f64)) {
                Some(_) => self.notices.push_back(inbox::lost(id)),
                None => Inbox::broadcast(inbox::lost(id)),
            }
        }
        wake(&wakeups, &self.inbox, &mut self.notices);
    }

    #[inline]
    fn pop_notice(&mut self) -> f64 {
        let Some(notice) = self.notices.pop_front() else { return 0.0 };
        if self.notices.is_empty() && self.notices.capacity() > 1024 {
            self.notices = VecDeque::new();
        }
        (notice | u64::from(!self.notices.is_empty())) as f64
    }
}

/// Grants to the client of `inbox` go back with the call that caused them, as `notices`.
#[inline]
fn wake(wakeups: &Wakeups, inbox: &Arc<Inbox>, notices: &mut VecDeque<Notice>) {
    wakeups.for_each(|callback| {
        match std::ptr::addr_eq(Arc::as_ptr(&callback.target), Arc::as_ptr(inbox)) {
            true => notices.push_back(inbox::granted(callback.token)),
            false => callback.run(),
        }
    });
}
