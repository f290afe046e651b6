//! Getting an access token from each kind of Google's credentials.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use object_store::StaticCredentialProvider;
use object_store::gcp::{GcpCredential, GcpCredentialProvider, GoogleCloudStorageBuilder};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::object::credentials::{FetchError, Fetched, Request, field_of, output_of, read_token};
use crate::object::http::Recorder;
use crate::object::settings::{SettingsError, no_retries};

const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const ACCOUNTS_URL: &str = "https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts";
const ALL_SERVICES: &str = "https://www.googleapis.com/auth/cloud-platform";

/// A file of credentials.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum File {
    ServiceAccount,
    AuthorizedUser(User),
    ExternalAccount(Federated),
    ImpersonatedServiceAccount {
        source_credentials: Value,
        service_account_impersonation_url: String,
        #[serde(default)]
        delegates: Vec<String>,
    },
    #[serde(other)]
    Other,
}

/// A person's login.
#[derive(Clone, Deserialize)]
struct User {
    client_id: String,
    client_secret: String,
    refresh_token: String,
    token_uri: Option<String>,
}

/// Workload identity federation, which exchanges another service's token for one of Google's.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Federated {
    audience: String,
    subject_token_type: String,
    token_url: String,
    credential_source: TokenSource,
    service_account_impersonation_url: Option<String>,
    workforce_pool_user_project: Option<String>,
    client_id: Option<String>,
}

/// Where the other service's token is.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct TokenSource {
    file: Option<String>,
    url: Option<String>,
    headers: BTreeMap<String, String>,
    format: BTreeMap<String, String>,
    /// Only AWS has this. Its `url` gives no token.
    environment_id: Option<String>,
}

pub fn with_token(token: &str) -> GcpCredentialProvider {
    let bearer = token.trim().into();
    Arc::new(StaticCredentialProvider::new(GcpCredential { bearer }))
}

pub fn with_json(json: &str, http: &Recorder) -> Result<GcpCredentialProvider, SettingsError> {
    // The parser's own message could quote a secret.
    let file = serde_json::from_str(json).map_err(|_| SettingsError::BadValue {
        name: "Google's credentials",
        allowed: "JSON as gcloud or the console writes it",
    })?;
    let client = http.clone();
    match file {
        File::ServiceAccount => {
            let builder = GoogleCloudStorageBuilder::new().with_service_account_key(json);
            from_library(builder, http)
        }
        File::AuthorizedUser(user) => Ok(Fetched::new(move || user.clone().token(client.clone()))),
        File::ExternalAccount(federated) if federated.is_plain() => {
            let account_url = federated.service_account_impersonation_url.clone();
            let caller = Fetched::new(move || federated.clone().token(client.clone()));
            Ok(match account_url {
                Some(url) => impersonate(caller, &url, &[], http),
                None => caller,
            })
        }
        File::ImpersonatedServiceAccount {
            source_credentials,
            service_account_impersonation_url: url,
            delegates,
        } => {
            let caller = with_json(&source_credentials.to_string(), http)?;
            let delegates = Vec::from_iter(delegates.iter().map(String::as_str));
            Ok(impersonate(caller, &url, &delegates, http))
        }
        File::ExternalAccount(_) | File::Other => {
            let json = json.to_owned();
            Ok(Fetched::new(move || from_gcloud(json.clone())))
        }
    }
}

/// Asks the machine's metadata service.
pub fn as_this_machine(http: &Recorder) -> Result<GcpCredentialProvider, SettingsError> {
    from_library(GoogleCloudStorageBuilder::new(), http)
}

/// Has `caller` act as the service account with this address.
pub fn as_account(
    caller: GcpCredentialProvider,
    account: &str,
    delegates: &[&str],
    http: &Recorder,
) -> GcpCredentialProvider {
    let url = format!("{ACCOUNTS_URL}/{account}:generateAccessToken");
    impersonate(caller, &url, delegates, http)
}

