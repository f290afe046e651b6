//! What the three services' settings have in common.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_store::{ObjectStore, RetryConfig};
use url::Url;

/// The parameter that `keylatch_config` gives to the URL of a backend.
const AS_BACKEND: &str = "as_backend";

/// Why the settings for a bucket cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("its URL must have no user or password; credentials come from the environment")]
    LoginInUrl,
    #[error("its URL names no bucket, as in s3://team-state/keylatch")]
    NoBucket,
    #[error("{0} is set, and keylatch does not support it")]
    Unsupported(String),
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
    #[error("the AWS profiles cannot be read: {0}")]
    Profiles(String),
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

/// A bucket's URL, and the variables around it. The URL's parameters have the names and meanings of the
/// settings of Terraform's backend.
#[derive(Clone)]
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
        let parameters = url.query_pairs().into_owned();
        Ok(Self {
            bucket: url.host_str().ok_or(SettingsError::NoBucket)?.into(),
            parameters: parameters.filter(|(_, value)| !value.is_empty()).collect(),
            variables: variables.filter(|(_, value)| !value.is_empty()).collect(),
            home,
        })
    }

    /// Fails on a parameter that is not among the names in `known`. A name also stands for the
    /// parameters that are nested in it, as `tags` does for `tags.team`.
    pub fn allow_parameters(&self, known: &str) -> Result<(), SettingsError> {
        let known = Vec::from_iter(known.split_whitespace().chain([AS_BACKEND]));
        for name in self.parameters.keys() {
            let covers = |known: &&str| name == known || name.starts_with(&format!("{known}."));
            if known.iter().any(covers) {
                continue;
            }
            // Anything else may be the rest of a secret that had a `&` in it.
            let is_plain = |letter: char| letter.is_ascii_lowercase() || "_.0123".contains(letter);
            let shown = if name.chars().all(is_plain) {
                name
            } else {
                "a parameter with an unknown name"
            };
            return Err(SettingsError::Unsupported(shown.into()));
        }
        Ok(())
    }

    /// Whether the URL was made from a Terraform backend, whose ways it must then follow.
    pub fn is_backend(&self) -> bool {
        self.parameter(AS_BACKEND).is_some()
    }

    /// A parameter, or else the first of the variables that stand in for it.
    pub fn setting(&self, parameter: &str, variables: &[&str]) -> Option<&str> {
        self.parameter(parameter).or(self.first(variables))
    }

    /// The same, for one that is true or false.
    pub fn flag(&self, parameter: &str, variables: &[&str]) -> Option<bool> {
        self.setting(parameter, variables).map(is_true)
    }

    /// The entries of a map or a list: the parameters `name.KEY`, with their keys.
    pub fn entries(&self, name: &str) -> Vec<(&str, &str)> {
        let prefix = format!("{name}.");
        let mut entries = Vec::new();
        for (name, value) in &self.parameters {
            if let Some(key) = name.strip_prefix(&prefix) {
                entries.push((key, value.as_str()));
            }
        }
        entries
    }

    pub fn list(&self, name: &str) -> Vec<&str> {
        Vec::from_iter(self.entries(name).into_iter().map(|(_, value)| value))
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    pub fn variables(&self) -> Vec<(&str, &str)> {
        let pairs = self.variables.iter();
        Vec::from_iter(pairs.map(|(name, value)| (name.as_str(), value.as_str())))
    }

    /// The first of these variables that is set.
    pub fn first(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.get(name))
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.get(name).is_some_and(is_true)
    }

    /// The same settings, without the variables whose names start with `prefix`.
    pub fn without(&self, prefix: &str) -> Self {
        let mut rest = self.clone();
        rest.variables.retain(|name, _| !name.starts_with(prefix));
        rest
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

fn is_true(value: &str) -> bool {
    value == "1" || value.eq_ignore_ascii_case("true")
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
