//! Logging in to Microsoft Entra ID, in the order of Terraform's backend.
//!
//! The client library can get a token only for storage. Looking up an account's key takes one for the
//! resource manager.

use std::path::PathBuf;

use super::cloud::Cloud;
use crate::object::credentials::{FetchError, Request, field_of, output_of, read_token};
use crate::object::http::Recorder;
use crate::object::settings::{Settings, SettingsError, read_file};

const METADATA_SERVICE: &str = "http://169.254.169.254/metadata/identity/oauth2/token";

/// A way to get tokens.
#[derive(Clone)]
pub enum Login {
    Application {
        token_url: String,
        client_id: String,
        proof: Proof,
    },
    Cli {
        /// The arguments that choose among its accounts.
        account: Vec<String>,
    },
    ManagedIdentity {
        url: String,
        /// The parameter that chooses among the machine's identities.
        identity: Option<(&'static str, String)>,
        /// What App Service wants to hear from its own apps.
        header: Option<String>,
    },
}

/// How an application shows who it is. All but the first are an OIDC token of the CI service.
#[derive(Clone)]
pub enum Proof {
    Secret(String),
    Token(String),
    TokenFile(String),
    GitHub {
        url: String,
        bearer: String,
    },
    AzurePipelines {
        url: String,
        bearer: String,
        connection: String,
    },
}

pub struct Token {
    pub value: String,
    /// Only the CLI knows a default one.
    pub subscription: Option<String>,
}

impl Login {
    /// It makes no request.
    pub fn choose(settings: &Settings, cloud: &Cloud) -> Result<Self, SettingsError> {
        let client_id = client_id(settings)?;
        let tenant = settings.setting("tenant_id", &["ARM_TENANT_ID", "AZURE_TENANT_ID"]);
        if let Some(proof) = Proof::choose(settings, client_id.as_deref())? {
            let lacks = |missing| SettingsError::Incomplete {
                set: "a client's secret or OIDC",
                missing,
            };
            let authority = settings.get("AZURE_AUTHORITY_HOST");
            let authority = authority.unwrap_or(cloud.authority).trim_end_matches('/');
            let tenant = tenant.ok_or(lacks("ARM_TENANT_ID"))?;
            return Ok(Self::Application {
                token_url: format!("{authority}/{tenant}/oauth2/v2.0/token"),
                client_id: client_id.ok_or(lacks("ARM_CLIENT_ID"))?,
                proof,
            });
        }
        if !uses_cli(settings) {
            return Ok(Self::managed_identity(settings, client_id));
        }
        let subscription = settings.setting("subscription_id", &["ARM_SUBSCRIPTION_ID"]);
        // The CLI takes only one of the two.
        let account = match (subscription, tenant) {
            (Some(id), _) => vec!["--subscription".into(), id.into()],
            (None, Some(id)) => vec!["--tenant".into(), id.into()],
            (None, None) => Vec::new(),
        };
        Ok(Self::Cli { account })
    }

    fn managed_identity(settings: &Settings, client_id: Option<String>) -> Self {
        let urls = [
            "ARM_MSI_ENDPOINT",
            "AZURE_MSI_ENDPOINT",
            "IDENTITY_ENDPOINT",
        ];
        let url = settings.setting("msi_endpoint", &urls);
        let by = |parameter, variable| Some((parameter, settings.get(variable)?.to_owned()));
        let identity = by("msi_res_id", "AZURE_MSI_RESOURCE_ID")
            .or(by("object_id", "AZURE_OBJECT_ID"))
            .or(client_id.map(|id| ("client_id", id)));
        Self::ManagedIdentity {
            url: url.unwrap_or(METADATA_SERVICE).into(),
            identity,
            header: settings.get("IDENTITY_HEADER").map(String::from),
        }
    }

