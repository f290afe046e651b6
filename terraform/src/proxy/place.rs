//! Opening the lock directory or the store, before anything is changed.

use std::time::Duration;

use keylatch::Locks;
use keylatch::raw::find_directory;
use keylatch_config::Place;

/// Taken once, shared, to see that the place can be written. Reading it would not show that.
const CHECK_KEY: &str = "keylatch checks that it can write";
const CHECK_TIME: Duration = Duration::from_secs(25);

/// Reaches a store, which this crate cannot do by itself.
pub trait OpenStore {
    fn open(&self, url: &str) -> Result<Locks, keylatch::Error>;

    /// The URL without its secrets.
    fn describe(&self, url: &str) -> String;
}

/// Where the command holds its keys against other processes.
pub struct OpenPlace {
    /// `None` if keys are held only within this command.
    pub locks: Option<Locks>,
    /// Its path, or its URL without secrets.
    pub name: Option<String>,
    /// The words that follow "locking" in the first line.
    pub description: String,
}

impl OpenPlace {
    pub fn open(place: &Place, stores: &dyn OpenStore) -> Result<Self, keylatch::Error> {
        let (locks, name, description) = match place {
            Place::Store(url) => {
                let name = stores.describe(url);
                (stores.open(url)?, name.clone(), format!("in {name}"))
            }
            Place::Directory(_) => {
                let (path, _) = find_directory(None)?;
                let name = std::path::absolute(&path).unwrap_or(path.clone());
                let description = format!("on this machine only, in {path:?}");
                let locks = Locks::in_default_directory()?;
                (locks, name.display().to_string(), description)
            }
        };
        let check = locks.request([CHECK_KEY]).shared().timeout(CHECK_TIME);
        check.lock()?.release();
        Ok(Self {
            locks: Some(locks),
            name: Some(name),
            description,
        })
    }

    pub fn within_this_command(why: &dyn std::fmt::Display) -> Self {
        Self {
            locks: None,
            name: None,
            description: format!("only within this command: {why}"),
        }
    }
}
