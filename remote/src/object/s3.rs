//! A client for Amazon S3, from the `AWS_*` variables and the profile that they name.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential, Checksum};
use object_store::{Certificate, ClientOptions, StaticCredentialProvider};
use serde::Deserialize;

use super::credentials::{self, FetchError, Fetched, from_json};
use super::http::Recorder;
use super::settings::{Client, Settings, SettingsError, no_retries, read_file};

/// The parameters of an `s3://` URL. Their names and meanings are those of Terraform's backend.
const PARAMETERS: &[&str] = &["region", "encrypt", "kms_key_id", "skip_s3_checksum"];

/// A profile with one of these gets its credentials in a way that only the AWS CLI knows in full.
const INDIRECT: [&str; 5] = [
    "role_arn",
    "credential_process",
    "sso_session",
    "sso_start_url",
    "login_session",
];

/// The settings of one profile, from both of its files.
type Profile = HashMap<String, String>;

/// Where the credentials come from.
#[derive(Debug, PartialEq)]
enum Source {
    Keys {
        id: String,
        secret: String,
        token: Option<String>,
    },
    /// The AWS CLI, for the profile of this name.
    Cli(String),
    /// The container's agent, at this URL.
    Container(String),
    /// The client library reads the variables for these three itself.
    WebIdentity,
    EcsTask,
    InstanceMetadata,
}

/// `region` is where S3 has said that the bucket is.
pub fn client(
    settings: &Settings,
    http: &Recorder,
    region: Option<&str>,
) -> Result<Client, SettingsError> {
    settings.allow_parameters(PARAMETERS)?;
    let profile = read_profile(settings)?;
    let from_profile = |name: &str| profile.get(name).map(String::as_str);

    let mut options = ClientOptions::new();
    if let Some(path) = settings.get("AWS_CA_BUNDLE").or(from_profile("ca_bundle")) {
        for certificate in Certificate::from_pem_bundle(read_file(path)?.as_bytes())? {
            options = options.with_root_certificate(certificate);
        }
    }
    let mut builder = AmazonS3Builder::new().with_client_options(options);
    for (key, value) in settings.for_library("AWS_") {
        builder = builder.with_config(key, value);
    }
    let named_region = settings
        .first(&["AWS_REGION", "AWS_DEFAULT_REGION"])
        .or(from_profile("region"));
    if let Some(region) = region.or(settings.parameter("region")).or(named_region) {
        builder = builder.with_region(region);
    }
    let names = [
        "AWS_ENDPOINT_URL_S3",
        "AWS_S3_ENDPOINT",
        "AWS_ENDPOINT_URL",
        "AWS_ENDPOINT",
    ];
    let endpoint = settings.first(&names).or(from_profile("endpoint_url"));
    if let Some(endpoint) = endpoint {
        check_endpoint(settings, endpoint)?;
        builder = builder.with_endpoint(endpoint);
    }
    // A bucket with Object Lock demands a checksum. Not every other service can take one.
    let sends_checksum = match settings.parameter("skip_s3_checksum") {
        Some(skip) => skip == "false",
        None => endpoint.is_none(),
    };
    if sends_checksum {
        builder = builder.with_checksum_algorithm(Checksum::SHA256);
    }
    builder = with_encryption(builder, settings)?;
    builder = with_source(builder, choose_source(settings, &profile)?, settings, http);
    builder = builder
        .with_bucket_name(&settings.bucket)
        .with_retry(no_retries());
    let store = Arc::new(builder.with_http_connector(http.clone()).build()?);
    Ok(Client {
        store,
        service: endpoint.unwrap_or_default().into(),
    })
}

fn check_endpoint(settings: &Settings, endpoint: &str) -> Result<(), SettingsError> {
    match url::Url::parse(endpoint).as_ref().map(url::Url::scheme) {
        Ok("http") if settings.get("AWS_ALLOW_HTTP").is_none() => Err(SettingsError::PlainHttp),
        Ok("http" | "https") => Ok(()),
        _ => Err(SettingsError::BadValue {
            name: "its endpoint",
            allowed: "a URL that starts with https://",
        }),
    }
}

