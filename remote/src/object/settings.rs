//! What the three services' settings have in common.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_store::{ObjectStore, RetryConfig};
use url::Url;

/// Why the settings for a bucket cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("its URL must have no user or password; credentials come from the environment")]
    LoginInUrl,
    #[error("its URL names no bucket, as in s3://team-state/keylatch")]
    NoBucket,
    #[error("its URL may have only these parameters: {}", .0.join(", "))]
    UnknownParameter(&'static [&'static str]),
    #[error("{0} is set, and keylatch does not support it")]
    Unsupported(&'static str),
    #[error("{set} is set, but {missing} is not")]
    Incomplete {
        set: &'static str,
        missing: &'static str,
    },
    #[error("{name} must be {allowed}")]
    BadValue {
        name: &'static str,
        allowed: &'static str,
    },
    #[error("its endpoint has no TLS; set AWS_ALLOW_HTTP=true if that is meant")]
    PlainHttp,
    #[error("there is no AWS profile named {0:?}")]
    NoProfile(String),
    #[error("there are no AWS credentials; set AWS_ACCESS_KEY_ID or AWS_PROFILE")]
    NoAwsCredentials,
    #[error("it has no account; add ?storage_account_name=NAME, or set AZURE_STORAGE_ACCOUNT")]
    NoAzureAccount,
    #[error("cannot read {path:?}: {why}")]
    File {
        path: PathBuf,
        why: Box<dyn std::error::Error + Send + Sync>,
    },
    #[error(transparent)]
    Path(#[from] object_store::path::Error),
    #[error(transparent)]
    Client(#[from] object_store::Error),
}

/// A bucket's URL, and the variables around it.
pub struct Settings {
    pub bucket: String,
    parameters: BTreeMap<String, String>,
    /// The variables that are not empty. CI leaves a missing secret set and empty.
    variables: BTreeMap<String, String>,
    pub home: PathBuf,
}

/// A client, and what tells its service from another that has a bucket of the same name.
pub struct Client {
    pub store: Arc<dyn ObjectStore>,
    pub service: String,
}

impl Settings {
    pub fn from_environment(url: &Url) -> Result<Self, SettingsError> {
        let as_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let variables = std::env::vars_os().filter_map(as_text);
        Self::new(url, variables, std::env::home_dir().unwrap_or_default())
    }

    pub fn new(
        url: &Url,
        variables: impl Iterator<Item = (String, String)>,
        home: PathBuf,
    ) -> Result<Self, SettingsError> {
        if !url.username().is_empty() || url.password().is_some() {
            return Err(SettingsError::LoginInUrl);
        }
        Ok(Self {
            bucket: url.host_str().ok_or(SettingsError::NoBucket)?.into(),
            parameters: url.query_pairs().into_owned().collect(),
            variables: variables.filter(|(_, value)| !value.is_empty()).collect(),
            home,
        })
    }

    pub fn allow_parameters(&self, known: &'static [&'static str]) -> Result<(), SettingsError> {
        for name in self.parameters.keys() {
            if !known.contains(&name.as_str()) {
                return Err(SettingsError::UnknownParameter(known));
            }
        }
        Ok(())
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// The first of these variables that is set.
    pub fn first(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.get(name))
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.get(name)
            .is_some_and(|value| value == "1" || value.eq_ignore_ascii_case("true"))
    }

    pub fn refuse_any_of(&self, names: &[&'static str]) -> Result<(), SettingsError> {
        match names.iter().find(|name| self.get(name).is_some()) {
            Some(name) => Err(SettingsError::Unsupported(name)),
            None => Ok(()),
        }
    }

    /// The variables that start with `prefix` and that the client library knows, as its own keys.
    pub fn for_library<Key: std::str::FromStr>(&self, prefix: &str) -> Vec<(Key, &str)> {
        let mut known = Vec::new();
        for (name, value) in &self.variables {
            if name.starts_with(prefix)
                && let Ok(key) = name.to_ascii_lowercase().parse()
            {
                known.push((key, value.as_str()));
            }
        }
        known
    }
}

pub fn read_file(path: impl AsRef<Path>) -> Result<String, SettingsError> {
    let path = path.as_ref();
    std::fs::read_to_string(path).map_err(|why| SettingsError::File {
        path: path.into(),
        why: why.into(),
    })
}

/// Switches the library's retries off. A call is repeated by reading again, never by sending the same
/// write twice.
pub fn no_retries() -> RetryConfig {
    RetryConfig {
        max_retries: 0,
        ..RetryConfig::default()
    }
}

/// Settings with these variables alone, each written as `NAME=value`.
#[cfg(test)]
pub fn for_test(url: &str, variables: &str) -> Settings {
    let pairs = variables
        .split_whitespace()
        .filter_map(|pair| pair.split_once('='));
    let pairs = pairs.map(|(name, value)| (name.to_owned(), value.to_owned()));
    Settings::new(&url.parse().unwrap(), pairs, "/no/home".into()).unwrap()
}
