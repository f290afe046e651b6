//! The AWS profile, and the settings that are in a variable or else in it.

use std::path::PathBuf;

use aws_config::profile::ProfileSet;
use aws_runtime::env_config::EnvConfigValue;
use aws_runtime::env_config::file::{EnvConfigFileKind as Kind, EnvConfigFiles};
use aws_types::os_shim_internal::{Env, Fs};
use futures_util::FutureExt;

use crate::object::settings::{Settings, SettingsError};

/// The chosen profile, which can be missing only if it is the default one.
#[derive(Clone)]
pub struct Profile {
    pub name: String,
    pub files: EnvConfigFiles,
    all: ProfileSet,
    variables: Env,
}

impl Profile {
    pub fn read(settings: &Settings) -> Result<Self, SettingsError> {
        let name = settings.setting("profile", &["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]);
        let name = name.unwrap_or("default").to_owned();
        let variables = Env::from_slice(&settings.variables());
        let load = |files: &EnvConfigFiles| {
            let disk = Fs::real();
            let loading =
                aws_config::profile::load(&disk, &variables, files, Some(name.clone().into()));
            // It reads the files without ever waiting.
            let loaded = loading
                .now_or_never()
                .ok_or(SettingsError::NoProfile(name.clone()))?;
            loaded.map_err(|why| SettingsError::Profiles(crate::store::with_causes(&why)))
        };
        let mut files = files(settings, "");
        let all = load(&files)?;
        if name != "default" && all.get_profile(&name).is_none() {
            return Err(SettingsError::NoProfile(name));
        }
        if let Some(more) = login_endpoints(settings, &name) {
            files = self::files(settings, &more);
        }
        Ok(Self {
            name,
            files,
            all,
            variables,
        })
    }

    pub fn has(&self, key: &str) -> bool {
        self.all.get(key).is_some_and(|value| !value.is_empty())
    }

    /// The variable, or else the profile's key.
    pub fn setting(&self, variable: &str, key: &str) -> Option<String> {
        self.look_up(EnvConfigValue::new().env(variable).profile(key))
    }

    pub fn is_true(&self, variable: &str, key: &str) -> bool {
        let value = self.setting(variable, key);
        value.is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// The endpoint for one service, or else for all, from the variables or the profile's `services`.
    pub fn endpoint(&self, service: &str) -> Option<String> {
        let variable = "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS";
        if self.is_true(variable, "ignore_configured_endpoint_urls") {
            return None;
        }
        let for_all = EnvConfigValue::new().env("AWS_ENDPOINT_URL");
        self.look_up(for_all.profile("endpoint_url").service_id(service))
    }

    fn look_up(&self, wanted: EnvConfigValue) -> Option<String> {
        let (value, _) = wanted.load(&self.variables, Some(&self.all))?;
        Some(value.into_owned())
    }
}

/// The files that exist, and after them the text `more`.
fn files(settings: &Settings, more: &str) -> EnvConfigFiles {
    let variables = ["AWS_SHARED_CONFIG_FILE", "AWS_CONFIG_FILE"];
    let config = settings.first(&variables).unwrap_or("~/.aws/config");
    let credentials = settings.setting("shared_credentials_file", &["AWS_SHARED_CREDENTIALS_FILE"]);
    let credentials = credentials.unwrap_or("~/.aws/credentials");
    let mut files = EnvConfigFiles::builder();
    for (kind, parameter, default) in [
        (Kind::Config, "shared_config_files", config),
        (Kind::Credentials, "shared_credentials_files", credentials),
    ] {
        let mut names = settings.list(parameter);
        if names.is_empty() {
            names.push(default);
        }
        for name in names {
            let in_home = name.strip_prefix("~/").map(|rest| settings.home.join(rest));
            let path = in_home.unwrap_or(PathBuf::from(name));
            if path.is_file() {
                files = files.with_file(kind, path);
            }
        }
    }
    files.with_contents(Kind::Config, more).build()
}

/// The endpoints for logging in that the URL names, as a profile has them. That is the only way to give
/// them to a profile's own role or SSO session.
fn login_endpoints(settings: &Settings, profile: &str) -> Option<String> {
    let mut services = String::new();
    for (service, url) in [
        ("sts", sts_endpoint(settings)),
        ("sso", settings.parameter("endpoints.sso")),
    ] {
        if let Some(url) = url {
            services.push_str(&format!("{service} =\n  endpoint_url = {url}\n"));
        }
    }
    let head = format!("[profile {profile}]\nservices = keylatch\n[services keylatch]\n");
    (!services.is_empty()).then(|| head + &services)
}

/// The endpoint of STS that only Terraform's names give.
pub fn sts_endpoint(settings: &Settings) -> Option<&str> {
    let variables = ["AWS_ENDPOINT_URL_STS", "AWS_STS_ENDPOINT"];
    let named = settings.parameter("endpoints.sts");
    named.or(settings.setting("sts_endpoint", &variables))
}
