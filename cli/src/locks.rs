//! Where the commands lock, and waiting there with a word to the user.

use std::time::Duration;

use keylatch::{Error, Guard, KeyInfo, Request};
use keylatch_config::{Config, Place};

use crate::args::PlaceFlags;
use crate::output::note;

impl PlaceFlags {
    /// The place that a flag names, or else the one that an apply in this folder would use.
    pub fn resolve(&self) -> Result<Place, keylatch_config::Error> {
        match (&self.url, &self.dir) {
            (Some(url), _) => Ok(Place::Store(url.clone())),
            (None, Some(path)) => Ok(Place::Directory(Some(path.clone()))),
            (None, None) => config_here()?.place(),
        }
    }
}

/// The configuration of the working folder. It warns of the files that were skipped.
pub fn config_here() -> Result<Config, keylatch_config::Error> {
    let config = Config::here()?;
    for skipped in &config.skipped {
        note(format_args!("warning: {skipped}"));
    }
    Ok(config)
}

/// Takes the keys, and says on stderr for whom it waits.
pub fn acquire<'a>(request: Request<'a, '_>) -> Result<Guard<'a>, Error> {
    fn say(_: Duration, ahead: &[KeyInfo]) {
        for key in ahead {
            note(format_args!("waiting for {key}"));
        }
    }
    request.on_slow(Duration::ZERO, &say).lock()
}
