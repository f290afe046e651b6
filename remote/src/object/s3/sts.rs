//! Assuming a role, with all that Terraform's backend can say about it.

use aws_config::retry::RetryConfig;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_sdk_sts::types::{PolicyDescriptorType, Tag};
use aws_smithy_runtime_api::box_error::BoxError;

use super::endpoint::Variant;
use super::profile::{Profile, sts_endpoint};
use super::transport::Transport;
use crate::object::credentials::{FetchError, read_token};
use crate::object::settings::Settings;

pub const WEB_IDENTITY: &str = "assume_role_with_web_identity";
pub const TOKEN_FILE: &str = "AWS_WEB_IDENTITY_TOKEN_FILE";

const SESSION_NAME: &str = "keylatch";

/// AWS's Security Token Service.
pub struct Sts<'a> {
    pub settings: &'a Settings,
    pub profile: &'a Profile,
    pub variant: &'a Variant,
    pub transport: &'a Transport,
}

impl Sts<'_> {
    fn client(&self, caller: Option<Credentials>) -> aws_sdk_sts::Client {
        let mut config = aws_sdk_sts::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(self.variant.region.clone()))
            .retry_config(RetryConfig::disabled())
            .http_client(self.transport.client());
        let endpoint = sts_endpoint(self.settings).map(String::from);
        config = match endpoint.or(self.profile.endpoint("sts")) {
            Some(url) => config.endpoint_url(url),
            None => config
                .use_fips(self.variant.is_fips)
                .use_dual_stack(self.variant.is_dual_stack),
        };
        if let Some(caller) = caller {
            config = config.credentials_provider(caller);
        }
        aws_sdk_sts::Client::from_conf(config.build())
    }

    pub async fn with_web_identity(&self) -> Result<Credentials, BoxError> {
        let get = |name, variables| web_identity_setting(self.settings, name, variables);
        let token = match get("web_identity_token", &[]) {
            Some(token) => token.into(),
            None => read_token(get("web_identity_token_file", &[TOKEN_FILE]).unwrap_or_default())?,
        };
        let session_name = get("session_name", &["AWS_ROLE_SESSION_NAME"]);
        let policies = self.settings.list(&format!("{WEB_IDENTITY}.policy_arns"));
        let request = self.client(None).assume_role_with_web_identity();
        let request = request
            .set_role_arn(get("role_arn", &["AWS_ROLE_ARN"]).map(String::from))
            .role_session_name(session_name.unwrap_or(SESSION_NAME))
            .web_identity_token(token)
            .set_policy(get("policy", &[]).map(String::from))
            .set_policy_arns(as_policies(policies));
        from_sts(request.send().await?.credentials)
    }

    /// A setting of the role, under its name in `assume_role`, or its name before Terraform 1.6.
    fn of_role(&self, name: &str, flat_name: &str) -> Option<String> {
        let nested = self.settings.parameter(&format!("assume_role.{name}"));
        nested
            .or(self.settings.parameter(flat_name))
            .map(String::from)
    }

    fn entries_of_role(&self, name: &str) -> Vec<(&str, &str)> {
        let mut entries = self.settings.entries(&format!("assume_role.{name}"));
        entries.extend(self.settings.entries(&format!("assume_role_{name}")));
        entries
    }

    /// The credentials of the role that the URL names, or else the caller's own.
    pub async fn assume_any_role(&self, caller: Credentials) -> Result<Credentials, BoxError> {
        let Some(role) = self.of_role("role_arn", "role_arn") else {
            return Ok(caller);
        };
        let list = |name| Vec::from_iter(self.entries_of_role(name).iter().map(|entry| entry.1));
        let session_name = self.of_role("session_name", "session_name");
        let mut request = self.client(Some(caller)).assume_role();
        request = request
            .role_arn(role)
            .role_session_name(session_name.unwrap_or(SESSION_NAME.into()))
            .set_external_id(self.of_role("external_id", "external_id"))
            .set_source_identity(self.of_role("source_identity", "source_identity"))
            .set_policy(self.of_role("policy", "assume_role_policy"))
            .set_policy_arns(as_policies(list("policy_arns")));
        for (key, value) in self.entries_of_role("tags") {
            request = request.tags(Tag::builder().key(key).value(value).build()?);
        }
        for key in list("transitive_tag_keys") {
            request = request.transitive_tag_keys(key);
        }
        from_sts(request.send().await?.credentials)
    }
}

fn as_policies(arns: Vec<&str>) -> Option<Vec<PolicyDescriptorType>> {
    let policy = |arn: &&str| PolicyDescriptorType::builder().arn(*arn).build();
    (!arns.is_empty()).then(|| arns.iter().map(policy).collect())
}

fn from_sts(given: Option<aws_sdk_sts::types::Credentials>) -> Result<Credentials, BoxError> {
    let given = given.ok_or(FetchError::Unreadable)?;
    Ok(Credentials::new(
        given.access_key_id,
        given.secret_access_key,
        Some(given.session_token),
        Some(given.expiration.try_into()?),
        "STS",
    ))
}

pub fn web_identity_setting<'a>(
    settings: &'a Settings,
    name: &str,
    variables: &[&str],
) -> Option<&'a str> {
    settings.setting(&format!("{WEB_IDENTITY}.{name}"), variables)
}
