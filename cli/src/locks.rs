//! Where the commands lock, and waiting there with a word to the user.

use std::path::PathBuf;
use std::time::Duration;

use keylatch::{Error, Guard, KeyInfo, Request};

use crate::args::Place;
use crate::output::note;

pub enum Location {
    /// `None` is the default one.
    Directory(Option<PathBuf>),
    Store(String),
}

impl Place {
    pub fn location(&self) -> Location {
        let from_env = || {
            std::env::var("KEYLATCH_URL").ok().filter(|url| !url.is_empty() && self.dir.is_none())
        };
        self.url
            .clone()
            .or_else(from_env)
            .map_or_else(|| Location::Directory(self.dir.clone()), Location::Store)
    }
}

/// Takes the keys, and says on stderr for whom it waits.
pub fn acquire<'a>(request: Request<'a, '_>) -> Result<Guard<'a>, Error> {
    fn say(_: Duration, ahead: &[KeyInfo]) {
        ahead.iter().for_each(|key| note(format_args!("waiting for {key}")));
    }
    request.on_slow(Duration::ZERO, &say).lock()
}