fn with_encryption(
    builder: AmazonS3Builder,
    settings: &Settings,
) -> Result<AmazonS3Builder, SettingsError> {
    if let Some(key) = settings.parameter("kms_key_id") {
        return Ok(builder.with_sse_kms_encryption(key));
    }
    if let Some(key) = settings.get("AWS_SSE_CUSTOMER_KEY") {
        return Ok(builder.with_ssec_encryption(key));
    }
    if settings.parameter("encrypt") == Some("true") {
        return Ok(builder.with_config("server_side_encryption".parse()?, "AES256"));
    }
    Ok(builder)
}

/// Chooses where the credentials come from, in the order of the AWS SDKs. It makes no request.
fn choose_source(settings: &Settings, profile: &Profile) -> Result<Source, SettingsError> {
    let needs = |set, missing| {
        settings
            .get(missing)
            .ok_or(SettingsError::Incomplete { set, missing })
    };
    if let Some(id) = settings.get("AWS_ACCESS_KEY_ID") {
        let secret = needs("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")?.into();
        let token = settings.get("AWS_SESSION_TOKEN").map(String::from);
        return Ok(Source::Keys {
            id: id.into(),
            secret,
            token,
        });
    }
    if settings.get("AWS_SECRET_ACCESS_KEY").is_some() {
        needs("AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID")?;
    }
    let named = profile_name(settings);
    let has_web_identity = settings.get("AWS_WEB_IDENTITY_TOKEN_FILE").is_some();
    let profile_counts = named.is_some() || !has_web_identity;
    if profile_counts && let Some(source) = source_in_profile(named.unwrap_or("default"), profile) {
        return Ok(source);
    }
    if profile.is_empty()
        && let Some(name) = named
    {
        return Err(SettingsError::NoProfile(name.into()));
    }
    if has_web_identity {
        needs("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN")?;
        return Ok(Source::WebIdentity);
    }
    if settings
        .get("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
        .is_some()
    {
        return Ok(Source::EcsTask);
    }
    if let Some(url) = settings.get("AWS_CONTAINER_CREDENTIALS_FULL_URI") {
        return Ok(Source::Container(url.into()));
    }
    if settings.is_true("AWS_EC2_METADATA_DISABLED") {
        return Err(SettingsError::NoAwsCredentials);
    }
    Ok(Source::InstanceMetadata)
}

fn source_in_profile(name: &str, profile: &Profile) -> Option<Source> {
    let has = |setting: &str| profile.contains_key(setting);
    if INDIRECT.into_iter().any(has) {
        return Some(Source::Cli(name.into()));
    }
    Some(Source::Keys {
        id: profile.get("aws_access_key_id")?.clone(),
        secret: profile.get("aws_secret_access_key")?.clone(),
        token: profile.get("aws_session_token").cloned(),
    })
}

fn with_source(
    builder: AmazonS3Builder,
    source: Source,
    settings: &Settings,
    http: &Recorder,
) -> AmazonS3Builder {
    match source {
        Source::Keys { id, secret, token } => {
            let credential = AwsCredential {
                key_id: id,
                secret_key: secret,
                token,
            };
            builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)))
        }
        Source::Cli(profile) => {
            builder.with_credentials(Fetched::new(move || from_cli(profile.clone())))
        }
        Source::Container(url) => {
            let agent = Agent {
                url,
                token: settings
                    .get("AWS_CONTAINER_AUTHORIZATION_TOKEN")
                    .map(String::from),
                token_file: settings
                    .get("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")
                    .map(PathBuf::from),
                http: http.clone(),
            };
            builder.with_credentials(Fetched::new(move || agent.clone().ask()))
        }
        Source::InstanceMetadata => match settings.get("AWS_EC2_METADATA_SERVICE_ENDPOINT") {
            Some(url) => builder.with_config(Key::MetadataEndpoint, url.trim_end_matches('/')),
            None => builder,
        },
        Source::WebIdentity | Source::EcsTask => builder,
    }
}

