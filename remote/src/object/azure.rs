//! A client for Azure Blob Storage, from the `AZURE_*` variables.

use std::collections::HashMap;
use std::sync::Arc;

use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::{ObjectStore, RetryConfig};

use crate::store::variable;

/// The client, and its account.
pub fn client(
    container: &str,
    retry: RetryConfig,
) -> Result<(Arc<dyn ObjectStore>, String), String> {
    let connection = variable("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    let fields: HashMap<_, _> =
        connection.split(';').filter_map(|field| field.trim().split_once('=')).collect();
    let field = |name: &str| fields.get(name).map(|value| value.to_string());
    // The names that the Azure CLI reads, and the client does not.
    let fallbacks = [
        (AzureConfigKey::AccountName, variable("AZURE_STORAGE_ACCOUNT").or(field("AccountName"))),
        (AzureConfigKey::AccessKey, variable("AZURE_STORAGE_KEY").or(field("AccountKey"))),
        (AzureConfigKey::SasKey, field("SharedAccessSignature")),
        (AzureConfigKey::Endpoint, field("BlobEndpoint")),
    ];
    let mut builder =
        MicrosoftAzureBuilder::from_env().with_container_name(container).with_retry(retry);
    for (key, value) in fallbacks {
        if let Some(value) = value.filter(|_| builder.get_config_value(&key).is_none()) {
            builder = builder.with_config(key, value);
        }
    }
    if field("BlobEndpoint").is_some_and(|endpoint| endpoint.starts_with("http://")) {
        builder = builder.with_allow_http(true);
    }
    let account = builder.get_config_value(&AzureConfigKey::AccountName).unwrap_or_default();
    Ok((Arc::new(builder.build().map_err(|error| error.to_string())?), account))
}
