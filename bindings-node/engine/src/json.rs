//! Writes reports as JSON arrays. A serializer would double the size of the WASM build, and would
//! not keep lone surrogates.

use keylatch::raw::Refusal;
use keylatch::{ClaimInfo, KeyInfo};

use crate::client::THREAD_BIT;

#[derive(Default)]
pub struct Json(pub Vec<u8>);

impl Json {
    /// `[[key, [holder...], [waiter...]]...]`
    pub fn keys(&mut self, keys: &[KeyInfo]) {
        self.raw("[");
        for entry in keys {
            self.raw("[");
            self.string(entry.key.as_bytes());
            for claims in [&entry.holders, &entry.waiters] {
                self.raw("[");
                claims.iter().for_each(|claim| self.claim(claim));
                self.close();
            }
            self.close();
        }
        self.close();
    }

    /// `["busy", keys]`, `["full", key]`, `["directory", why]` or `["deadlock", [[key, claim, holding]...]]`
    pub fn refusal(&mut self, refusal: Result<&[KeyInfo], &Refusal>) {
        match refusal {
            Ok(keys) => {
                self.raw("[\"busy\",");
                self.keys(keys);
            }
            Err(Refusal::Unavailable(why)) => {
                self.raw("[\"directory\",");
                self.string(why.as_bytes());
            }
            Err(Refusal::QueueFull(key)) => {
                self.raw("[\"full\",");
                self.string(key.as_bytes());
            }
            Err(Refusal::Deadlock(cycle)) => {
                self.raw("[\"deadlock\",[");
                for step in cycle {
                    self.raw("[");
                    self.string(step.key.as_bytes());
                    self.claim(&step.claim);
                    self.number(step.holding.into());
                    self.close();
                }
                self.close();
            }
        }
        self.close();
    }

    /// UTF-8.
    pub fn finish(mut self) -> Vec<u8> {
        self.0.pop();
        self.0
    }

    /// `[label, limit or 0, thread, age in microseconds, process or 0]`
    fn claim(&mut self, claim: &ClaimInfo) {
        self.raw("[");
        match claim.label_bytes() {
            Some(label) => self.string(label),
            None => self.raw("null,"),
        }
        self.number(claim.limit.unwrap_or(0).into());
        self.number(claim.owner.thread.map_or(0, |thread| thread.get() & !THREAD_BIT));
        self.number(claim.age.as_secs() * 1_000_000 + u64::from(claim.age.subsec_micros()));
        self.number(claim.pid.unwrap_or(0).into());
        self.close();
    }

    /// Every value is written with a comma after it; the last in a list loses it here.
    fn close(&mut self) {
        self.0.pop_if(|last| *last == b',');
        self.raw("],");
    }

    fn number(&mut self, number: u64) {
        let digits = (0..=number.checked_ilog10().unwrap_or(0)).rev();
        digits.for_each(|place| self.0.push(b'0' + (number / 10u64.pow(place) % 10) as u8));
        self.raw(",");
    }

    fn string(&mut self, mut text: &[u8]) {
        self.raw("\"");
        loop {
            text = match text {
                [] => return self.raw("\","),
                [0xed, high @ 0xa0..=0xbf, low, rest @ ..] => {
                    self.escape(0xd000 | u16::from(high & 0x3f) << 6 | u16::from(low & 0x3f));
                    rest
                }
                [byte @ (..0x20 | b'"' | b'\\'), rest @ ..] => {
                    self.escape(u16::from(*byte));
                    rest
                }
                [byte, rest @ ..] => {
                    self.0.push(*byte);
                    rest
                }
            }
        }
    }

    fn escape(&mut self, unit: u16) {
        self.raw("\\u");
        for shift in [12, 8, 4, 0] {
            self.0.push(b"0123456789abcdef"[usize::from(unit >> shift & 15)]);
        }
    }

    #[inline(never)]
    fn raw(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
    }
}
