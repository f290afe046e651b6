//! A client for Azure Blob Storage, from Terraform's `ARM_*` variables or the Azure CLI's `AZURE_*` ones.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use object_store::azure::{AzureConfigKey as Key, AzureCredential, MicrosoftAzureBuilder};
use serde::Deserialize;

use super::credentials::{self, FetchError, Fetched, from_json};
use super::http::Recorder;
use super::settings::{Client, Settings, SettingsError, no_retries, read_file};

const PARAMETERS: &[&str] = &["storage_account_name"];

/// The variables that the client library does not read by itself. The first that is set counts.
const VARIABLES: [(Key, &[&str]); 6] = [
    (Key::AccountName, &["AZURE_STORAGE_ACCOUNT"]),
    (Key::AccessKey, &["AZURE_STORAGE_KEY", "ARM_ACCESS_KEY"]),
    (Key::SasKey, &["ARM_SAS_TOKEN"]),
    (Key::ClientId, &["ARM_CLIENT_ID"]),
    (Key::ClientSecret, &["ARM_CLIENT_SECRET"]),
    (Key::AuthorityId, &["ARM_TENANT_ID"]),
];

/// Terraform's ways to log in that keylatch lacks.
const UNSUPPORTED: [&str; 5] = [
    "ARM_CLIENT_CERTIFICATE",
    "ARM_CLIENT_CERTIFICATE_PATH",
    "ARM_CLIENT_SECRET_FILE_PATH",
    "ARM_ADO_PIPELINE_SERVICE_CONNECTION_ID",
    "ARM_OIDC_AZURE_SERVICE_CONNECTION_ID",
];

/// Where the credentials come from.
#[derive(Debug, PartialEq)]
enum Source {
    /// A key, a SAS, a token, a client's secret or a workload identity.
    Given,
    Oidc,
    Cli,
    ManagedIdentity,
}

pub fn client(settings: &Settings, http: &Recorder) -> Result<Client, SettingsError> {
    settings.allow_parameters(PARAMETERS)?;
    let mut builder = configured(settings)?;
    let service = builder
        .get_config_value(&Key::AccountName)
        .unwrap_or_default();
    match choose_source(settings, &builder)? {
        Source::Oidc => {
            let login = OidcLogin::new(settings, &builder, http)?;
            builder = builder.with_credentials(Fetched::new(move || login.clone().token()));
        }
        Source::Cli => builder = builder.with_use_azure_cli(true),
        Source::Given | Source::ManagedIdentity => {}
    }
    builder = builder
        .with_container_name(&settings.bucket)
        .with_retry(no_retries());
    Ok(Client {
        store: Arc::new(builder.with_http_connector(http.clone()).build()?),
        service,
    })
}

/// A builder with all that the settings say. Each source of a value replaces those before it.
fn configured(settings: &Settings) -> Result<MicrosoftAzureBuilder, SettingsError> {
    let connection = settings.get("AZURE_STORAGE_CONNECTION_STRING");
    let mut fields = HashMap::new();
    for field in connection.unwrap_or_default().split(';') {
        if let Some((name, value)) = field.trim().split_once('=') {
            fields.insert(name, value);
        }
    }
    let field = |name| fields.get(name).copied();
    let (suffix, authority) = cloud(settings)?;

    let mut values = vec![
        (Key::AuthorityHost, Some(authority)),
        (
            Key::MsiEndpoint,
            settings.first(&["IDENTITY_ENDPOINT", "ARM_MSI_ENDPOINT"]),
        ),
        (Key::Endpoint, field("BlobEndpoint")),
        (Key::UseEmulator, field("UseDevelopmentStorage")),
        (Key::AccountName, field("AccountName")),
        (Key::AccessKey, field("AccountKey")),
        (Key::SasKey, field("SharedAccessSignature")),
    ];
    values.extend(VARIABLES.map(|(key, names)| (key, settings.first(names))));
    for (key, value) in settings.for_library("AZURE_") {
        values.push((key, Some(value)));
    }
    values.push((Key::AccountName, settings.parameter("storage_account_name")));
    let mut builder = MicrosoftAzureBuilder::new();
    for (key, value) in values {
        if let Some(value) = value {
            builder = builder.with_config(key, value);
        }
    }

    let get = |key| builder.get_config_value(&key);
    let is_on = |key| get(key).is_some_and(|value| value == "true");
    match (get(Key::AccountName), get(Key::Endpoint)) {
        _ if is_on(Key::UseEmulator) || is_on(Key::UseFabricEndpoint) => {}
        (None, None) => return Err(SettingsError::NoAzureAccount),
        // A connection string with a SAS names no account, and its requests need none.
        (None, Some(_)) => builder = builder.with_account(""),
        (Some(account), None) => {
            let suffix = field("EndpointSuffix").unwrap_or(suffix);
            builder = builder.with_endpoint(format!("https://{account}.blob.{suffix}"));
        }
        (Some(_), Some(_)) => {}
    }
    if field("BlobEndpoint").is_some_and(|endpoint| endpoint.starts_with("http://")) {
        builder = builder.with_allow_http(true);
    }
    Ok(builder)
}

