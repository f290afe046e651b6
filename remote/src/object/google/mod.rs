//! A client for Google Cloud Storage, from the settings and the variables of Terraform's backend.

mod login;

use std::path::PathBuf;
use std::sync::Arc;

use object_store::ClientOptions;
use object_store::gcp::{GcpCredentialProvider, GoogleCloudStorageBuilder};

use super::credentials::is_local;
use super::http::Recorder;
use super::settings::{Client, Settings, SettingsError, no_retries, read_file};

const PARAMETERS: &str = "credentials access_token impersonate_service_account \
    impersonate_service_account_delegates storage_custom_endpoint";

const CREDENTIALS: [&str; 2] = ["GOOGLE_BACKEND_CREDENTIALS", "GOOGLE_CREDENTIALS"];
const ENDPOINTS: [&str; 2] = [
    "GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT",
    "GOOGLE_STORAGE_CUSTOM_ENDPOINT",
];
const IMPERSONATED: [&str; 2] = [
    "GOOGLE_BACKEND_IMPERSONATE_SERVICE_ACCOUNT",
    "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT",
];

pub fn client(settings: &Settings, http: &Recorder) -> Result<Client, SettingsError> {
    settings.allow_parameters(PARAMETERS)?;
    let mut builder = GoogleCloudStorageBuilder::new();
    let endpoint = settings.setting("storage_custom_endpoint", &ENDPOINTS);
    // Terraform is given the address of the JSON interface. The XML one is at the root of its host.
    let endpoint = endpoint
        .unwrap_or_default()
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
    builder = builder
        .with_credentials(credentials(settings, http)?)
        .with_bucket_name(&settings.bucket)
        .with_retry(no_retries());
    Ok(Client {
        store: Arc::new(builder.with_http_connector(http.clone()).build()?),
        service: endpoint.into(),
    })
}

fn credentials(
    settings: &Settings,
    http: &Recorder,
) -> Result<GcpCredentialProvider, SettingsError> {
    // An identity for the store alone takes nothing from the stack's.
    let has_own_identity = settings.parameter("credentials").is_some() && !settings.is_backend();
    let settings = &if has_own_identity {
        settings.without("GOOGLE_")
    } else {
        settings.clone()
    };
    let caller = caller(settings, http)?;
    let Some(account) = settings.setting("impersonate_service_account", &IMPERSONATED) else {
        return Ok(caller);
    };
    let delegates = settings.list("impersonate_service_account_delegates");
    Ok(login::as_account(caller, account, &delegates, http))
}

/// Who logs in, in the order of Terraform's backend.
fn caller(settings: &Settings, http: &Recorder) -> Result<GcpCredentialProvider, SettingsError> {
    if let Some(token) = settings.setting("access_token", &["GOOGLE_OAUTH_ACCESS_TOKEN"]) {
        return Ok(login::with_token(token));
    }
    if let Some(given) = settings.setting("credentials", &CREDENTIALS) {
        if given.trim_start().starts_with('{') {
            return login::with_json(given, http);
        }
        // What is no file may be a key that has lost its form, so the message leaves it out.
        let json = read_file(given).map_err(|_| SettingsError::BadValue {
            name: "Google's credentials",
            allowed: "JSON, or the path of a file that can be read",
        })?;
        return login::with_json(&json, http);
    }
    let named = settings.get("GOOGLE_APPLICATION_CREDENTIALS");
    let of_gcloud = || Some(file_of_gcloud(settings)).filter(|path| path.is_file());
    match named.map(PathBuf::from).or_else(of_gcloud) {
        Some(path) => login::with_json(&read_file(path)?, http),
        None => login::as_this_machine(http),
    }
}

/// Where `gcloud auth application-default login` leaves its credentials.
fn file_of_gcloud(settings: &Settings) -> PathBuf {
    let folder = match settings.get("APPDATA") {
        Some(folder) if cfg!(windows) => PathBuf::from(folder),
        _ => settings.home.join(".config"),
    };
    folder.join("gcloud/application_default_credentials.json")
}
