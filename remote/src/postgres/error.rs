//! What can be wrong with the settings for PostgreSQL. No message repeats a value that may be a password.

use std::path::PathBuf;

/// Why the settings cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("the PostgreSQL URL cannot be read; percent-encode any / ? # or @ in its password")]
    Unreadable,
    #[error("PG_CONN_STR cannot be read; write it as a URL, or as name=value pairs")]
    ConnectionString,
    #[error("keylatch does not support the PostgreSQL setting {0}")]
    Unsupported(String),
    #[error("the PostgreSQL setting {name} must be {allowed}")]
    BadValue {
        name: &'static str,
        allowed: &'static str,
    },
    #[error("name a PostgreSQL user, in the URL or in PGUSER")]
    NoUser,
    #[error("the PostgreSQL service {0:?} is in no service file; name the file in PGSERVICEFILE")]
    NoService(String),
    #[error("cannot read {path:?}: {why}")]
    File {
        path: PathBuf,
        why: Box<dyn std::error::Error + Send + Sync>,
    },
    #[error("cannot set up TLS for PostgreSQL: {0}")]
    Tls(#[from] rustls::Error),
}