fn profile_name(settings: &Settings) -> Option<&str> {
    settings.first(&["AWS_PROFILE", "AWS_DEFAULT_PROFILE"])
}

fn read_profile(settings: &Settings) -> Result<Profile, SettingsError> {
    let name = profile_name(settings).unwrap_or("default");
    let mut config_sections = vec![format!("profile {name}")];
    if name == "default" {
        config_sections.push(name.into());
    }
    let files = [
        ("AWS_CONFIG_FILE", ".aws/config", config_sections),
        (
            "AWS_SHARED_CREDENTIALS_FILE",
            ".aws/credentials",
            vec![name.into()],
        ),
    ];
    let mut profile = Profile::new();
    for (variable, default, sections) in files {
        let path = settings
            .get(variable)
            .map_or(settings.home.join(default), PathBuf::from);
        if !path.is_file() {
            continue;
        }
        let file = ini::Ini::load_from_file_noescape(&path).map_err(|why| SettingsError::File {
            path,
            why: why.into(),
        })?;
        let found = sections.iter().filter_map(|name| file.section(Some(name)));
        for (name, value) in found.flatten() {
            if !value.is_empty() {
                profile.insert(name.to_lowercase(), value.to_owned());
            }
        }
    }
    Ok(profile)
}

/// Credentials as the CLI and a container's agent write them.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Exported {
    access_key_id: String,
    secret_access_key: String,
    #[serde(alias = "Token")]
    session_token: Option<String>,
}

fn read_exported(json: &[u8]) -> Result<AwsCredential, FetchError> {
    let exported: Exported = from_json(json)?;
    Ok(AwsCredential {
        key_id: exported.access_key_id,
        secret_key: exported.secret_access_key,
        token: exported.session_token,
    })
}

async fn from_cli(profile: String) -> Result<AwsCredential, FetchError> {
    let arguments = [
        "configure",
        "export-credentials",
        "--format",
        "process",
        "--profile",
        &profile,
    ];
    read_exported(&credentials::output_of("aws", &arguments).await?)
}

/// The service that gives a container its credentials.
#[derive(Clone)]
struct Agent {
    url: String,
    token: Option<String>,
    token_file: Option<PathBuf>,
    http: Recorder,
}

impl Agent {
    async fn ask(self) -> Result<AwsCredential, FetchError> {
        let token = match &self.token_file {
            Some(path) => Some(read_file(path).map_err(|_| FetchError::Unreadable)?),
            None => self.token,
        };
        read_exported(&credentials::get(&self.http, &self.url, token.as_deref()).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::super::settings::for_test;
    use super::*;

    #[test]
    fn with_the_metadata_service_off_no_mix_of_variables_leads_to_it() {
        let variables = [
            "AWS_ACCESS_KEY_ID=",
            "AWS_SECRET_ACCESS_KEY=x",
            "AWS_PROFILE=ci",
            "AWS_WEB_IDENTITY_TOKEN_FILE=/token",
            "AWS_ROLE_ARN=role",
            "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=",
            "AWS_CONTAINER_CREDENTIALS_FULL_URI=http://127.0.0.1/",
        ];
        let profiles = [
            Profile::new(),
            Profile::from([("region".into(), "here".into())]),
        ];
        for mix in 0..1 << variables.len() {
            let chosen = variables
                .iter()
                .enumerate()
                .filter(|(bit, _)| mix & 1 << bit != 0);
            let chosen = Vec::from_iter(chosen.map(|(_, variable)| *variable)).join(" ");
            let settings = for_test(
                "s3://b",
                &format!("AWS_EC2_METADATA_DISABLED=TRUE {chosen}"),
            );
            for profile in &profiles {
                match choose_source(&settings, profile) {
                    Ok(Source::WebIdentity) => assert!(chosen.contains("AWS_ROLE_ARN")),
                    Ok(Source::Container(_)) | Err(_) => {}
                    Ok(other) => panic!("{chosen} leads to {other:?}"),
                }
            }
        }
        let source = choose_source(&for_test("s3://b", ""), &Profile::new());
        assert_eq!(source.unwrap(), Source::InstanceMetadata);
    }
}
