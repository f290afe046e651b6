//! keylatch across machines, on a database or a bucket that they already reach.
//!
//! ```no_run
//! let locks = keylatch_remote::connect("s3://team-state/keylatch", keylatch_remote::DEFAULT_TTL)?;
//! let guard = locks.lock("sg-1")?;
//! println!("fence {:?}", guard.fence());
//! guard.check()?;
//! # Ok::<(), keylatch::Error>(())
//! ```
//!
//! Dropping the last clone of the table waits a moment for its releases to reach the store. A process
//! that exits without that leaves them to the lease.

#![forbid(unsafe_code)]

// Each group imports only from the groups above it.
mod crypto;
mod engine;
mod lease;
mod retry;

mod store;

mod object;
mod origin;
mod postgres;
mod session;

mod driver;

mod backend;

mod admin;
#[cfg(test)]
mod simulation;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

#[doc(hidden)]
pub use admin::Contents;
use keylatch::backend::{Backend, BackendError};
use keylatch::raw::{Directory, check_ttl, directory_name, prepare_directory, with_loans};
use keylatch::{Error, Locks};
use store::refused;
use url::Url;

/// The keys of a machine that dies come free within this time.
pub const DEFAULT_TTL: Duration = Duration::from_secs(60);

/// The same table for every machine that gives this URL: `postgres://`, `s3://`, `az://`, `gs://` or
/// `file://`. `backend` is the store of the working folder's Terraform backend. It connects on first use.
pub fn connect(url: &str, ttl: Duration) -> Result<Locks, Error> {
    Ok(Locks::with_backend(backend(url, ttl)?))
}

/// The URL without its user, password and parameters, for a message.
pub fn describe(url: &str) -> String {
    let url = &keylatch_config::resolve_url(url).unwrap_or_default();
    if postgres::is_url(url) {
        return postgres::describe(url).unwrap_or_else(|| "the store".into());
    }
    let Ok(url) = Url::parse(url.trim()) else {
        return "the store".into();
    };
    let host_and_path = &url[url::Position::BeforeHost..url::Position::AfterPath];
    format!("{}://{host_and_path}", url.scheme())
}

/// The backend behind [`connect`].
pub fn backend(url: &str, ttl: Duration) -> Result<Arc<dyn Backend>, BackendError> {
    let ttl = check_ttl(ttl).map_err(|error| refused(error.to_string()))?;
    let destination = Destination::for_url(url)?;
    let place = destination.place_name();
    let backend = match destination {
        Destination::Postgres(postgres) => backend::start(*postgres, ttl)?,
        Destination::Object(object) => backend::start(*object, ttl)?,
        Destination::Directory(path) => Arc::new(Directory::new(&path)),
    };
    Ok(with_loans(backend, &place))
}

/// The name by which a loan knows the place that `url` leads to, however the URL is spelled.
#[doc(hidden)]
pub fn place_name(url: &str) -> Result<String, BackendError> {
    Ok(Destination::for_url(url)?.place_name())
}

/// What `keylatch status` shows.
#[doc(hidden)]
pub fn inspect(url: &str) -> Result<Contents, Error> {
    match Destination::for_url(url)? {
        Destination::Postgres(postgres) => Ok(admin::inspect(*postgres)?),
        Destination::Object(object) => Ok(admin::inspect(*object)?),
        Destination::Directory(path) => {
            let keys = Locks::in_directory(path)?.try_snapshot()?;
            Ok(Contents::of_directory(keys))
        }
    }
}

/// Ends the holds that have these fences. Their holders hear of it as a loss.
#[doc(hidden)]
pub fn end_holds(url: &str, fences: &[u64]) -> Result<(), BackendError> {
    match Destination::for_url(url)? {
        Destination::Postgres(postgres) => admin::end_holds(*postgres, fences),
        Destination::Object(object) => admin::end_holds(*object, fences),
        Destination::Directory(_) => Err(refused(
            "a hold in a lock directory ends with its process; stop that process",
        )),
    }
}

/// What a URL leads to. Nothing is connected yet.
enum Destination {
    Postgres(Box<postgres::Postgres>),
    Object(Box<object::Object>),
    Directory(PathBuf),
}

impl Destination {
    fn for_url(url: &str) -> Result<Self, BackendError> {
        const SCHEMES: &str = "use backend, postgres://, s3://, az://, gs:// or file://";
        // It fails only if the program has chosen a provider already.
        let _ = crypto::provider().install_default();
        let url = &keylatch_config::resolve_url(url).map_err(|why| refused(why.to_string()))?;
        if postgres::is_url(url) {
            return Ok(Self::Postgres(postgres::Postgres::new(url)?.into()));
        }
        // No message repeats the URL, which may hold a password.
        let url = Url::parse(url.trim()).map_err(|error| {
            refused(format!(
                "the store's URL cannot be read: {error}; {SCHEMES}"
            ))
        })?;
        match url.scheme() {
            "s3" | "az" | "gs" => Ok(Self::Object(object::Object::new(&url)?.into())),
            "file" => {
                let path = url.to_file_path().map_err(|()| {
                    refused("a file URL needs an absolute path, as in file:///var/locks")
                })?;
                Ok(Self::Directory(prepare_directory(Some(&path))?))
            }
            other => Err(refused(format!(
                "keylatch cannot lock in {other}://; {SCHEMES}"
            ))),
        }
    }

    fn place_name(&self) -> String {
        match self {
            Self::Postgres(postgres) => postgres.place_name(),
            Self::Object(object) => object.place_name(),
            Self::Directory(path) => directory_name(path),
        }
    }
}
