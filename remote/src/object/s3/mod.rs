//! A client for Amazon S3, from the settings, the variables and the profile that Terraform's backend reads.

// Each group imports only from the groups above it.
mod profile;
mod transport;

mod endpoint;

mod sts;

mod login;

use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, Checksum};
use object_store::{Certificate, ClientOptions};
use reqwest::header::{HeaderMap, HeaderName};

use super::credentials::Fetched;
use super::http::Recorder;
use super::settings::{Client, Settings, SettingsError, no_retries, read_file};
use endpoint::{Endpoint, Variant};
use login::Login;
use profile::Profile;

/// A role's `duration` changes nothing here, since its credentials are fetched again when they expire.
const PARAMETERS: &str = "region endpoint endpoints use_path_style force_path_style \
    use_fips_endpoint use_dualstack_endpoint sts_endpoint sts_region \
    custom_ca_bundle insecure http_proxy https_proxy no_proxy \
    encrypt kms_key_id sse_customer_key acl skip_s3_checksum \
    access_key secret_key token profile shared_config_files shared_credentials_file shared_credentials_files \
    skip_metadata_api_check ec2_metadata_service_endpoint ec2_metadata_service_endpoint_mode \
    role_arn external_id session_name source_identity assume_role_duration_seconds assume_role_policy \
    assume_role_policy_arns assume_role_tags assume_role_transitive_tag_keys \
    assume_role.role_arn assume_role.external_id assume_role.session_name assume_role.source_identity \
    assume_role.duration assume_role.policy assume_role.policy_arns assume_role.tags \
    assume_role.transitive_tag_keys assume_role_with_web_identity";

/// `region` is where S3 has said that the bucket is.
pub fn client(
    settings: &Settings,
    http: &Recorder,
    region: Option<&str>,
) -> Result<Client, SettingsError> {
    settings.allow_parameters(PARAMETERS)?;
    let profile = Profile::read(settings)?;
    let variant = variant(settings, &profile, region);
    let endpoint = Endpoint::of(settings, &profile, &variant)?;
    let options = connections(settings, &profile)?;
    let login = Login::new(settings, &profile, &variant, &options)?;

    let options = options
        .with_allow_http(endpoint.url.starts_with("http://"))
        .with_default_headers(headers(settings)?);
    let mut builder = AmazonS3Builder::new()
        .with_client_options(options)
        .with_credentials(Fetched::lasting(move || login.clone().fetch()))
        .with_region(variant.region)
        .with_endpoint(endpoint.url)
        .with_virtual_hosted_style_request(endpoint.has_bucket)
        .with_bucket_name(&settings.bucket)
        .with_retry(no_retries());
    // A bucket with Object Lock demands a checksum. Not every other service can take one.
    let skips_checksum = settings.flag("skip_s3_checksum", &[]);
    if !skips_checksum.unwrap_or(endpoint.custom.is_some()) {
        builder = builder.with_checksum_algorithm(Checksum::SHA256);
    }
    builder = with_encryption(builder, settings)?;
    Ok(Client {
        store: Arc::new(builder.with_http_connector(http.clone()).build()?),
        service: endpoint.custom.unwrap_or_default(),
    })
}

fn variant(settings: &Settings, profile: &Profile, region: Option<&str>) -> Variant {
    let named = settings.setting("region", &["AWS_REGION", "AWS_DEFAULT_REGION"]);
    let region = region.or(named).map(String::from);
    let region = region.or(profile.setting("AWS_REGION", "region"));
    let is_on = |name: &str| {
        let variable = format!("AWS_{}", name.to_uppercase());
        let in_url = settings.flag(name, &[]);
        in_url.unwrap_or_else(|| profile.is_true(&variable, name))
    };
    Variant {
        region: region.unwrap_or("us-east-1".into()),
        is_fips: is_on("use_fips_endpoint"),
        is_dual_stack: is_on("use_dualstack_endpoint"),
    }
}