/// The end of the names of a cloud's storage accounts, and where its users log in.
fn cloud(settings: &Settings) -> Result<(&'static str, &'static str), SettingsError> {
    let name = settings.get("ARM_ENVIRONMENT").unwrap_or("public");
    match name.to_lowercase().as_str() {
        "public" | "global" => Ok(("core.windows.net", "https://login.microsoftonline.com")),
        "usgovernment" => Ok(("core.usgovcloudapi.net", "https://login.microsoftonline.us")),
        "china" => Ok(("core.chinacloudapi.cn", "https://login.chinacloudapi.cn")),
        _ => Err(SettingsError::BadValue {
            name: "ARM_ENVIRONMENT",
            allowed: "public, usgovernment or china",
        }),
    }
}

fn choose_source(
    settings: &Settings,
    builder: &MicrosoftAzureBuilder,
) -> Result<Source, SettingsError> {
    let has = |key: Key| builder.get_config_value(&key).is_some();
    let given = [
        Key::AccessKey,
        Key::SasKey,
        Key::Token,
        Key::ClientSecret,
        Key::FederatedTokenFile,
    ];
    if given.into_iter().any(has) {
        return Ok(Source::Given);
    }
    settings.refuse_any_of(&UNSUPPORTED)?;
    if settings.is_true("ARM_USE_OIDC") {
        return Ok(Source::Oidc);
    }
    let folder = settings
        .get("AZURE_CONFIG_DIR")
        .map_or(settings.home.join(".azure"), PathBuf::from);
    let may_use_cli = settings.get("ARM_USE_CLI").is_none() || settings.is_true("ARM_USE_CLI");
    let is_logged_in = folder.join("azureProfile.json").is_file();
    if may_use_cli && is_logged_in && !settings.is_true("ARM_USE_MSI") {
        return Ok(Source::Cli);
    }
    Ok(Source::ManagedIdentity)
}

/// A login that exchanges the CI service's OIDC token for one of Azure's.
#[derive(Clone)]
struct OidcLogin {
    token_url: String,
    client_id: String,
    assertion: Assertion,
    http: Recorder,
}

/// Where the OIDC token comes from.
#[derive(Clone)]
enum Assertion {
    Given(String),
    File(String),
    /// The URL at which GitHub Actions gives one out, and the token for asking.
    Requested(String, String),
}

