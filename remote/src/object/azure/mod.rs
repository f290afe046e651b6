//! A client for Azure Blob Storage. A parameter wins over Terraform's `ARM_*` variable for it, and that
//! over the Azure CLI's `AZURE_*` one.

// Each group imports only from the groups above it.
mod cloud;

mod login;

use std::sync::Arc;

use object_store::azure::{
    AzureAccessKey, AzureConfigKey as Key, AzureCredential, AzureCredentialProvider,
    MicrosoftAzureBuilder,
};

use super::credentials::{FetchError, Fetched, Request};
use super::http::Recorder;
use super::settings::{Client, Settings, SettingsError, no_retries};
use cloud::Cloud;
use login::Login;

const PARAMETERS: &str = "storage_account_name environment endpoint access_key sas_token \
    resource_group_name subscription_id use_azuread_auth lookup_blob_endpoint use_microsoft_graph \
    tenant_id client_id client_id_file_path client_secret client_secret_file_path \
    client_certificate client_certificate_path client_certificate_password \
    use_oidc oidc_token oidc_token_file_path oidc_request_url oidc_request_token \
    ado_pipeline_service_connection_id use_aks_workload_identity use_msi msi_endpoint use_cli";

/// The variables that have a key or a secret, or start with these words.
const SECRETS: [&str; 7] = [
    "ARM_ACCESS_KEY",
    "ARM_SAS_TOKEN",
    "ARM_CLIENT_SECRET",
    "ARM_CLIENT_CERTIFICATE",
    "AZURE_CLIENT_SECRET",
    "AZURE_STORAGE_KEY",
    "AZURE_STORAGE_CONNECTION_STRING",
];

const STORAGE: &str = "https://storage.azure.com";

pub fn client(settings: &Settings, http: &Recorder) -> Result<Client, SettingsError> {
    settings.allow_parameters(PARAMETERS)?;
    refuse_other_endpoints(settings)?;
    let settings = &relevant(settings);
    let cloud = Cloud::of(settings)?;
    let mut builder = configured(settings, &cloud)?;
    let has = |key| builder.get_config_value(&key).is_some();
    let needs_login = ![Key::AccessKey, Key::SasKey, Key::Token]
        .into_iter()
        .any(has);
    let account = builder.get_config_value(&Key::AccountName);
    let account = account.unwrap_or_default();
    if needs_login {
        builder = builder.with_credentials(by_login(settings, &cloud, &account, http)?);
    }
    builder = builder
        .with_container_name(&settings.bucket)
        .with_retry(no_retries());
    Ok(Client {
        store: Arc::new(builder.with_http_connector(http.clone()).build()?),
        service: account,
    })
}

/// With one of these, Terraform asks a service where the account is.
fn refuse_other_endpoints(settings: &Settings) -> Result<(), SettingsError> {
    if settings.flag("lookup_blob_endpoint", &["ARM_USE_DNS_ZONE_ENDPOINT"]) == Some(true) {
        return Err(SettingsError::Unsupported("lookup_blob_endpoint".into()));
    }
    let host = settings.first(&["ARM_METADATA_HOSTNAME", "ARM_METADATA_HOST"]);
    if settings.is_backend() && host.is_some() {
        return Err(SettingsError::Unsupported("ARM_METADATA_HOSTNAME".into()));
    }
    Ok(())
}

/// Leaves out the variables that are meant for another account, or for another client, than the URL's.
fn relevant(settings: &Settings) -> Settings {
    let mut relevant = settings.clone();
    let in_variables = settings.first(&["AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"]);
    let in_variables = in_variables.or(connection_field(settings, "AccountName"));
    let both = settings.parameter("storage_account_name").zip(in_variables);
    if both.is_some_and(|(one, other)| one != other) {
        relevant = relevant.without("AZURE_STORAGE_");
    }
    if settings.parameter("client_id").is_some() && !settings.is_backend() {
        for name in SECRETS {
            relevant = relevant.without(name);
        }
    }
    relevant
}