/// What to trust and which proxy to use, for the bucket and for logging in.
fn connections(settings: &Settings, profile: &Profile) -> Result<ClientOptions, SettingsError> {
    let is_insecure = settings.flag("insecure", &[]) == Some(true);
    let mut options = ClientOptions::new().with_allow_invalid_certificates(is_insecure);
    let bundle = settings.parameter("custom_ca_bundle").map(String::from);
    if let Some(path) = bundle.or(profile.setting("AWS_CA_BUNDLE", "ca_bundle")) {
        for certificate in Certificate::from_pem_bundle(read_file(path)?.as_bytes())? {
            options = options.with_root_certificate(certificate);
        }
    }
    let proxy = settings.parameter("https_proxy");
    if let Some(url) = proxy.or(settings.parameter("http_proxy")) {
        options = options.with_proxy_url(url);
    }
    if let Some(hosts) = settings.setting("no_proxy", &["NO_PROXY", "no_proxy"]) {
        options = options.with_proxy_excludes(hosts);
    }
    Ok(options)
}

fn headers(settings: &Settings) -> Result<HeaderMap, SettingsError> {
    let mut headers = HeaderMap::new();
    if let Some(acl) = settings.parameter("acl") {
        let value = acl.parse().map_err(|_| SettingsError::BadValue {
            name: "acl",
            allowed: "the name of a canned ACL",
        })?;
        headers.insert(HeaderName::from_static("x-amz-acl"), value);
    }
    Ok(headers)
}

fn with_encryption(
    builder: AmazonS3Builder,
    settings: &Settings,
) -> Result<AmazonS3Builder, SettingsError> {
    let encrypts = settings.flag("encrypt", &[]) == Some(true);
    // Terraform uses a key only if it is told to encrypt.
    if settings.is_backend() && !encrypts {
        return Ok(builder);
    }
    if let Some(key) = settings.parameter("kms_key_id") {
        return Ok(builder.with_sse_kms_encryption(key));
    }
    if let Some(key) = settings.setting("sse_customer_key", &["AWS_SSE_CUSTOMER_KEY"]) {
        return Ok(builder.with_ssec_encryption(key));
    }
    if encrypts {
        return Ok(builder.with_config("server_side_encryption".parse()?, "AES256"));
    }
    Ok(builder)
}

#[cfg(test)]
mod tests {
    use super::super::settings::for_test;
    use super::*;

    #[test]
    fn the_endpoint_follows_the_partition_the_variables_and_the_profile() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config");
        let text = "[profile near]\nservices = own\nendpoint_url = https://all.test\n\
            [services own]\ns3 =\n  endpoint_url = https://s3.test\n\
            [profile fips]\nuse_fips_endpoint = true\nregion = us-gov-west-1\n";
        std::fs::write(&path, text).unwrap();
        let endpoint = |query: &str, variables: &str| {
            let variables = format!("AWS_CONFIG_FILE={} {variables}", path.display());
            let settings = for_test(&format!("s3://b/p?{query}"), &variables);
            let profile = Profile::read(&settings).unwrap();
            let variant = variant(&settings, &profile, None);
            Endpoint::of(&settings, &profile, &variant).unwrap().url
        };
        for (query, variables, expected) in [
            ("", "", "s3.us-east-1.amazonaws.com"),
            ("as_backend=true", "", "b.s3.us-east-1.amazonaws.com"),
            ("region=cn-north-1", "", "s3.cn-north-1.amazonaws.com.cn"),
            ("profile=fips", "", "b.s3-fips.us-gov-west-1.amazonaws.com"),
            (
                "",
                "AWS_USE_DUALSTACK_ENDPOINT=true",
                "s3.dualstack.us-east-1.amazonaws.com",
            ),
            ("", "AWS_PROFILE=near", "s3.test"),
            ("profile=near", "AWS_ENDPOINT_URL=https://a.test", "a.test"),
            (
                "endpoint=own.test",
                "AWS_ENDPOINT_URL=https://a.test",
                "own.test",
            ),
            ("as_backend=true&endpoint=own.test", "", "b.own.test"),
            ("endpoint=https://me:secret@own.test", "", "own.test"),
            (
                "as_backend=true&endpoint=own.test&use_path_style=true",
                "",
                "own.test",
            ),
            ("as_backend=true&endpoint=127.0.0.1:9", "", "127.0.0.1:9"),
        ] {
            assert_eq!(endpoint(query, variables), format!("https://{expected}"));
        }
    }
}