impl OidcLogin {
    fn new(
        settings: &Settings,
        builder: &MicrosoftAzureBuilder,
        http: &Recorder,
    ) -> Result<Self, SettingsError> {
        let lacks = |missing| SettingsError::Incomplete {
            set: "ARM_USE_OIDC",
            missing,
        };
        let get = |key, name| builder.get_config_value(&key).ok_or(lacks(name));
        let url = settings.first(&["ARM_OIDC_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_URL"]);
        let token = settings.first(&["ARM_OIDC_REQUEST_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"]);
        let assertion = if let Some(text) = settings.get("ARM_OIDC_TOKEN") {
            Assertion::Given(text.into())
        } else if let Some(path) = settings.get("ARM_OIDC_TOKEN_FILE_PATH") {
            Assertion::File(path.into())
        } else if let (Some(url), Some(token)) = (url, token) {
            Assertion::Requested(url.into(), token.into())
        } else {
            return Err(lacks("ARM_OIDC_TOKEN"));
        };
        let authority = get(Key::AuthorityHost, "AZURE_AUTHORITY_HOST")?;
        let tenant = get(Key::AuthorityId, "ARM_TENANT_ID")?;
        Ok(Self {
            token_url: format!(
                "{}/{tenant}/oauth2/v2.0/token",
                authority.trim_end_matches('/')
            ),
            client_id: get(Key::ClientId, "ARM_CLIENT_ID")?,
            assertion,
            http: http.clone(),
        })
    }

    async fn token(self) -> Result<AzureCredential, FetchError> {
        #[derive(Deserialize)]
        struct Token {
            #[serde(alias = "access_token")]
            value: String,
        }
        let assertion = match self.assertion {
            Assertion::Given(text) => text,
            Assertion::File(path) => read_file(path).map_err(|_| FetchError::Unreadable)?,
            Assertion::Requested(url, token) => {
                let mut url = url::Url::parse(&url).map_err(|_| FetchError::Unreadable)?;
                url.query_pairs_mut()
                    .append_pair("audience", "api://AzureADTokenExchange");
                let bearer = format!("Bearer {token}");
                let reply = credentials::get(&self.http, url.as_str(), Some(&bearer)).await?;
                from_json::<Token>(&reply)?.value
            }
        };
        let form = [
            ("grant_type", "client_credentials"),
            ("scope", "https://storage.azure.com/.default"),
            ("client_id", &self.client_id),
            (
                "client_assertion_type",
                "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            ),
            ("client_assertion", assertion.trim()),
        ];
        let reply = credentials::post(&self.http, &self.token_url, &form).await?;
        let token: Token = from_json(&reply)?;
        Ok(AzureCredential::BearerToken(token.value))
    }
}

#[cfg(test)]
mod tests {
    use super::super::settings::for_test;
    use super::*;

    const URL: &str = "az://locks?storage_account_name=team";

    #[test]
    fn the_endpoint_follows_the_cloud() {
        let endpoint = |variables| {
            configured(&for_test(URL, variables))
                .unwrap()
                .get_config_value(&Key::Endpoint)
                .unwrap()
        };
        assert_eq!(
            endpoint("ARM_ACCESS_KEY="),
            "https://team.blob.core.windows.net"
        );
        assert_eq!(
            endpoint("ARM_ENVIRONMENT=china"),
            "https://team.blob.core.chinacloudapi.cn"
        );
        assert_eq!(
            endpoint("AZURE_STORAGE_CONNECTION_STRING=EndpointSuffix=x.test"),
            "https://team.blob.x.test"
        );
    }

    #[test]
    fn the_source_of_credentials() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("azureProfile.json"), "{}").unwrap();
        let source = |variables: &str| {
            let settings = for_test(
                URL,
                &format!("AZURE_CONFIG_DIR={} {variables}", folder.path().display()),
            );
            choose_source(&settings, &configured(&settings).unwrap())
        };
        assert_eq!(source("ARM_SAS_TOKEN=sig=x").unwrap(), Source::Given);
        assert_eq!(source("ARM_USE_OIDC=true").unwrap(), Source::Oidc);
        assert_eq!(source("ARM_CLIENT_SECRET=").unwrap(), Source::Cli);
        assert_eq!(source("ARM_USE_MSI=true").unwrap(), Source::ManagedIdentity);
        let refusal = source("ARM_CLIENT_CERTIFICATE_PATH=x")
            .unwrap_err()
            .to_string();
        assert!(refusal.contains("ARM_CLIENT_CERTIFICATE_PATH"));
    }
}
