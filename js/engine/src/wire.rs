//! Reads what `js/wire.ts` writes.

use std::time::Duration;

use keylatch::raw::{CENTURY, Limit};
use smallvec::SmallVec;

/// The numbers that come with a request. A limit or a span that it does not have is infinite.
#[derive(Clone, Copy)]
pub struct Options {
    pub limit: f64,
    pub flags: u32,
    pub lease_ms: f64,
    pub timeout_ms: f64,
}

/// A try that only wants to know whether it holds.
pub const QUIET: u32 = 1;
/// It has a signal, which can end its wait.
pub const ABORTABLE: u32 = 2;
pub const BLOCKS: u32 = 4;
pub const REENTRANT: u32 = 8;
pub const STEAL: u32 = 16;
const LABELLED: u32 = 32;

impl Options {
    pub(crate) fn has(self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    pub(crate) fn timeout(self) -> Option<Duration> {
        match span(self.timeout_ms) {
            // A wait that a signal can end is no deadlock, just as one with a timeout is none.
            None if self.has(ABORTABLE) => Some(CENTURY),
            timeout => timeout,
        }
    }
}

pub fn limit(holders: f64) -> Limit {
    Limit::new(holders as u64).unwrap_or(Limit::EXCLUSIVE)
}

pub fn span(ms: f64) -> Option<Duration> {
    ms.is_finite()
        .then(|| Duration::from_nanos((ms * 1e6) as u64))
}

pub fn millis(span: Option<Duration>) -> f64 {
    span.map_or(f64::INFINITY, |span| span.as_secs_f64() * 1e3)
}

/// Splits a buffer into fields, each of them a little-endian `u32` length and that many bytes.
pub fn fields(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = bytes.split_first_chunk()?;
        let (field, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        bytes = rest;
        Some(field)
    })
}

/// The rest of a request: the ids of the holds that it is within, its label, its call site, and its keys.
pub struct Request<'a> {
    pub within: Vec<u64>,
    pub label: Option<&'a [u8]>,
    pub call_site: Option<&'a [u8]>,
    pub keys: SmallVec<[&'a [u8]; 4]>,
}

impl<'a> Request<'a> {
    pub fn read(bytes: &'a [u8], options: Options) -> Self {
        let mut fields = fields(bytes);
        let (ids, _) = fields.next().unwrap_or_default().as_chunks();
        let within = ids
            .iter()
            .map(|id| f64::from_le_bytes(*id) as u64)
            .collect();
        let label = fields.next().filter(|_| options.has(LABELLED));
        let call_site = fields.next().filter(|site| !site.is_empty());
        Self {
            within,
            label,
            call_site,
            keys: fields.collect(),
        }
    }
}
