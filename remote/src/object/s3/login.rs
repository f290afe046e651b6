//! Who logs in to AWS. `aws-config` gets the credentials from each source. The order of the sources is
//! here, because Terraform's is not that of `aws-config`, where any profile beats a web identity.

use std::time::{Duration, SystemTime};

use aws_config::credential_process::CredentialProcessProvider;
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::imds::{self, credentials::ImdsCredentialsProvider};
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_runtime_api::box_error::BoxError;
use object_store::ClientOptions;
use object_store::aws::AwsCredential;

use super::endpoint::Variant;
use super::profile::Profile;
use super::sts::{Sts, TOKEN_FILE, WEB_IDENTITY, web_identity_setting};
use super::transport::Transport;
use crate::object::credentials::FetchError;
use crate::object::http::note_outage;
use crate::object::settings::{Settings, SettingsError};

/// Credentials are fetched again this long before they expire, or halfway if that is later.
const MARGIN: Duration = Duration::from_secs(300);

/// A profile with one of these has credentials.
const SOURCES_IN_PROFILE: [&str; 5] = [
    "aws_access_key_id",
    "role_arn",
    "credential_process",
    "sso_session",
    "sso_start_url",
];

/// Where the first credentials come from. With those, the URL's role is assumed.
#[derive(Debug, Clone, PartialEq)]
enum Source {
    Keys(Credentials),
    WebIdentity,
    Profile,
    /// The session of a profile that a person has logged in to, which only the AWS CLI can read.
    Cli,
    Container,
    Instance,
}

/// All that it takes to get credentials.
#[derive(Clone)]
pub struct Login {
    source: Source,
    settings: Settings,
    profile: Profile,
    variant: Variant,
    options: ClientOptions,
}

impl Login {
    /// It makes no request.
    pub fn new(
        settings: &Settings,
        profile: &Profile,
        variant: &Variant,
        options: &ClientOptions,
    ) -> Result<Self, SettingsError> {
        let mut variant = variant.clone();
        if let Some(region) = settings.parameter("sts_region") {
            variant.region = region.into();
        }
        Ok(Self {
            source: choose_source(settings, profile)?,
            settings: settings.clone(),
            profile: profile.clone(),
            variant,
            options: options.clone(),
        })
    }

    /// The credentials, and how long to use them.
    pub async fn fetch(self) -> Result<(AwsCredential, Duration), FetchError> {
        let transport = Transport::new(self.options.clone());
        let fetched = self.credentials(&transport).await.map_err(|why| {
            if transport.had_outage() {
                note_outage();
            }
            match why.downcast_ref() {
                Some(CredentialsError::CredentialsNotLoaded(_))
                    if self.source == Source::Instance =>
                {
                    FetchError::Aws(SettingsError::NoAwsCredentials.into())
                }
                _ => FetchError::Aws(why),
            }
        })?;
        let credential = AwsCredential {
            key_id: fetched.access_key_id().into(),
            secret_key: fetched.secret_access_key().into(),
            token: fetched.session_token().map(String::from),
        };
        // They go into headers, and the library panics on a value that cannot.
        let has_control = |text: &str| text.contains(char::is_control);
        if has_control(&credential.key_id) || credential.token.as_deref().is_some_and(has_control) {
            return Err(FetchError::LineBreak);
        }
        let Some(expiry) = fetched.expiry() else {
            return Ok((credential, Duration::MAX));
        };
        let left = expiry.duration_since(SystemTime::now()).unwrap_or_default();
        Ok((credential, left.saturating_sub(MARGIN).max(left / 2)))
    }

    async fn credentials(&self, transport: &Transport) -> Result<Credentials, BoxError> {
        let first = self.first_credentials(transport).await?;
        self.sts(transport).assume_any_role(first).await
    }

    fn sts<'a>(&'a self, transport: &'a Transport) -> Sts<'a> {
        Sts {
            settings: &self.settings,
            profile: &self.profile,
            variant: &self.variant,
            transport,
        }
    }

