//! A client for Google Cloud Storage, from the variables that Terraform's backend reads.

use std::sync::Arc;

use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::{ClientOptions, StaticCredentialProvider};
use serde::Deserialize;

use super::credentials::{self, FetchError, Fetched, is_local};
use super::http::Recorder;
use super::settings::{Client, Settings, SettingsError, no_retries, read_file};

const CREDENTIALS: [&str; 2] = ["GOOGLE_BACKEND_CREDENTIALS", "GOOGLE_CREDENTIALS"];
const ENDPOINTS: [&str; 2] = [
    "GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT",
    "GOOGLE_STORAGE_CUSTOM_ENDPOINT",
];
const UNSUPPORTED: [&str; 4] = [
    "GOOGLE_BACKEND_IMPERSONATE_SERVICE_ACCOUNT",
    "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT",
    "GOOGLE_ENCRYPTION_KEY",
    "GOOGLE_KMS_ENCRYPTION_KEY",
];

pub fn client(settings: &Settings, http: &Recorder) -> Result<Client, SettingsError> {
    settings.allow_parameters(&[])?;
    settings.refuse_any_of(&UNSUPPORTED)?;
    let mut builder = GoogleCloudStorageBuilder::new();
    let endpoint = settings.first(&ENDPOINTS).unwrap_or_default();
    // Terraform is given the address of the JSON interface. The XML one is at the root of its host.
    let endpoint = endpoint
        .trim_end_matches('/')
        .trim_end_matches("/b")
        .trim_end_matches("/storage/v1");
    if !endpoint.is_empty() {
        url::Url::parse(endpoint).map_err(|_| SettingsError::BadValue {
            name: "its endpoint",
            allowed: "a URL",
        })?;
        let options = ClientOptions::new().with_allow_http(is_local(endpoint));
        builder = builder.with_base_url(endpoint).with_client_options(options);
    }
    builder = with_credentials(builder, settings)?;
    builder = builder
        .with_bucket_name(&settings.bucket)
        .with_retry(no_retries());
    Ok(Client {
        store: Arc::new(builder.with_http_connector(http.clone()).build()?),
        service: endpoint.into(),
    })
}

fn with_credentials(
    builder: GoogleCloudStorageBuilder,
    settings: &Settings,
) -> Result<GoogleCloudStorageBuilder, SettingsError> {
    if let Some(token) = settings.get("GOOGLE_OAUTH_ACCESS_TOKEN") {
        let credential = GcpCredential {
            bearer: token.into(),
        };
        return Ok(builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential))));
    }
    let default_file = settings.get("GOOGLE_APPLICATION_CREDENTIALS");
    let given = settings.first(&CREDENTIALS);
    if let Some(json) = given
        && json.trim_start().starts_with('{')
    {
        return Ok(builder.with_service_account_key(json));
    }
    let Some(path) = given.or(default_file) else {
        // The client library looks for gcloud's login, and then asks the machine's metadata service.
        return Ok(builder);
    };
    if is_known_to_library(&read_file(path)?) {
        return Ok(builder.with_application_credentials(path));
    }
    if Some(path) != default_file {
        let allowed =
            "the key of a service account; name other files in GOOGLE_APPLICATION_CREDENTIALS";
        return Err(SettingsError::BadValue {
            name: "GOOGLE_CREDENTIALS",
            allowed,
        });
    }
    Ok(builder.with_credentials(Fetched::new(from_gcloud)))
}

/// Whether the client library can use a credentials file. Other kinds, such as workload identity
/// federation, need gcloud.
fn is_known_to_library(json: &str) -> bool {
    #[derive(Deserialize)]
    struct File {
        r#type: String,
    }
    let kinds = ["service_account", "authorized_user"];
    serde_json::from_str(json).is_ok_and(|file: File| kinds.contains(&file.r#type.as_str()))
}

async fn from_gcloud() -> Result<GcpCredential, FetchError> {
    let arguments = ["auth", "application-default", "print-access-token"];
    let token = credentials::output_of("gcloud", &arguments).await?;
    Ok(GcpCredential {
        bearer: String::from_utf8_lossy(&token).trim().into(),
    })
}
