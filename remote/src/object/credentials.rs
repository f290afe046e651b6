//! Credentials that the client library cannot get by itself: from a cloud's own command, or from a
//! service of the CI runner.

use std::fmt;
use std::pin::Pin;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use object_store::client::{HttpConnector, HttpError, HttpRequest};
use object_store::{ClientOptions, CredentialProvider};
use tokio::sync::Mutex;

use super::http::Recorder;

/// Every source gives credentials that last longer than this.
const KEEP_FOR: Duration = Duration::from_secs(240);

/// Why there are no credentials. No message has a source's output, which may be a secret.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("the credentials need the command {program}: {why}")]
    NoCommand {
        program: &'static str,
        why: std::io::Error,
    },
    #[error("{program} gave no credentials: {said}")]
    Command { program: &'static str, said: String },
    #[error("the service that gives the credentials answered with status {0}")]
    Status(u16),
    #[error("the credentials, or the settings for getting them, cannot be read")]
    Unreadable,
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error(transparent)]
    Client(#[from] object_store::Error),
}

/// A function that gets new credentials.
type Fetch<T> =
    Box<dyn Fn() -> Pin<Box<dyn Future<Output = Result<T, FetchError>> + Send>> + Send + Sync>;

/// Credentials that are fetched again every few minutes.
pub struct Fetched<T> {
    fetch: Fetch<T>,
    last: Mutex<Option<(Instant, Arc<T>)>>,
}

impl<T> Fetched<T> {
    pub fn new<Work>(fetch: impl Fn() -> Work + Send + Sync + 'static) -> Arc<Self>
    where
        Work: Future<Output = Result<T, FetchError>> + Send + 'static,
    {
        Arc::new(Self {
            fetch: Box::new(move || Box::pin(fetch())),
            last: Mutex::default(),
        })
    }
}

impl<T> fmt::Debug for Fetched<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Fetched")
    }
}

#[async_trait::async_trait]
impl<T: Send + Sync> CredentialProvider for Fetched<T> {
    type Credential = T;

    async fn get_credential(&self) -> object_store::Result<Arc<T>> {
        let mut last = self.last.lock().await;
        if let Some((fetched_at, credential)) = &*last
            && fetched_at.elapsed() < KEEP_FOR
        {
            return Ok(credential.clone());
        }
        let failed = |error: FetchError| object_store::Error::Generic {
            store: "login",
            source: error.into(),
        };
        let credential = Arc::new((self.fetch)().await.map_err(failed)?);
        *last = Some((Instant::now(), credential.clone()));
        Ok(credential)
    }
}

/// What a command prints.
pub async fn output_of(program: &'static str, arguments: &[&str]) -> Result<Vec<u8>, FetchError> {
    let mut command = tokio::process::Command::new(program);
    command
        .args(arguments)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let output = command
        .output()
        .await
        .map_err(|why| FetchError::NoCommand { program, why })?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr).trim().to_owned();
        return Err(FetchError::Command { program, said });
    }
    Ok(output.stdout)
}

/// The body of the reply to a GET.
pub async fn get(
    http: &Recorder,
    url: &str,
    authorization: Option<&str>,
) -> Result<Vec<u8>, FetchError> {
    let mut request = HttpRequest::new(String::new().into());
    if let Some(value) = authorization {
        let value = value.trim().parse().map_err(|_| FetchError::Unreadable)?;
        request.headers_mut().insert("authorization", value);
    }
    send(http, url, request).await
}

/// The body of the reply to a POST of a form.
pub async fn post(
    http: &Recorder,
    url: &str,
    form: &[(&str, &str)],
) -> Result<Vec<u8>, FetchError> {
    let body = url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs(form)
        .finish();
    let mut request = HttpRequest::new(body.into());
    *request.method_mut() = reqwest::Method::POST;
    let kind = reqwest::header::HeaderValue::from_static("application/x-www-form-urlencoded");
    request.headers_mut().insert("content-type", kind);
    send(http, url, request).await
}

async fn send(http: &Recorder, url: &str, mut request: HttpRequest) -> Result<Vec<u8>, FetchError> {
    *request.uri_mut() = url.parse().map_err(|_| FetchError::Unreadable)?;
    let client = http.connect(&ClientOptions::new().with_allow_http(is_local(url)))?;
    let response = client.execute(request).await?;
    if !response.status().is_success() {
        return Err(FetchError::Status(response.status().as_u16()));
    }
    Ok(response.into_body().bytes().await?.into())
}

/// Whether a URL stays on this machine, or goes to its container's agent. Only such a URL may lack TLS.
pub fn is_local(url: &str) -> bool {
    match url::Url::parse(url).as_ref().map(url::Url::host) {
        Ok(Some(url::Host::Domain(name))) => name == "localhost",
        Ok(Some(url::Host::Ipv4(address))) => address.is_loopback() || address.is_link_local(),
        Ok(Some(url::Host::Ipv6(address))) => address.is_loopback() || address.is_unique_local(),
        _ => false,
    }
}

pub fn from_json<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, FetchError> {
    serde_json::from_slice(bytes).map_err(|_| FetchError::Unreadable)
}