    async fn first_credentials(&self, transport: &Transport) -> Result<Credentials, BoxError> {
        let config = ProviderConfig::without_region()
            .with_behavior_version(Some(BehaviorVersion::latest()))
            .with_region(Some(Region::new(self.variant.region.clone())))
            .with_use_fips(Some(self.variant.is_fips))
            .with_use_dual_stack(Some(self.variant.is_dual_stack))
            .with_retry_config(RetryConfig::disabled())
            .with_http_client(transport.client());
        let fetched = match &self.source {
            Source::Keys(keys) => Ok(keys.clone()),
            Source::WebIdentity => return self.sts(transport).with_web_identity().await,
            Source::Profile => {
                let builder = ProfileFileCredentialsProvider::builder().configure(&config);
                let builder = builder.profile_files(self.profile.files.clone());
                let provider = builder.profile_name(&self.profile.name).build();
                provider.provide_credentials().await
            }
            Source::Cli => {
                let name = shell_words::quote(&self.profile.name);
                let command = format!("aws configure export-credentials --profile {name}");
                let provider = CredentialProcessProvider::new(command);
                provider.provide_credentials().await
            }
            Source::Container => {
                let provider = EcsCredentialsProvider::builder().configure(&config).build();
                provider.provide_credentials().await
            }
            Source::Instance => {
                let builder = ImdsCredentialsProvider::builder().configure(&config);
                let provider = builder.imds_client(self.metadata_client(&config)?).build();
                provider.provide_credentials().await
            }
        };
        Ok(fetched?)
    }

    fn metadata_client(&self, config: &ProviderConfig) -> Result<imds::Client, BoxError> {
        let mut builder = imds::Client::builder().configure(config);
        let variables = ["AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_METADATA_URL"];
        let setting = "ec2_metadata_service_endpoint";
        let in_profile = self.profile.setting(variables[0], setting);
        if let Some(url) = self
            .settings
            .setting(setting, &variables)
            .or(in_profile.as_deref())
        {
            builder = builder.endpoint(url)?;
        }
        if let Some(mode) = self
            .settings
            .parameter("ec2_metadata_service_endpoint_mode")
        {
            builder = builder.endpoint_mode(mode.parse()?);
        }
        Ok(builder.build())
    }
}

/// What the URL names comes first, then the variables, the profile, and last the machine.
fn choose_source(settings: &Settings, profile: &Profile) -> Result<Source, SettingsError> {
    let in_url = ["access_key", "secret_key", "token"];
    if let Some(keys) = keys(in_url, |name| settings.parameter(name))? {
        return Ok(keys);
    }
    let names_profile = settings.parameter("profile").is_some();
    let names_web_identity = !settings.entries(WEB_IDENTITY).is_empty();
    if !names_profile && !names_web_identity {
        let variables = [
            "AWS_ACCESS_KEY_ID",
            "AWS_SECRET_ACCESS_KEY",
            "AWS_SESSION_TOKEN",
        ];
        if let Some(keys) = keys(variables, |name| settings.get(name))? {
            return Ok(keys);
        }
    }
    if names_web_identity || !names_profile && settings.get(TOKEN_FILE).is_some() {
        let role = web_identity_setting(settings, "role_arn", &["AWS_ROLE_ARN"]);
        return role
            .map(|_| Source::WebIdentity)
            .ok_or(SettingsError::Incomplete {
                set: TOKEN_FILE,
                missing: "AWS_ROLE_ARN",
            });
    }
    if profile.has("login_session") || profile.has("mfa_serial") && profile.has("role_arn") {
        return Ok(Source::Cli);
    }
    if SOURCES_IN_PROFILE.iter().any(|key| profile.has(key)) {
        return Ok(Source::Profile);
    }
    let of_container = [
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    ];
    if settings.first(&of_container).is_some() {
        return Ok(Source::Container);
    }
    let skips_metadata = settings.flag("skip_metadata_api_check", &[]) == Some(true);
    if skips_metadata || settings.is_true("AWS_EC2_METADATA_DISABLED") {
        return Err(SettingsError::NoAwsCredentials);
    }
    Ok(Source::Instance)
}