fn connection_field<'a>(settings: &'a Settings, name: &str) -> Option<&'a str> {
    let mut fields = settings.get("AZURE_STORAGE_CONNECTION_STRING")?.split(';');
    fields.find_map(|field| field.trim().strip_prefix(name)?.strip_prefix('='))
}

/// A builder with the account, its endpoint, and any key. Each source of a value replaces those before it.
fn configured(settings: &Settings, cloud: &Cloud) -> Result<MicrosoftAzureBuilder, SettingsError> {
    let field = |name| connection_field(settings, name);
    let mut values = vec![
        (Key::Endpoint, field("BlobEndpoint")),
        (Key::UseEmulator, field("UseDevelopmentStorage")),
        (Key::AccountName, field("AccountName")),
        (Key::AccessKey, field("AccountKey")),
        (Key::SasKey, field("SharedAccessSignature")),
        (Key::AccountName, settings.get("AZURE_STORAGE_ACCOUNT")),
        (Key::AccessKey, settings.get("AZURE_STORAGE_KEY")),
    ];
    for (key, value) in settings.for_library("AZURE_") {
        values.push((key, Some(value)));
    }
    let access_key = settings.setting("access_key", &["ARM_ACCESS_KEY"]);
    let sas = settings.setting("sas_token", &["ARM_SAS_TOKEN"]);
    if access_key.or(sas).is_some() {
        values.retain(|(key, _)| !matches!(key, Key::AccessKey | Key::SasKey | Key::Token));
    }
    values.push((Key::AccessKey, access_key));
    values.push((Key::SasKey, sas));
    values.push((Key::AccountName, settings.parameter("storage_account_name")));
    let mut builder = MicrosoftAzureBuilder::new();
    for (key, value) in values {
        // The library would log in with these in place of a key or a SAS.
        let is_for_login = matches!(key, Key::ClientSecret | Key::FederatedTokenFile);
        if !is_for_login && let Some(value) = value {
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
            let suffix = field("EndpointSuffix").unwrap_or(cloud.suffix);
            builder = builder.with_endpoint(format!("https://{account}.blob.{suffix}"));
        }
        (Some(_), Some(_)) => {}
    }
    if field("BlobEndpoint").is_some_and(|endpoint| endpoint.starts_with("http://")) {
        builder = builder.with_allow_http(true);
    }
    Ok(builder)
}

/// As in Terraform, a login with a resource group looks the account's key up, unless it is told not to.
fn by_login(
    settings: &Settings,
    cloud: &Cloud,
    account: &str,
    http: &Recorder,
) -> Result<AzureCredentialProvider, SettingsError> {
    let login = Login::choose(settings, cloud)?;
    let http = http.clone();
    let wants_token = settings.flag("use_azuread_auth", &["ARM_USE_AZUREAD"]) == Some(true);
    let group = settings.parameter("resource_group_name");
    let Some(group) = group.filter(|_| !wants_token) else {
        return Ok(Fetched::new(move || bearer(login.clone(), http.clone())));
    };
    let subscription = settings.setting("subscription_id", &["ARM_SUBSCRIPTION_ID"]);
    if subscription.is_none() && !matches!(login, Login::Cli { .. }) {
        return Err(SettingsError::Incomplete {
            set: "resource_group_name",
            missing: "ARM_SUBSCRIPTION_ID",
        });
    }
    let endpoint = settings.setting("endpoint", &["ARM_ENDPOINT"]);
    let lookup = KeyLookup {
        login,
        resource_manager: cloud.resource_manager,
        endpoint: endpoint.unwrap_or(cloud.resource_manager).into(),
        subscription: subscription.map(String::from),
        group: group.into(),
        account: account.into(),
    };
    Ok(Fetched::new(move || lookup.clone().key(http.clone())))
}

async fn bearer(login: Login, http: Recorder) -> Result<AzureCredential, FetchError> {
    let token = login.token(STORAGE, &http).await?;
    Ok(AzureCredential::BearerToken(token.value))
}

/// Asks the resource manager for a storage account's key.
#[derive(Clone)]
struct KeyLookup {
    login: Login,
    resource_manager: &'static str,
    endpoint: String,
    subscription: Option<String>,
    group: String,
    account: String,
}

