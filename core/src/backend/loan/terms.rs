//! What is lent, and the files in a loan's folder.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::backend::directory::record;
use crate::backend::interface::ClaimRecord;
use crate::scratch::Scratch;

/// The folders of the loans in force, one on each line, the innermost first.
pub(super) const VARIABLE: &str = "KEYLATCH_LOAN";

/// The loan is open for as long as this file is there.
const TERMS_FILE: &str = "terms";

/// This file is there once the lender has lost its hold.
const LOST_FILE: &str = "lost";

/// The hold that is lent.
#[derive(Debug, Clone)]
pub struct Terms {
    /// Names the directory or the store in which the lender holds. It has no secret in it.
    pub place: String,
    pub hold: ClaimRecord,
    pub fence: Option<u64>,
}

/// The name of a lock directory in [`Terms::place`], given its one true path.
pub fn directory_name(path: &Path) -> String {
    format!("directory {path:?}")
}

/// One loan's folder.
#[derive(Clone)]
pub(super) struct Folder(pub PathBuf);

impl Folder {
    pub fn write_terms(&self, terms: &Terms) -> io::Result<()> {
        let fence = terms
            .fence
            .map(|fence| fence.to_string())
            .unwrap_or_default();
        let (hold, _) = record::encode(&terms.hold);
        let place = hex::encode(&terms.place);
        fs::write(self.0.join(TERMS_FILE), format!("{place}\n{fence}\n{hold}"))
    }

    /// `None` unless the loan is open.
    pub fn read_terms(&self) -> Option<Terms> {
        if !self.is_open() {
            return None;
        }
        let path = self.0.join(TERMS_FILE);
        let text = fs::read_to_string(&path).ok()?;
        let (place, rest) = text.split_once('\n')?;
        let (fence, hold) = rest.split_once('\n')?;
        let place = String::from_utf8(hex::decode(place).ok()?).ok()?;
        let mut hold = record::decode(hold)?;
        hold.since = path.metadata().ok()?.modified().ok()?;
        Some(Terms {
            place,
            hold,
            fence: fence.parse().ok(),
        })
    }

    pub fn is_open(&self) -> bool {
        !self.is_lost() && self.0.join(TERMS_FILE).exists()
    }

    /// Whether the lender's hold has ended, although a borrower may still be at work.
    pub fn is_lost(&self) -> bool {
        !Scratch::is_alive(&self.0) || self.0.join(LOST_FILE).exists()
    }

    pub fn close(&self) {
        let _ = fs::remove_file(self.0.join(TERMS_FILE));
    }

    pub fn mark_lost(&self) {
        let _ = fs::write(self.0.join(LOST_FILE), "");
    }
}
