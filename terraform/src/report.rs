//! What happened in one command: the summary on standard error, and `$KEYLATCH_REPORT`.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use keylatch_config::variables;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::learn::WrittenRule;
#[cfg(unix)]
use crate::say::{count, note};

/// The JSON of the report. `docs/apply.md` describes its fields.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    /// Why nothing was locked, if nothing could be.
    pub not_locking: Option<String>,
    pub files: Vec<String>,
    pub place: Option<String>,
    pub changes: usize,
    pub changes_locked: usize,
    /// How long at least one change that has a key was waiting for its turn.
    pub seconds_waited: f64,
    pub lost_keys: BTreeSet<String>,
    /// The types of the user's rules that matched no resource.
    pub unmatched_rules: Vec<String>,
    pub learned: Vec<WrittenRule>,
    pub resent: Vec<Resend>,
}

/// A call that was sent more than once.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Resend {
    #[serde(rename = "type")]
    pub type_name: String,
    pub first_error: String,
}

#[cfg(unix)]
impl Resend {
    /// The start of an error, on one line and with no control characters.
    pub fn shorten(error: &str) -> String {
        const LONGEST: usize = 400;
        let words = error
            .split(|c: char| c.is_whitespace() || c.is_control())
            .filter(|word| !word.is_empty());
        let mut line = Vec::from_iter(words).join(" ");
        if line.len() > LONGEST {
            line.truncate(line.floor_char_boundary(LONGEST));
            line += "...";
        }
        line
    }
}

/// The report cannot be written.
#[derive(Debug, thiserror::Error)]
#[error("cannot write the report {0:?}: {1}; check KEYLATCH_REPORT")]
pub struct ReportError(PathBuf, io::Error);

impl Report {
    /// Writes the report, if the user has asked for one.
    pub fn save(&self) -> Result<(), ReportError> {
        let Some(path) = variables::REPORT.get().map(PathBuf::from) else {
            return Ok(());
        };
        self.write_to(&path)
            .map_err(|error| ReportError(path, error))
    }

    /// Fails if the report is asked for in a place that cannot be written.
    pub fn check_can_be_saved() -> Result<(), ReportError> {
        let Some(path) = variables::REPORT.get().map(PathBuf::from) else {
            return Ok(());
        };
        if is_special(&path) {
            return Ok(());
        }
        draft_beside(&path)
            .map(drop)
            .map_err(|error| ReportError(path, error))
    }

    fn write_to(&self, path: &Path) -> io::Result<()> {
        let text = serde_json::to_string_pretty(self)? + "\n";
        if is_special(path) {
            return std::fs::write(path, text);
        }
        let mut whole = draft_beside(path)?;
        whole.write_all(text.as_bytes())?;
        whole.persist(path)?;
        Ok(())
    }

    /// Prints the summary.
    #[cfg(unix)]
    pub fn print(&self) {
        note(format_args!(
            "locked {} of {}, and waited {:.1} s for keys",
            self.changes_locked,
            count(self.changes, "change"),
            self.seconds_waited
        ));
        self.print_resends();
        for rule in &self.learned {
            let json = serde_json::to_string(rule).unwrap_or_default();
            note(format_args!(
                "to spare the next apply its conflicts, add this rule to keylatch.json: {json}"
            ));
        }
        for type_name in &self.unmatched_rules {
            note(format_args!(
                "your rule for {type_name:?} matched no resource"
            ));
        }
        for key in &self.lost_keys {
            note(format_args!(
                "the hold on {key:?} was lost during a change, which may have overlapped with \
                someone else's; check that parent with terraform plan"
            ));
        }
    }

    #[cfg(unix)]
    fn print_resends(&self) {
        let mut alike = std::collections::BTreeMap::<&Resend, usize>::new();
        for resend in &self.resent {
            *alike.entry(resend).or_default() += 1;
        }
        for (resend, calls) in alike {
            let calls = count(calls, "call");
            let type_name = &resend.type_name;
            let error = Resend::shorten(&resend.first_error);
            note(format_args!(
                "resent {calls} for {type_name}, after: {error}"
            ));
        }
    }
}

/// Whether the path is a link, a pipe or a device, which must be written to and not replaced.
fn is_special(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// A new file that can take the place of `path` in one step.
fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    if path.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let path = std::path::absolute(path)?;
    NamedTempFile::new_in(path.parent().unwrap_or(&path))
}
