//! The one object in a bucket: reading it, replacing it on a condition, and what a failure means.

use std::sync::Arc;

use keylatch::backend::BackendError;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, PutPayload, UpdateVersion};
use url::Url;

use super::http::{Recorder, Refusal, Trouble};
use super::settings::{Client, Settings, SettingsError};
use super::{azure, google, s3};
use crate::retry::{Cause, Failure};
use crate::store::{refused, unsupported, with_causes};

const FILE_NAME: &str = "keylatch.locks.json";

/// The place of the object, and the client that reaches it.
pub struct Bucket {
    url: Url,
    path: Path,
    /// What to call the object in a message.
    pub name: String,
    client: Client,
    http: Recorder,
    /// Where S3 has said that the bucket is.
    region: Option<String>,
    /// Whether the service has ever answered, if only to say that the object is missing.
    has_answered: bool,
}

/// The object, as it was read.
pub struct Content {
    pub bytes: Vec<u8>,
    /// Its ETag or, on Google, its generation.
    pub tag: UpdateVersion,
    pub modified_ms: u64,
}

fn new_client(url: &Url, http: &Recorder, region: Option<&str>) -> Result<Client, SettingsError> {
    let settings = Settings::from_environment(url)?;
    match url.scheme() {
        "s3" => s3::client(&settings, http, region),
        "gs" => google::client(&settings, http),
        _ => azure::client(&settings, http),
    }
}

impl Bucket {
    pub fn new(url: &Url) -> Result<Self, BackendError> {
        let prefix = Path::from_url_path(url.path()).map_err(|error| refused(error.to_string()))?;
        let path = prefix.join(FILE_NAME);
        let name = format!(
            "{}://{}/{path}",
            url.scheme(),
            url.host_str().unwrap_or_default()
        );
        let http = Recorder::default();
        let client = new_client(url, &http, None);
        let client = client.map_err(|why| refused(format!("cannot lock in {name}: {why}")))?;
        Ok(Self {
            url: url.clone(),
            path,
            name,
            client,
            http,
            region: None,
            has_answered: false,
        })
    }

    /// The object, and the service that has it. Two services can have buckets of one name.
    pub fn place_name(&self) -> String {
        format!("{} at {}", self.name, self.client.service)
    }

    /// `None` if there is no object.
    pub async fn get(&mut self) -> Result<Option<Content>, Failure> {
        let get = async |store: Arc<dyn ObjectStore>, path: Path| {
            let result = store.get(&path).await?;
            let meta = result.meta.clone();
            Ok(Content {
                bytes: result.bytes().await?.into(),
                tag: UpdateVersion {
                    e_tag: meta.e_tag,
                    version: meta.version,
                },
                modified_ms: meta.last_modified.timestamp_millis().max(0) as u64,
            })
        };
        self.request(get).await
    }

    /// Writes the object on a condition. Returns its new tag, or `None` if the condition did not hold.
    pub async fn put(
        &mut self,
        body: PutPayload,
        mode: PutMode,
    ) -> Result<Option<UpdateVersion>, Failure> {
        let put = async |store: Arc<dyn ObjectStore>, path: Path| {
            let options = mode.clone().into();
            let result = store.put_opts(&path, body.clone(), options).await?;
            Ok(result.into())
        };
        self.request(put).await
    }

    /// Sends a request. `None` if the object is missing, or is not as the request's condition says.
    ///
    /// After a refusal that other credentials or another region may cure, it reads the settings again
    /// and asks once more.
    async fn request<T>(
        &mut self,
        send: impl AsyncFn(Arc<dyn ObjectStore>, Path) -> Result<T, Error>,
    ) -> Result<Option<T>, Failure> {
        let mut is_second_try = false;
        loop {
            self.http.take();
            let error = match send(self.client.store.clone(), self.path.clone()).await {
                Ok(value) => {
                    self.has_answered = true;
                    return Ok(Some(value));
                }
                Err(error) => error,
            };
            let refusal = match self.http.take() {
                Some(Trouble::Status(refusal)) => refusal,
                Some(Trouble::Transport) => {
                    // A first use takes several requests, and one answer shows that the address is right.
                    let cause = if self.has_answered {
                        Cause::Busy
                    } else {
                        Cause::NoConnection
                    };
                    return Err(self.failure(cause, &with_causes(&error)));
                }
                None => return Err(self.failure(Cause::Refusal, &with_causes(&error))),
            };
            self.has_answered = true;
            let lacks_bucket =
                ["NoSuchBucket", "ContainerNotFound"].contains(&refusal.code.as_str());
            let is_about_object = matches!(
                error,
                Error::NotFound { .. } | Error::Precondition { .. } | Error::AlreadyExists { .. }
            );
            if is_about_object && !lacks_bucket {
                return Ok(None);
            }
            if is_second_try || ![301, 307, 400, 401, 403].contains(&refusal.status) {
                return Err(self.explain(&refusal));
            }
            is_second_try = true;
            self.region = refusal.region.clone().or(self.region.take());
            let client = new_client(&self.url, &self.http, self.region.as_deref());
            self.client = client.map_err(|_| self.explain(&refusal))?;
        }
    }

    fn explain(&self, refusal: &Refusal) -> Failure {
        const NOT_IMPLEMENTED: u16 = 501;
        let cause = Cause::of_http_status(refusal.status, &refusal.code);
        let why = format!("{} {}: {}", refusal.status, refusal.code, refusal.message);
        let failure = self.failure(cause, &why);
        if refusal.status == NOT_IMPLEMENTED {
            let why = format!("{}; the store needs conditional writes", failure.error);
            return unsupported(why).into();
        }
        failure
    }

    /// A URL in the message loses its query, which can hold a signature.
    fn failure(&self, cause: Cause, why: &str) -> Failure {
        let mut message = format!("cannot lock in {}:", self.name);
        for word in why.split_whitespace() {
            let shown = match word.split_once('?') {
                Some((url, _query)) if url.contains("://") => url,
                _ => word,
            };
            message.push(' ');
            message.extend(shown.chars().filter(|letter| !letter.is_control()));
        }
        Failure::new(cause, message)
    }
}
