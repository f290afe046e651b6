//! Writes reports as JSON arrays, in ASCII. A serializer would not keep lone surrogates.

use keylatch::backend::BackendErrorKind;
use keylatch::raw::{AcquireError, HoldStatus};
use keylatch::{ClaimInfo, KeyInfo};

/// Sets threads apart from requests, which are the other actors.
pub const THREAD_BIT: u64 = 1 << 62;

/// One report, as far as it has been written.
#[derive(Default)]
pub struct Json(Vec<u8>);

impl Json {
    /// `["keys", [[key, [holder...], [waiter...]]...]]`
    pub fn keys(&mut self, keys: &[KeyInfo]) {
        self.start("keys");
        self.raw("[");
        for entry in keys {
            self.raw("[");
            self.string(Some(entry.key.as_bytes()));
            for claims in [&entry.holders, &entry.waiters] {
                self.raw("[");
                for claim in claims {
                    self.claim(claim);
                }
                self.close();
            }
            self.close();
        }
        self.close();
    }

    /// The keys in the way, `["full", key]`, `["directory", "backend" or "lost", why]`, or
    /// `["deadlock", [[key, claim, holding]...]]`
    pub fn error(&mut self, error: &AcquireError) {
        match error {
            AcquireError::Busy(keys) => self.keys(keys),
            AcquireError::Backend(error) => {
                match error.kind() {
                    BackendErrorKind::Directory => self.start("directory"),
                    _ => self.start("backend"),
                }
                self.string(Some(error.message().as_bytes()));
            }
            AcquireError::Lost(why) => {
                self.start("lost");
                self.string(Some(why.as_bytes()));
            }
            AcquireError::QueueFull(key) => {
                self.start("full");
                self.string(Some(key.as_bytes()));
            }
            AcquireError::Deadlock(cycle) => {
                self.start("deadlock");
                self.raw("[");
                for step in cycle {
                    self.raw("[");
                    self.string(Some(step.key.as_bytes()));
                    self.claim(&step.claim);
                    self.number(step.holding.into());
                    self.close();
                }
                self.close();
            }
        }
    }

    /// `["status", fence or 0, why it was lost or null]`
    pub fn status(&mut self, status: &HoldStatus) {
        self.start("status");
        self.number(status.fence.unwrap_or(0));
        self.string(status.lost.as_deref().map(str::as_bytes));
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.close();
        self.0.pop();
        self.0
    }

    fn start(&mut self, kind: &str) {
        self.0.clear();
        self.raw("[");
        self.string(Some(kind.as_bytes()));
    }

    /// `[label, limit or 0, thread, age in microseconds, process or 0, host, call site, job]`
    fn claim(&mut self, claim: &ClaimInfo) {
        self.raw("[");
        self.string(claim.label_bytes());
        self.number(claim.limit.unwrap_or(0).into());
        let thread = claim.owner.thread.map_or(0, |thread| thread.get());
        self.number(thread & !THREAD_BIT);
        self.number(claim.age.as_micros() as u64);
        self.number(claim.pid.unwrap_or(0).into());
        self.string(claim.host().map(str::as_bytes));
        self.string(claim.call_site_bytes());
        self.string(claim.job().map(str::as_bytes));
        self.close();
    }

    /// Every value is written with a comma after it; the last in a list loses it here.
    fn close(&mut self) {
        self.0.pop_if(|last| *last == b',');
        self.raw("],");
    }

    fn number(&mut self, number: u64) {
        self.raw(&number.to_string());
        self.raw(",");
    }

    /// `text` is UTF-8, except that it may encode surrogates.
    fn string(&mut self, text: Option<&[u8]>) {
        let Some(mut rest) = text else {
            return self.raw("null,");
        };
        self.raw("\"");
        while !rest.is_empty() {
            let (point, length) = first_code_point(rest);
            self.code_point(point);
            rest = &rest[length..];
        }
        self.raw("\",");
    }

    fn code_point(&mut self, point: u32) {
        match char::from_u32(point) {
            Some(letter @ ' '..='~') if letter != '"' && letter != '\\' => {
                self.0.push(letter as u8)
            }
            Some(letter) => {
                for unit in letter.encode_utf16(&mut [0; 2]) {
                    self.escape(*unit);
                }
            }
            // A lone surrogate.
            None => self.escape(point as u16),
        }
    }

    fn escape(&mut self, unit: u16) {
        // `format!` would add 3 KB to the browser bundle.
        const DIGITS: &[u8; 16] = b"0123456789abcdef";
        self.raw("\\u");
        for shift in [12, 8, 4, 0] {
            self.0.push(DIGITS[usize::from((unit >> shift) & 15)]);
        }
    }

    fn raw(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
    }
}

/// The first code point of some text that is not empty, and its length in bytes.
fn first_code_point(text: &[u8]) -> (u32, usize) {
    let length = (text[0].leading_ones() as usize)
        .clamp(1, 4)
        .min(text.len());
    if length == 1 {
        return (text[0].into(), 1);
    }
    let mut point = u32::from(text[0] & (0x7f >> length));
    for byte in &text[1..length] {
        point = (point << 6) | u32::from(byte & 0x3f);
    }
    (point, length)
}
