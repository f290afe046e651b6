//! Credentials that the client library cannot get by itself: from a cloud's own command, or from a
//! service of the CI runner.

use std::ffi::OsStr;
use std::fmt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;
use object_store::client::{HttpConnector, HttpError, HttpRequest};
use object_store::{ClientOptions, CredentialProvider};
use reqwest::Method;
use reqwest::header::HeaderName;
use serde_json::Value;
use tokio::sync::Mutex;

use super::http::Recorder;

/// A source that does not say how long its credentials last gives ones that last longer than this.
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
    #[error("cannot use {0:?} for the credentials: {1}")]
    File(String, std::io::Error),
    #[error("the key ID or the session token has a line break or another control character")]
    LineBreak,
    #[error("cannot log in to AWS")]
    Aws(#[source] Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error(transparent)]
    Client(#[from] object_store::Error),
}

/// Work that gives credentials, and how long to use them.
type Fetching<T> = BoxFuture<'static, Result<(T, Duration), FetchError>>;

/// Credentials that are fetched again before they expire.
pub struct Fetched<T> {
    fetch: Box<dyn Fn() -> Fetching<T> + Send + Sync>,
    last: Mutex<Option<Kept<T>>>,
}

struct Kept<T> {
    credential: Arc<T>,
    /// By the wall clock, which goes on while a laptop sleeps.
    since: SystemTime,
    keep_for: Duration,
}

impl<T: 'static> Fetched<T> {
    /// Fetches every few minutes.
    pub fn new<Work>(fetch: impl Fn() -> Work + Send + Sync + 'static) -> Arc<Self>
    where
        Work: Future<Output = Result<T, FetchError>> + Send + 'static,
    {
        Self::lasting(move || fetch().map_ok(|credential| (credential, KEEP_FOR)))
    }

    /// Fetches again after the time that came with the credentials.
    pub fn lasting<Work>(fetch: impl Fn() -> Work + Send + Sync + 'static) -> Arc<Self>
    where
        Work: Future<Output = Result<(T, Duration), FetchError>> + Send + 'static,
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
        if let Some(kept) = &*last
            && kept.since.elapsed().is_ok_and(|age| age < kept.keep_for)
        {
            return Ok(kept.credential.clone());
        }
        let failed = |error: FetchError| object_store::Error::Generic {
            store: "login",
            source: error.into(),
        };
        let (credential, keep_for) = (self.fetch)().await.map_err(failed)?;
        let credential = Arc::new(credential);
        *last = Some(Kept {
            credential: credential.clone(),
            since: SystemTime::now(),
            keep_for,
        });
        Ok(credential)
    }
}

/// What a cloud's command prints.
pub async fn output_of(
    program: &'static str,
    arguments: &[&str],
    variables: &[(&str, &OsStr)],
) -> Result<Vec<u8>, FetchError> {
    // On Windows these commands are scripts, which are found only by their whole names.
    let suffix = if cfg!(windows) { ".cmd" } else { "" };
    let mut command = tokio::process::Command::new(format!("{program}{suffix}"));
    command
        .args(arguments)
        .envs(variables.iter().copied())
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

/// A request to a service that gives out credentials.
pub struct Request {
    method: Method,
    url: String,
    headers: Vec<(String, String)>,
    body: String,
}

impl Request {
    pub fn get(url: &str) -> Self {
        Self {
            method: Method::GET,
            url: url.into(),
            headers: Vec::new(),
            body: String::new(),
        }
    }

    pub fn post_form(url: &str, form: &[(&str, &str)]) -> Self {
        Self::post(url, "application/x-www-form-urlencoded", encode(form))
    }

    pub fn post_json(url: &str, body: &Value) -> Self {
        Self::post(url, "application/json", body.to_string())
    }

    fn post(url: &str, kind: &str, body: String) -> Self {
        let request = Self {
            method: Method::POST,
            body,
            ..Self::get(url)
        };
        request.header("content-type", kind)
    }

    pub fn query(mut self, pairs: &[(&str, &str)]) -> Self {
        let separator = if self.url.contains('?') { '&' } else { '?' };
        self.url = format!("{}{separator}{}", self.url, encode(pairs));
        self
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.trim().into()));
        self
    }

    pub fn bearer(self, token: &str) -> Self {
        self.header("authorization", &format!("Bearer {token}"))
    }

    /// The body of the reply.
    pub async fn send(self, http: &Recorder) -> Result<Vec<u8>, FetchError> {
        let mut request = HttpRequest::new(self.body.into());
        *request.method_mut() = self.method;
        *request.uri_mut() = self.url.parse().map_err(|_| FetchError::Unreadable)?;
        for (name, value) in &self.headers {
            let name: HeaderName = name.parse().map_err(|_| FetchError::Unreadable)?;
            let value = value.parse().map_err(|_| FetchError::Unreadable)?;
            request.headers_mut().insert(name, value);
        }
        let options = ClientOptions::new().with_allow_http(is_local(&self.url));
        let response = http.connect(&options)?.execute(request).await?;
        if !response.status().is_success() {
            return Err(FetchError::Status(response.status().as_u16()));
        }
        Ok(response.into_body().bytes().await?.into())
    }

    /// The text at a JSON pointer in the reply.
    pub async fn field(self, http: &Recorder, pointer: &str) -> Result<String, FetchError> {
        field_of(&self.send(http).await?, pointer)
    }
}

fn encode(pairs: &[(&str, &str)]) -> String {
    let mut text = url::form_urlencoded::Serializer::new(String::new());
    text.extend_pairs(pairs).finish()
}

/// The text at a JSON pointer.
pub fn field_of(json: &[u8], pointer: &str) -> Result<String, FetchError> {
    let json: Value = serde_json::from_slice(json).map_err(|_| FetchError::Unreadable)?;
    let text = json.pointer(pointer).and_then(Value::as_str);
    text.map(String::from).ok_or(FetchError::Unreadable)
}

/// A token that a CI runner keeps fresh in a file.
pub fn read_token(path: &str) -> Result<String, FetchError> {
    match std::fs::read_to_string(path) {
        Ok(text) => Ok(text.trim().into()),
        Err(why) => Err(FetchError::File(path.into(), why)),
    }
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