    /// A token for the service at `resource`.
    pub async fn token(&self, resource: &str, http: &Recorder) -> Result<Token, FetchError> {
        let request = match self {
            Self::Cli { account } => return from_cli(account, resource).await,
            Self::Application {
                token_url,
                client_id,
                proof,
            } => {
                let scope = format!("{resource}/.default");
                let text = proof.text(http).await?;
                let mut form = vec![
                    ("grant_type", "client_credentials"),
                    ("scope", &scope),
                    ("client_id", client_id),
                ];
                if let Proof::Secret(_) = proof {
                    form.push(("client_secret", &text));
                } else {
                    let kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
                    form.extend([("client_assertion_type", kind), ("client_assertion", &text)]);
                }
                Request::post_form(token_url, &form)
            }
            Self::ManagedIdentity {
                url,
                identity,
                header,
            } => {
                let mut query = vec![("api-version", "2019-08-01"), ("resource", resource)];
                query.extend(identity.as_ref().map(|(name, id)| (*name, id.as_str())));
                let request = Request::get(url).query(&query).header("metadata", "true");
                match header {
                    Some(value) => request.header("x-identity-header", value),
                    None => request,
                }
            }
        };
        Ok(Token {
            value: request.field(http, "/access_token").await?,
            subscription: None,
        })
    }
}

fn client_id(settings: &Settings) -> Result<Option<String>, SettingsError> {
    let id = given_or_in_file(settings, "client_id", "ARM_CLIENT_ID")?;
    Ok(id.or(settings.get("AZURE_CLIENT_ID").map(String::from)))
}

/// A setting that can also be in a file, whose path has the same name and then `_file_path`.
fn given_or_in_file(
    settings: &Settings,
    parameter: &str,
    variable: &str,
) -> Result<Option<String>, SettingsError> {
    if let Some(value) = settings.setting(parameter, &[variable]) {
        return Ok(Some(value.into()));
    }
    let variable = format!("{variable}_FILE_PATH");
    match settings.setting(&format!("{parameter}_file_path"), &[&variable]) {
        Some(path) => Ok(Some(read_file(path)?.trim().into())),
        None => Ok(None),
    }
}

fn uses_cli(settings: &Settings) -> bool {
    let folder = settings.get("AZURE_CONFIG_DIR").map(PathBuf::from);
    let folder = folder.unwrap_or(settings.home.join(".azure"));
    if settings.flag("use_msi", &["ARM_USE_MSI"]) == Some(true) {
        return false;
    }
    let is_logged_in = folder.join("azureProfile.json").is_file();
    let is_wanted = settings.flag("use_cli", &["ARM_USE_CLI", "AZURE_USE_AZURE_CLI"]);
    is_logged_in && is_wanted != Some(false)
}

async fn from_cli(account: &[String], resource: &str) -> Result<Token, FetchError> {
    let mut arguments = vec!["account", "get-access-token", "--output", "json"];
    arguments.extend(["--resource", resource]);
    arguments.extend(account.iter().map(String::as_str));
    let json = output_of("az", &arguments, &[]).await?;
    Ok(Token {
        value: field_of(&json, "/accessToken")?,
        subscription: field_of(&json, "/subscription").ok(),
    })
}

impl Proof {
    fn choose(settings: &Settings, client_id: Option<&str>) -> Result<Option<Self>, SettingsError> {
        if let Some(secret) = given_or_in_file(settings, "client_secret", "ARM_CLIENT_SECRET")? {
            return Ok(Some(Self::Secret(secret)));
        }
        for name in ["client_certificate", "client_certificate_path"] {
            let variable = format!("ARM_{}", name.to_uppercase());
            if settings.setting(name, &[&variable]).is_some() {
                return Err(SettingsError::Unsupported(format!("{variable} or {name}")));
            }
        }
        if settings.flag("use_oidc", &["ARM_USE_OIDC"]) == Some(true) {
            return Self::choose_oidc(settings).map(Some);
        }
        if settings.flag("use_msi", &["ARM_USE_MSI"]) == Some(true) {
            return Ok(None);
        }
        // The `AZURE_*` variables can belong to another client, such as the runner itself.
        let is_same_client = settings
            .get("AZURE_CLIENT_ID")
            .is_none_or(|id| Some(id) == client_id);
        if is_same_client && let Some(secret) = settings.get("AZURE_CLIENT_SECRET") {
            return Ok(Some(Self::Secret(secret.into())));
        }
        let file = settings.get("AZURE_FEDERATED_TOKEN_FILE");
        Ok(file.map(|path| Self::TokenFile(path.into())))
    }

    fn choose_oidc(settings: &Settings) -> Result<Self, SettingsError> {
        const URLS: [&str; 3] = [
            "ARM_OIDC_REQUEST_URL",
            "ACTIONS_ID_TOKEN_REQUEST_URL",
            "SYSTEM_OIDCREQUESTURI",
        ];
        const BEARERS: [&str; 3] = [
            "ARM_OIDC_REQUEST_TOKEN",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN",
            "SYSTEM_ACCESSTOKEN",
        ];
        const CONNECTIONS: [&str; 2] = [
            "ARM_ADO_PIPELINE_SERVICE_CONNECTION_ID",
            "ARM_OIDC_AZURE_SERVICE_CONNECTION_ID",
        ];
        let get = |parameter, variables| settings.setting(parameter, variables).map(String::from);
        if let Some(token) = get("oidc_token", &["ARM_OIDC_TOKEN"]) {
            return Ok(Self::Token(token));
        }
        if let Some(path) = get("oidc_token_file_path", &["ARM_OIDC_TOKEN_FILE_PATH"]) {
            return Ok(Self::TokenFile(path));
        }
        let asking = get("oidc_request_url", &URLS).zip(get("oidc_request_token", &BEARERS));
        let Some((url, bearer)) = asking else {
            let file = settings.get("AZURE_FEDERATED_TOKEN_FILE");
            let file = file.map(|path| Self::TokenFile(path.into()));
            return file.ok_or(SettingsError::Incomplete {
                set: "ARM_USE_OIDC",
                missing: "ARM_OIDC_TOKEN",
            });
        };
        let Some(connection) = get("ado_pipeline_service_connection_id", &CONNECTIONS) else {
            return Ok(Self::GitHub { url, bearer });
        };
        Ok(Self::AzurePipelines {
            url,
            bearer,
            connection,
        })
    }

    async fn text(&self, http: &Recorder) -> Result<String, FetchError> {
        match self {
            Self::Secret(text) => Ok(text.clone()),
            Self::Token(text) => Ok(text.trim().into()),
            Self::TokenFile(path) => read_token(path),
            Self::GitHub { url, bearer } => {
                let query = [("audience", "api://AzureADTokenExchange")];
                let request = Request::get(url).query(&query).bearer(bearer);
                request.field(http, "/value").await
            }
            Self::AzurePipelines {
                url,
                bearer,
                connection,
            } => {
                let query = [("api-version", "7.1"), ("serviceConnectionId", connection)];
                let request = Request::post_json(url, &serde_json::json!({})).query(&query);
                request.bearer(bearer).field(http, "/oidcToken").await
            }
        }
    }
}