/// The keys that have these names, if there are any.
fn keys<'a>(
    [id, secret, token]: [&'static str; 3],
    get: impl Fn(&str) -> Option<&'a str>,
) -> Result<Option<Source>, SettingsError> {
    let lacks = |set, missing| Err(SettingsError::Incomplete { set, missing });
    match (get(id), get(secret)) {
        (None, None) => Ok(None),
        (Some(_), None) => lacks(id, secret),
        (None, Some(_)) => lacks(secret, id),
        (Some(id), Some(secret)) => {
            let token = get(token).map(String::from);
            let keys = Credentials::new(id, secret, token, None, "the settings");
            Ok(Some(Source::Keys(keys)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::settings::for_test;

    fn source(query: &str, variables: &str) -> Result<Source, SettingsError> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config");
        let text = "[profile keys]\naws_access_key_id = a\n[profile bare]\nregion = here\n\
            [profile person]\nlogin_session = me\n";
        std::fs::write(&path, text).unwrap();
        let variables = format!("AWS_CONFIG_FILE={} {variables}", path.display());
        let settings = for_test(&format!("s3://b?{query}"), &variables);
        choose_source(&settings, &Profile::read(&settings)?)
    }

    #[test]
    fn the_order_is_terraforms() {
        let keys = "AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b AWS_PROFILE=keys";
        let web = "AWS_WEB_IDENTITY_TOKEN_FILE=/token AWS_ROLE_ARN=role AWS_PROFILE=keys";
        assert!(matches!(
            source("", &format!("{keys} {web}")),
            Ok(Source::Keys(_))
        ));
        let own_keys = source("profile=keys&access_key=c&secret_key=d", keys);
        assert!(matches!(own_keys, Ok(Source::Keys(keys)) if keys.access_key_id() == "c"));
        for (query, variables, expected) in [
            ("profile=keys", keys, Source::Profile),
            ("profile=keys", web, Source::Profile),
            (
                "assume_role_with_web_identity.role_arn=a",
                keys,
                Source::WebIdentity,
            ),
            ("", web, Source::WebIdentity),
            ("", "AWS_PROFILE=keys", Source::Profile),
            ("", "AWS_PROFILE=person", Source::Cli),
            ("", "AWS_PROFILE=bare", Source::Instance),
        ] {
            assert_eq!(
                source(query, variables).unwrap(),
                expected,
                "{query} {variables}"
            );
        }
    }

    #[test]
    fn with_the_metadata_service_off_no_mix_of_variables_leads_to_it() {
        let variables = [
            "AWS_ACCESS_KEY_ID=",
            "AWS_SECRET_ACCESS_KEY=x",
            "AWS_PROFILE=bare",
            "AWS_WEB_IDENTITY_TOKEN_FILE=/token",
            "AWS_ROLE_ARN=role",
            "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=",
            "AWS_CONTAINER_CREDENTIALS_FULL_URI=http://127.0.0.1/",
        ];
        for mix in 0..1 << variables.len() {
            let chosen = variables
                .iter()
                .enumerate()
                .filter(|(bit, _)| mix & 1 << bit != 0);
            let chosen = Vec::from_iter(chosen.map(|(_, variable)| *variable)).join(" ");
            match source("", &format!("AWS_EC2_METADATA_DISABLED=TRUE {chosen}")) {
                Ok(Source::WebIdentity) => assert!(chosen.contains("AWS_ROLE_ARN")),
                Ok(Source::Container) | Err(_) => {}
                Ok(other) => panic!("{chosen} leads to {other:?}"),
            }
        }
        assert!(source("skip_metadata_api_check=true", "").is_err());
    }
}
