//! The address of a bucket, in each of AWS's partitions or at another service.

use url::{Host, Url};

use super::profile::Profile;
use crate::object::settings::{Settings, SettingsError};

/// How the regions of each partition start, and how its hosts end.
const PARTITIONS: [(&str, &str); 6] = [
    ("cn-", "amazonaws.com.cn"),
    ("eusc-", "amazonaws.eu"),
    ("us-iso-", "c2s.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov"),
    ("us-isof-", "csp.hci.ic.gov"),
    ("eu-isoe-", "cloud.adc-e.uk"),
];

/// Which of a service's endpoints to use.
#[derive(Clone)]
pub struct Variant {
    pub region: String,
    pub is_fips: bool,
    pub is_dual_stack: bool,
}

pub struct Endpoint {
    pub url: String,
    /// Whether the bucket's name is in the host of `url`. If not, it starts each path.
    pub has_bucket: bool,
    /// The service's own address, if the user gave one.
    pub custom: Option<String>,
}

impl Endpoint {
    pub fn of(
        settings: &Settings,
        profile: &Profile,
        variant: &Variant,
    ) -> Result<Self, SettingsError> {
        let custom = custom(settings, profile)?;
        let service = custom.clone().unwrap_or_else(|| at_aws(variant));
        let unusable = || SettingsError::BadValue {
            name: "its endpoint",
            allowed: "a URL that starts with https://, in a region that exists",
        };
        let mut url = Url::parse(&service).map_err(|_| unusable())?;
        if !["http", "https"].contains(&url.scheme()) {
            return Err(unusable());
        }

        let flag = |name| settings.flag(name, &[]);
        let said = flag("use_path_style").or(flag("force_path_style"));
        // Terraform names the bucket in the host unless it is told not to, and FIPS endpoints need that.
        let prefers_host = settings.is_backend() || variant.is_fips && custom.is_none();
        let is_label = |letter: char| matches!(letter, 'a'..='z' | '0'..='9' | '-');
        let mut has_bucket = false;
        if said.map_or(prefers_host, |in_path| !in_path)
            && settings.bucket.chars().all(is_label)
            && let Some(Host::Domain(domain)) = url.host()
        {
            let host = format!("{}.{domain}", settings.bucket);
            has_bucket = url.set_host(Some(&host)).is_ok();
        }
        Ok(Self {
            url: url.as_str().trim_end_matches('/').into(),
            has_bucket,
            custom,
        })
    }
}

fn custom(settings: &Settings, profile: &Profile) -> Result<Option<String>, SettingsError> {
    let in_url = settings
        .parameter("endpoints.s3")
        .or(settings.parameter("endpoint"));
    let named = in_url.or(settings.first(&["AWS_ENDPOINT_URL_S3", "AWS_S3_ENDPOINT"]));
    let Some(url) = named.map(String::from).or(profile.endpoint("s3")) else {
        return Ok(None);
    };
    // A variable may be left over from a test. A URL, or a backend that works, says what is meant.
    let is_meant = in_url.is_some() || settings.is_backend() || settings.is_true("AWS_ALLOW_HTTP");
    if url.to_lowercase().starts_with("http://") && !is_meant {
        return Err(SettingsError::PlainHttp);
    }
    let scheme = if url.contains("://") { "" } else { "https://" };
    let url = format!("{scheme}{}", url.trim_end_matches('/'));
    Ok(Some(without_login(url)))
}

/// A request's signature takes the place of a user and a password. They would only show in errors.
fn without_login(text: String) -> String {
    let Some(mut url) = Url::parse(&text)
        .ok()
        .filter(|url| url.authority().contains('@'))
    else {
        return text;
    };
    let _ = url.set_username("");
    let _ = url.set_password(None);
    url.as_str().trim_end_matches('/').into()
}

fn at_aws(variant: &Variant) -> String {
    let region = &variant.region;
    let partition = PARTITIONS
        .iter()
        .find(|(start, _)| region.starts_with(start));
    let suffix = partition.map_or("amazonaws.com", |(_, suffix)| suffix);
    let fips = if variant.is_fips { "-fips" } else { "" };
    let dual_stack = if variant.is_dual_stack {
        ".dualstack"
    } else {
        ""
    };
    format!("https://s3{fips}{dual_stack}.{region}.{suffix}")
}
