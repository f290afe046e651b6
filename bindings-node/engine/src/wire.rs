//! Reads what `../js/wire.ts` writes.

use keylatch::raw::{Actor, Few, Limit, Nanos};

/// The numbers that come with a request.
#[derive(Clone, Copy)]
pub struct Options {
    /// Infinite if it is shared.
    pub limit: f64,
    pub flags: u32,
    /// Infinite if there is none.
    pub lease_ms: f64,
}

pub const TRY: u32 = 1;
pub const EXPLAIN: u32 = 2;
pub const TIMED: u32 = 4;
pub const BLOCKS: u32 = 8;
pub const REENTRANT: u32 = 16;
pub const STEAL: u32 = 32;
const LABELLED: u32 = 64;

impl Options {
    /// For [`Client::take`](crate::Client::take). A negative `limit` stands for a timed wait.
    #[inline]
    pub fn from_limit(limit: f64) -> Self {
        let flags = if limit < 0.0 { TIMED } else { 0 };
        Self { limit: limit.abs(), flags, lease_ms: f64::INFINITY }
    }

    #[inline]
    pub(crate) fn has(self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    #[inline]
    pub(crate) fn limit(self) -> Limit {
        Limit::new(self.limit as u64).unwrap_or(Limit::EXCLUSIVE)
    }

    pub(crate) fn lease(self) -> Option<Nanos> {
        Some((self.lease_ms * 1e6) as Nanos).filter(|lease| *lease < Nanos::MAX)
    }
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

/// The rest of a request: the ids of the holds that it is within, its label, and its keys.
pub struct Request<'a> {
    pub within: Few<Actor, 2>,
    pub label: Option<&'a [u8]>,
    pub keys: Few<&'a [u8], 4>,
}

impl<'a> Request<'a> {
    pub fn read(bytes: &'a [u8], options: Options) -> Self {
        let mut fields = fields(bytes);
        let mut request = Self { within: Few::new(), label: None, keys: Few::new() };
        for id in fields.next().unwrap_or_default().as_chunks().0 {
            if let Some(actor) = Actor::new(f64::from_le_bytes(*id) as u64) {
                request.within.push(actor);
            }
        }
        request.label = fields.next().filter(|_| options.has(LABELLED));
        fields.for_each(|key| request.keys.push(key));
        request
    }
}
