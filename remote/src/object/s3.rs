//! A client for Amazon S3, from the `AWS_*` variables and the profile that they name.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::{CredentialProvider, ObjectStore, RetryConfig};
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::store::variable;

/// A profile with one of these gets its credentials in a way that only the AWS CLI knows in full.
const INDIRECT: [&str; 5] =
    ["role_arn", "credential_process", "sso_session", "sso_start_url", "login_session"];

/// The CLI renews credentials when they have ten minutes left.
const ASK_CLI_EVERY: Duration = Duration::from_secs(300);

/// The client, and its endpoint.
pub fn client(bucket: &str, retry: RetryConfig) -> Result<(Arc<dyn ObjectStore>, String), String> {
    let named = variable("AWS_PROFILE");
    let name = named.as_deref().unwrap_or("default");
    let profile = read_profile(name)?;
    let setting = |name: &str| profile.get(name).cloned();

    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
    if let Some(region) =
        variable("AWS_REGION").or(variable("AWS_DEFAULT_REGION")).or(setting("region"))
    {
        builder = builder.with_region(region);
    }
    if let Some(endpoint) =
        variable("AWS_ENDPOINT_URL_S3").or(variable("AWS_ENDPOINT_URL")).or(setting("endpoint_url"))
    {
        if endpoint.starts_with("http://") && variable("AWS_ALLOW_HTTP").is_none() {
            return Err("its endpoint has no TLS; set AWS_ALLOW_HTTP=true if that is meant".into());
        }
        builder = builder.with_endpoint(endpoint);
    }

    let from_runner = [
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    ];
    let has_runner_identity = from_runner.iter().any(|name| variable(name).is_some());
    if variable("AWS_ACCESS_KEY_ID").is_some() || (has_runner_identity && named.is_none()) {
        // The client has read these itself.
    } else if INDIRECT.iter().any(|setting| profile.contains_key(*setting)) {
        builder = builder
            .with_credentials(Arc::new(FromCli { profile: name.into(), last: Mutex::default() }));
    } else if profile.contains_key("aws_access_key_id") {
        let keys = [
            AmazonS3ConfigKey::AccessKeyId,
            AmazonS3ConfigKey::SecretAccessKey,
            AmazonS3ConfigKey::Token,
        ];
        for (key, value) in keys.into_iter().filter_map(|key| Some((key, setting(key.as_ref())?))) {
            builder = builder.with_config(key, value);
        }
    } else if named.is_some() && profile.is_empty() {
        return Err(format!("there is no AWS profile named {name:?}"));
    } else if !has_runner_identity
        && variable("AWS_EC2_METADATA_DISABLED").is_some_and(|off| off.eq_ignore_ascii_case("true"))
    {
        return Err("there are no AWS credentials; set AWS_ACCESS_KEY_ID or AWS_PROFILE".into());
    }
    let endpoint = builder.get_config_value(&AmazonS3ConfigKey::Endpoint).unwrap_or_default();
    Ok((Arc::new(builder.build().map_err(|error| error.to_string())?), endpoint))
}

fn read_profile(name: &str) -> Result<HashMap<String, String>, String> {
    let mut settings = HashMap::new();
    let config_sections =
        [format!("profile {name}"), if name == "default" { name.into() } else { String::new() }];
    let files = [
        ("AWS_CONFIG_FILE", "config", &config_sections[..]),
        ("AWS_SHARED_CREDENTIALS_FILE", "credentials", &[name.to_owned()][..]),
    ];
    for (override_name, file, sections) in files {
        let path = variable(override_name)
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".aws").join(file)));
        let Some(path) = path.filter(|path| path.is_file()) else { continue };
        let parsed = ini::Ini::load_from_file_noescape(&path)
            .map_err(|error| format!("cannot read {path:?}: {error}"))?;
        let entries = sections
            .iter()
            .filter_map(|section| parsed.section(Some(section)))
            .flat_map(|section| section.iter());
        settings.extend(entries.map(|(name, value)| (name.to_lowercase(), value.to_owned())));
    }
    Ok(settings)
}

/// Credentials from `aws configure export-credentials`.
#[derive(Debug)]
struct FromCli {
    profile: String,
    last: Mutex<Option<(Instant, Arc<AwsCredential>)>>,
}

impl FromCli {
    async fn ask(&self) -> Result<AwsCredential, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Exported {
            access_key_id: String,
            secret_access_key: String,
            session_token: Option<String>,
        }
        let mut command = tokio::process::Command::new("aws");
        command.args([
            "configure",
            "export-credentials",
            "--format",
            "process",
            "--profile",
            &self.profile,
        ]);
        let output = command.stdin(std::process::Stdio::null()).kill_on_drop(true).output().await;
        let output =
            output.map_err(|error| format!("it needs version 2 of the AWS CLI: {error}"))?;
        let exported: Exported = serde_json::from_slice(&output.stdout)
            .map_err(|_| String::from_utf8_lossy(&output.stderr).trim().to_owned())?;
        Ok(AwsCredential {
            key_id: exported.access_key_id,
            secret_key: exported.secret_access_key,
            token: exported.session_token,
        })
    }
}

#[async_trait::async_trait]
impl CredentialProvider for FromCli {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut last = self.last.lock().await;
        if let Some((_, credential)) =
            last.as_ref().filter(|(asked, _)| asked.elapsed() < ASK_CLI_EVERY)
        {
            return Ok(credential.clone());
        }
        let credential = self.ask().await.map_err(|why| object_store::Error::Generic {
            store: "S3",
            source: format!("the profile {:?} gave no credentials: {why}", self.profile).into(),
        })?;
        Ok(last.insert((Instant::now(), Arc::new(credential))).1.clone())
    }
}