impl KeyLookup {
    async fn key(self, http: Recorder) -> Result<AzureCredential, FetchError> {
        let token = self.login.token(self.resource_manager, &http).await?;
        let subscription = self.subscription.or(token.subscription);
        let url = format!(
            "{}/subscriptions/{}/resourceGroups/{}/providers/Microsoft.Storage/storageAccounts/{}/listKeys",
            self.endpoint.trim_end_matches('/'),
            subscription.ok_or(FetchError::Unreadable)?,
            self.group,
            self.account,
        );
        let request = Request::post_json(&url, &serde_json::json!({}));
        let request = request.query(&[("api-version", "2023-01-01")]);
        let request = request.bearer(&token.value);
        let key = request.field(&http, "/keys/0/value").await?;
        let key = AzureAccessKey::try_new(&key).map_err(|_| FetchError::Unreadable)?;
        Ok(AzureCredential::AccessKey(key))
    }
}

#[cfg(test)]
mod tests {
    use super::super::settings::for_test;
    use super::login::Proof;
    use super::*;

    const URL: &str = "az://locks?storage_account_name=team";

    #[test]
    fn the_endpoint_follows_the_cloud_and_the_account() {
        let endpoint = |variables| {
            let settings = relevant(&for_test(URL, variables));
            let builder = configured(&settings, &Cloud::of(&settings).unwrap()).unwrap();
            builder.get_config_value(&Key::Endpoint).unwrap()
        };
        let public = "https://team.blob.core.windows.net";
        assert_eq!(endpoint("ARM_ACCESS_KEY="), public);
        assert_eq!(
            endpoint("ARM_ENVIRONMENT=china"),
            "https://team.blob.core.chinacloudapi.cn"
        );
        assert_eq!(
            endpoint("AZURE_STORAGE_CONNECTION_STRING=EndpointSuffix=x.test"),
            "https://team.blob.x.test"
        );
        let of_another =
            "AZURE_STORAGE_CONNECTION_STRING=AccountName=b;BlobEndpoint=https://b.test";
        assert_eq!(endpoint(of_another), public);
    }

    #[test]
    fn who_logs_in_and_how() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("azureProfile.json"), "{}").unwrap();
        let login = |parameters: &str, variables: &str| {
            let common = format!(
                "AZURE_CONFIG_DIR={} ARM_TENANT_ID=t",
                folder.path().display()
            );
            let settings = for_test(
                &format!("{URL}{parameters}"),
                &format!("{common} {variables}"),
            );
            match Login::choose(&relevant(&settings), &Cloud::of(&settings).unwrap()) {
                Ok(Login::Application {
                    client_id, proof, ..
                }) => match proof {
                    Proof::Secret(secret) => format!("{client_id} with {secret}"),
                    _ => format!("{client_id} with OIDC"),
                },
                Ok(Login::Cli { .. }) => "the CLI".into(),
                Ok(Login::ManagedIdentity { .. }) => "the machine".into(),
                Err(error) => error.to_string(),
            }
        };
        let runner = "AZURE_CLIENT_ID=runner AZURE_CLIENT_SECRET=r";
        let stack = "ARM_CLIENT_ID=stack ARM_CLIENT_SECRET=s ARM_OIDC_TOKEN=o";
        let both = format!("{runner} {stack}");
        assert_eq!(login("", runner), "runner with r");
        assert_eq!(login("", &both), "stack with s");
        assert_eq!(login("&client_id=a&as_backend=true", &both), "a with s");
        assert_eq!(login("&client_id=a&use_oidc=true", &both), "a with OIDC");
        assert_eq!(login("", &format!("{runner} ARM_CLIENT_ID=a")), "the CLI");
        assert_eq!(login("", "ARM_CLIENT_SECRET="), "the CLI");
        assert_eq!(login("", "ARM_USE_MSI=true"), "the machine");
        let refusal = login("", "ARM_CLIENT_CERTIFICATE_PATH=x");
        assert!(refusal.contains("ARM_CLIENT_CERTIFICATE_PATH"));
    }
}
