//! The one configuration that the commands and `Locks.default()` share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::backend::{self, Stack, State};
use crate::error::Error;
use crate::file::{File, Signs};
use crate::rules::{RuleList, Rules};
use crate::search::{Skipped, search};
use crate::variables;

const DEFAULT_RESEND_FOR: Duration = Duration::from_secs(300);

/// Every file that counts in one folder. For each setting, the nearest file that has it wins.
#[derive(Debug, Clone, Default)]
pub struct Config {
    /// The nearest first.
    pub files: Vec<File>,
    /// The files that the user must be warned of.
    pub skipped: Vec<Skipped>,
    /// The stack whose backend `"url": "backend"` means.
    pub stack: Stack,
    /// The stack's CDKTF project, if that names a store. Then the local disk will not do.
    pub project_with_url: Option<PathBuf>,
}

/// Where keys are held.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Place {
    /// A lock directory. `None` is `$KEYLATCH_DIR`, or else the one in the user's home.
    Directory(Option<PathBuf>),
    /// The URL of a store, which may hold a password.
    Store(String),
}

/// `url` itself or, for `backend`, the URL of the working folder's backend.
pub fn resolve_url(url: &str) -> Result<String, Error> {
    if url.trim() != backend::WORD {
        return Ok(url.into());
    }
    resolve_url_in(url, working_folder()?)
}

/// `url` itself or, for `backend`, the URL of the backend of the stack in `folder`.
pub fn resolve_url_in(url: &str, folder: PathBuf) -> Result<String, Error> {
    let stack = Stack {
        folder,
        saved_plan: None,
    };
    Ok(stack.resolve(url)?)
}

fn working_folder() -> Result<PathBuf, Error> {
    dunce::canonicalize(".").map_err(Error::NoWorkingFolder)
}

impl Config {
    /// The configuration of the working folder.
    pub fn here() -> Result<Self, Error> {
        Self::find(&working_folder()?, None)
    }

    /// The file that `$KEYLATCH_CONFIG` names, or else the files from `folder` upwards.
    pub fn find(folder: &Path, saved_plan: Option<&Path>) -> Result<Self, Error> {
        let stack = Stack {
            folder: folder.into(),
            saved_plan: saved_plan.map(PathBuf::from),
        };
        if let Some(named) = variables::CONFIG.get() {
            let config = Self::from_file(named.as_ref())?;
            return Ok(Self { stack, ..config });
        }
        let found = search(folder, saved_plan)?;
        Ok(Self {
            files: found.files,
            skipped: found.skipped,
            stack,
            project_with_url: found.project_with_url,
        })
    }

    pub fn from_file(path: &Path) -> Result<Self, Error> {
        Ok(Self {
            files: vec![File::read(path)?],
            ..Self::default()
        })
    }

    /// The rules in force for a stack that carries `carried`.
    pub fn rules(&self, carried: RuleList) -> Result<Rules, Error> {
        let mut lists = Vec::new();
        for file in &self.files {
            let mut list = file.rules.clone();
            for rule in &mut list.rules {
                rule.file = Some(file.path.clone());
            }
            lists.push(list);
        }
        Rules::new(lists, carried)
    }

    /// Where to lock when no flag says so.
    pub fn place(&self) -> Result<Place, Error> {
        match self.url()? {
            Some(url) => Ok(Place::Store(self.stack.resolve(&url)?)),
            None => Ok(Place::Directory(None)),
        }
    }

    /// The URL as the user wrote it.
    fn url(&self) -> Result<Option<String>, Error> {
        if variables::URL.is_set() {
            let url = variables::URL.text().filter(|url| !url.is_empty());
            return url.map(Some).ok_or(Error::EmptyUrl);
        }
        let url = self.files.iter().find_map(|file| file.url.clone());
        match (url, &self.project_with_url) {
            (None, Some(project)) => Err(Error::LostUrl(project.clone())),
            (url, _) => Ok(url),
        }
    }

    /// Where the stack has its state.
    pub fn state(&self) -> State {
        self.stack.state()
    }

    /// What a library needs to lock where the commands would: the URL as the user wrote it, if there
    /// is one, and the warnings for the user.
    pub fn url_here() -> Result<(Option<String>, Vec<String>), Error> {
        let config = Self::here()?;
        let url = config.url()?;
        Ok((url, config.skipped.iter().map(Skipped::to_string).collect()))
    }

    /// `None` leaves the choice to keylatch.
    pub fn raise_parallelism(&self) -> Option<bool> {
        self.files.iter().find_map(|file| file.raise_parallelism)
    }

    pub fn learns(&self) -> bool {
        let learn = self.files.iter().find_map(|file| file.learn);
        learn.unwrap_or(true)
    }

    pub fn resend_for(&self) -> Duration {
        let resend_for = self.files.iter().find_map(|file| file.resend_for);
        resend_for.unwrap_or(DEFAULT_RESEND_FOR)
    }

    /// The signs of all the files together.
    pub fn signs(&self) -> Signs {
        let mut all = Signs::default();
        for File { signs, .. } in &self.files {
            all.conflict.extend_from_slice(&signs.conflict);
            all.throttled.extend_from_slice(&signs.throttled);
            all.refused.extend_from_slice(&signs.refused);
            all.look_alike.extend_from_slice(&signs.look_alike);
        }
        all
    }
}
