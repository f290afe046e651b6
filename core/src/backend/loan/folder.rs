//! The files in a loan's folder.

use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::backend::clock::lease_clock;
use crate::backend::directory::record;
use crate::backend::interface::ClaimRecord;
use crate::key::Key;
use crate::scratch::{Scratch, is_private};
use crate::state::ClaimInfo;

/// The folders of the loans in force, one on each line, the innermost first.
pub(in crate::backend) const VARIABLE: &str = "KEYLATCH_LOAN";

/// How the name of each such folder starts.
pub(super) const PREFIX: &str = "keylatch-loan-";

/// The loan is open for as long as this file is there.
const TERMS_FILE: &str = "terms";

/// The folders of the loans that the lender's own hold rests on, one on each line.
const SOURCES_FILE: &str = "sources";

/// When the lender's lease runs out, in milliseconds on the lease clock. A lock directory has no lease.
const DEADLINE_FILE: &str = "deadline";

/// This file is there once the lender has lost its hold, and says why.
const LOST_FILE: &str = "lost";

const ENDED: &str = "the keylatch run that lent it no longer holds it";
const OVERDUE: &str = "its lender's lease was not renewed in time";

/// The name by which a loan knows a lock directory, given its one true path.
pub fn directory_name(path: &Path) -> String {
    format!("directory {path:?}")
}

/// Where a hold's keys came from.
#[derive(Clone, Default)]
pub(super) struct Sources {
    /// The fence of each key that has one.
    pub fences: HashMap<Key, u64>,
    /// The fences of the keys that were lent to it.
    pub lent_fences: Vec<u64>,
    /// The hold is lost with any of these loans.
    pub loans: Vec<Folder>,
}

/// A hold that is lent, as its folder describes it.
pub(super) struct Lent {
    pub place: String,
    pub hold: ClaimRecord,
    pub sources: Sources,
}

/// A lender's process. It is in the folder's name, so that it is known to those who cannot look inside.
#[derive(Clone, Copy)]
pub(super) struct Lender {
    pid: u32,
    host_digest: u64,
}

impl Lender {
    pub fn new(pid: u32, host: &str) -> Self {
        let host_digest = record::digest(host.as_bytes());
        Self { pid, host_digest }
    }

    /// How the name of its folder starts.
    pub fn prefix(&self) -> String {
        format!("{PREFIX}{}-{:016x}-", self.pid, self.host_digest)
    }

    pub fn has_made(&self, claim: &ClaimInfo) -> bool {
        claim.pid == Some(self.pid) && self.shares_machine_with(claim)
    }

    /// A claim in a lock directory names no host, since there is only one.
    pub fn shares_machine_with(&self, claim: &ClaimInfo) -> bool {
        let is_own = |host: &str| record::digest(host.as_bytes()) == self.host_digest;
        claim.host().is_none_or(is_own)
    }
}

/// One loan's folder.
#[derive(Clone, PartialEq)]
pub(in crate::backend) struct Folder(pub PathBuf);

impl Folder {
    /// The folders of the loans that this process was given.
    pub(super) fn all_given() -> Vec<Self> {
        Self::list(
            &std::env::var_os(VARIABLE)
                .unwrap_or_default()
                .to_string_lossy(),
        )
    }

    fn list(lines: &str) -> Vec<Self> {
        lines.lines().map(|path| Self(path.into())).collect()
    }

    pub(super) fn lender(&self) -> Option<Lender> {
        let name = self.0.file_name()?.to_str()?.strip_prefix(PREFIX)?;
        let mut parts = name.split('-');
        Some(Lender {
            pid: parts.next()?.parse().ok()?,
            host_digest: u64::from_str_radix(parts.next()?, 16).ok()?,
        })
    }

    /// Whether it is another user's, or not in this process's file system.
    pub(super) fn is_out_of_reach(&self) -> bool {
        let found = self.0.symlink_metadata();
        !found.is_ok_and(|found| is_private(&found))
    }

    /// Opens the loan.
    pub(super) fn write(&self, lent: &Lent) -> io::Result<()> {
        let mut loans = String::new();
        for loan in &lent.sources.loans {
            loans += &format!("{}\n", loan.0.display());
        }
        if !loans.is_empty() {
            fs::write(self.0.join(SOURCES_FILE), loans)?;
        }
        let fence_of = |key| lent.sources.fences.get(key).map(u64::to_string);
        let fences = lent.hold.keys.iter().map(fence_of);
        let fences = Vec::from_iter(fences.map(Option::unwrap_or_default)).join(" ");
        let (hold, _) = record::encode(&lent.hold);
        let place = hex::encode(&lent.place);
        fs::write(
            self.0.join(TERMS_FILE),
            format!("{place}\n{fences}\n{hold}"),
        )
    }

    /// `None` if the loan is closed, or out of reach.
    pub(super) fn read(&self) -> Option<Lent> {
        if self.is_out_of_reach() {
            return None;
        }
        let path = self.0.join(TERMS_FILE);
        let text = fs::read_to_string(&path).ok()?;
        let (place, rest) = text.split_once('\n')?;
        let (fences, hold) = rest.split_once('\n')?;
        let place = String::from_utf8(hex::decode(place).ok()?).ok()?;
        let mut hold = record::decode(hold)?;
        hold.since = path.metadata().ok()?.modified().ok()?;

        let mut sources = Sources::default();
        for (key, fence) in hold.keys.iter().zip(fences.split(' ')) {
            if let Ok(fence) = fence.parse() {
                sources.fences.insert(key.clone(), fence);
            }
        }
        sources.loans = Self::list(&self.text_of(SOURCES_FILE).ok()?.unwrap_or_default());
        Some(Lent {
            place,
            hold,
            sources,
        })
    }

    pub(super) fn is_closed(&self) -> bool {
        !self.0.join(TERMS_FILE).exists()
    }

    pub(super) fn close(&self) {
        let _ = fs::remove_file(self.0.join(TERMS_FILE));
    }

    /// Why the lender's own claim is lost by now, if it is. What cannot be read counts as a loss.
    pub(super) fn loss(&self) -> Option<String> {
        let read = || -> io::Result<Option<String>> {
            if let Some(why) = self.text_of(LOST_FILE)? {
                return Ok(Some(if why.is_empty() { ENDED.into() } else { why }));
            }
            if !Scratch::is_alive(&self.0) {
                return Ok(Some(ENDED.into()));
            }
            let Some(deadline) = self.text_of(DEADLINE_FILE)? else {
                return Ok(None);
            };
            let deadline = Duration::from_millis(deadline.parse().map_err(io::Error::other)?);
            Ok((deadline <= lease_clock()).then(|| OVERDUE.into()))
        };
        read().unwrap_or_else(|error| Some(format!("its loan cannot be read: {error}")))
    }

    pub fn mark_lost(&self, why: &str) {
        let _ = fs::write(self.0.join(LOST_FILE), why);
    }

    /// A reader finds the old deadline or the new one, and never a part.
    #[cfg(feature = "helper")]
    pub fn set_deadline(&self, deadline: Duration) -> io::Result<()> {
        let draft = self.0.join("next-deadline");
        fs::write(&draft, deadline.as_millis().to_string())?;
        fs::rename(draft, self.0.join(DEADLINE_FILE))
    }

    /// `None` if there is no such file.
    fn text_of(&self, name: &str) -> io::Result<Option<String>> {
        match fs::read_to_string(self.0.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => text.map(Some),
        }
    }
}