fn impersonate(
    caller: GcpCredentialProvider,
    url: &str,
    delegates: &[&str],
    http: &Recorder,
) -> GcpCredentialProvider {
    let full_name = |name: &&str| {
        let address = name.rsplit('/').next().unwrap_or(name);
        format!("projects/-/serviceAccounts/{address}")
    };
    let delegates = Vec::from_iter(delegates.iter().map(full_name));
    let body = json!({ "scope": [ALL_SERVICES], "delegates": delegates });
    let (url, http) = (url.to_owned(), http.clone());
    Fetched::new(move || {
        let request = Request::post_json(&url, &body);
        let (caller, http) = (caller.clone(), http.clone());
        async move {
            let request = request.bearer(&caller.get_credential().await?.bearer);
            let bearer = request.field(&http, "/accessToken").await?;
            Ok(GcpCredential { bearer })
        }
    })
}

/// The library gives out its credentials only as a part of a client.
fn from_library(
    builder: GoogleCloudStorageBuilder,
    http: &Recorder,
) -> Result<GcpCredentialProvider, SettingsError> {
    let builder = builder.with_bucket_name("unused").with_retry(no_retries());
    let client = builder.with_http_connector(http.clone()).build()?;
    Ok(client.credentials().clone())
}

impl User {
    async fn token(self, http: Recorder) -> Result<GcpCredential, FetchError> {
        let form = [
            ("grant_type", "refresh_token"),
            ("client_id", &self.client_id),
            ("client_secret", &self.client_secret),
            ("refresh_token", &self.refresh_token),
        ];
        let request = Request::post_form(self.token_uri.as_deref().unwrap_or(TOKEN_URL), &form);
        let bearer = request.field(&http, "/access_token").await?;
        Ok(GcpCredential { bearer })
    }
}

impl Federated {
    /// Whether its token is in a file or at a URL, and is all that the exchange needs.
    fn is_plain(&self) -> bool {
        let source = &self.credential_source;
        let has_token = source.file.is_some() || source.url.is_some();
        has_token && source.environment_id.is_none() && self.client_id.is_none()
    }

    async fn token(self, http: Recorder) -> Result<GcpCredential, FetchError> {
        let subject_token = self.credential_source.token(&http).await?;
        let mut form = vec![
            (
                "grant_type",
                "urn:ietf:params:oauth:grant-type:token-exchange",
            ),
            (
                "requested_token_type",
                "urn:ietf:params:oauth:token-type:access_token",
            ),
            ("scope", ALL_SERVICES),
            ("audience", &self.audience),
            ("subject_token_type", &self.subject_token_type),
            ("subject_token", &subject_token),
        ];
        let project = self.workforce_pool_user_project.as_ref();
        let options = project.map(|project| json!({ "userProject": project }).to_string());
        form.extend(options.as_deref().map(|options| ("options", options)));
        let request = Request::post_form(&self.token_url, &form);
        let bearer = request.field(&http, "/access_token").await?;
        Ok(GcpCredential { bearer })
    }
}

impl TokenSource {
    async fn token(&self, http: &Recorder) -> Result<String, FetchError> {
        let text = match &self.file {
            Some(path) => read_token(path)?,
            None => {
                let mut request = Request::get(self.url.as_deref().unwrap_or_default());
                for (name, value) in &self.headers {
                    request = request.header(name, value);
                }
                String::from_utf8_lossy(&request.send(http).await?).into_owned()
            }
        };
        match self.format.get("subject_token_field_name") {
            Some(name) => field_of(text.as_bytes(), &format!("/{name}")),
            None => Ok(text.trim().into()),
        }
    }
}

/// gcloud knows every kind of credentials, but reads them only from a file. Only its owner can read this one.
async fn from_gcloud(json: String) -> Result<GcpCredential, FetchError> {
    let unwritable = |why| FetchError::File("a temporary file".into(), why);
    let mut file = tempfile::NamedTempFile::new().map_err(unwritable)?;
    file.write_all(json.as_bytes()).map_err(unwritable)?;
    let path = file.into_temp_path();
    let arguments = ["auth", "application-default", "print-access-token"];
    let variables = [("GOOGLE_APPLICATION_CREDENTIALS", path.as_os_str())];
    let token = output_of("gcloud", &arguments, &variables).await?;
    Ok(GcpCredential {
        bearer: String::from_utf8_lossy(&token).trim().into(),
    })
}
