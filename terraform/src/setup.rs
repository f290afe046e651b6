//! What passes between the wrapper and the sidecar: one line of JSON each way, and an exit code.

use std::path::PathBuf;
use std::time::Duration;

use keylatch_config::{Place, Rules, Signs};
use serde::{Deserialize, Serialize};

use crate::reattach::Entries;
use crate::report::Report;

/// The exit code of a command whose keys were lost while it worked.
pub const LOST: i32 = 76;

/// What the wrapper has worked out. It goes through a pipe, because a URL may hold a password.
#[derive(Serialize, Deserialize)]
pub(crate) struct Setup {
    pub directory: PathBuf,
    pub rules: Rules,
    pub providers: Vec<Provider>,
    /// `None` for a command that changes nothing, such as `plan`.
    pub place: Option<Place>,
    /// Whether the user has a file, rules in the stack or a URL. Then nothing may be left out.
    pub is_asked_for: bool,
    /// How many calls the user allows at once, if the proxy enforces that in place of Terraform.
    pub slots: Option<usize>,
    /// The local state, which the changes must not outrun.
    pub state_file: Option<PathBuf>,
    /// `None` if the user has switched learning off.
    pub learning: Option<LearningSettings>,
    /// The report so far. The sidecar completes it.
    pub report: Report,
}

/// What the user has said about learning from conflicts.
#[derive(Serialize, Deserialize)]
pub(crate) struct LearningSettings {
    pub signs: Signs,
    pub resend_for: Duration,
}

/// A provider to stand in front of.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Provider {
    /// `HOST/NAMESPACE/TYPE`, or as the user wrote it in `dev_overrides`.
    pub source: String,
    pub program: PathBuf,
    /// `None` for one from `dev_overrides`.
    pub version: Option<String>,
}

/// The last part of a provider's source address, such as `aws`.
pub(crate) fn type_of(source: &str) -> &str {
    source.rsplit('/').next().unwrap_or(source)
}

/// The sidecar's one line.
#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    Ready {
        entries: Entries,
        /// Where it locks, in words.
        place: String,
        /// The folder of its sockets.
        folder: PathBuf,
    },
    /// Why it cannot serve, in words.
    Failed(String),
}
