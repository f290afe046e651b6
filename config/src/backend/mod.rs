//! `"url": "backend"`: the store in which a stack has its state.
//!
//! Terraform records the backend, with any partial configuration filled in, at `init` and in a saved
//! plan. That record becomes an ordinary URL, whose parameters are the backend's own settings. Like any
//! store's URL it may hold secrets, so it travels only through pipes and is never shown whole.

// Each group imports only from the groups above it.
mod record;

mod locate;
mod url;

pub use locate::{BackendError, Stack};

/// What stands in place of a URL to mean the stack's backend.
pub(crate) const WORD: &str = "backend";

/// Where a stack has its state.
#[derive(Debug, Clone, PartialEq)]
pub enum State {
    /// On the local disk, or not known.
    Local,
    /// In a backend of this type, in which `"url": "backend"` can lock.
    Lockable(String),
    /// In a backend of this type, such as `http`, in which keylatch cannot lock.
    Remote(String),
}

impl Stack {
    pub fn state(&self) -> State {
        let record = self.records().ok().and_then(|all| all.into_iter().next());
        match record {
            None => State::Local,
            Some(record) if record.kind == "local" => State::Local,
            Some(record) if url::of(&record).is_some() => State::Lockable(record.kind),
            Some(record) => State::Remote(record.kind),
        }
    }

    /// `url` itself, or the URL of the backend if that is what it asks for.
    pub fn resolve(&self, url: &str) -> Result<String, BackendError> {
        if url.trim() != WORD {
            return Ok(url.into());
        }
        let records = self.records()?;
        let Some((first, others)) = records.split_first() else {
            return Err(BackendError::Missing(self.folder.clone()));
        };
        if let Some(other) = others.iter().find(|other| !url::same_place(first, other)) {
            let folders = [first.folder.clone(), other.folder.clone()];
            return Err(BackendError::Several(folders));
        }
        url::of(first).ok_or_else(|| BackendError::Unsuited {
            folder: first.folder.clone(),
            kind: first.kind.clone(),
        })
    }
}
