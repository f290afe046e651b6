//! What passes between the wrapper and the sidecar: one line of JSON each way, and an exit code.

use std::path::PathBuf;

use keylatch_config::{Place, Rules, Signs};
use serde::{Deserialize, Serialize};

use crate::decide::Settings;
use crate::package::Provider;
use crate::reattach::Entries;
use crate::report::Report;

/// The exit code of a command whose keys were lost while it worked.
pub const LOST: i32 = 76;

/// What the wrapper has worked out. It goes through a socket, because a URL may hold a password.
#[derive(Serialize, Deserialize)]
pub(crate) struct Setup {
    pub directory: PathBuf,
    pub rules: Rules,
    pub providers: Vec<Provider>,
    /// `None` for a command that changes nothing, such as `plan`.
    pub place: Option<Place>,
    /// Whether the user has a file, rules in the stack or a URL. Then nothing may be left out.
    pub is_asked_for: bool,
    pub settings: Settings,
    pub signs: Signs,
    /// The local state, which the changes must not outrun.
    pub state_file: Option<PathBuf>,
    pub record_file: Option<PathBuf>,
    /// The report so far. The sidecar completes it.
    pub report: Report,
}

/// The sidecar's one line.
#[derive(Serialize, Deserialize)]
pub(crate) enum Greeting {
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
