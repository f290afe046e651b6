//! The objects in a real bucket: the requests for them, and what a failure means.

use std::sync::{Arc, Mutex};

use keylatch::backend::BackendError;
use keylatch::raw::lock;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use url::Url;

use super::http::{Recorder, Refusal, Trouble, recorded};
use super::layout::{Name, QUEUES, STEM, Shard};
use super::settings::{Client, Settings, SettingsError};
use super::storage::{Content, Objects, Tag};
use super::{azure, google, s3};
use crate::retry::{Cause, StoreFailure};
use crate::store::{refused, unsupported, with_causes};

/// The place of the objects, and the client that reaches them.
#[derive(Clone)]
pub struct Bucket {
    url: Url,
    prefix: Path,
    reach: Arc<Mutex<Reach>>,
}

/// What the requests so far have shown of the way to a bucket.
struct Reach {
    client: Client,
    /// Where S3 has said that the bucket is.
    region: Option<String>,
    /// Whether the service has ever answered, if only to say that an object is missing.
    has_answered: bool,
}

fn new_client(url: &Url, region: Option<&str>) -> Result<Client, SettingsError> {
    let settings = Settings::from_environment(url)?;
    let http = &Recorder::default();
    match url.scheme() {
        "s3" => s3::client(&settings, http, region),
        "gs" => google::client(&settings, http),
        _ => azure::client(&settings, http),
    }
}

/// What to call the objects whose names start like this. It has nothing of the URL's query.
fn describe(url: &Url, prefix: &Path, name: &str) -> String {
    let bucket = url.host_str().unwrap_or_default();
    format!("{}://{bucket}/{}", url.scheme(), path_of(prefix, name))
}

fn path_of(prefix: &Path, name: &str) -> Path {
    let parts = name.split('/');
    parts.fold(prefix.clone(), |path, part| path.join(part))
}

impl Objects for Bucket {
    async fn get(&self, name: Name) -> Result<Option<Content>, StoreFailure> {
        let path = path_of(&self.prefix, &name.to_string());
        let get = async |store: Arc<dyn ObjectStore>| {
            let result = store.get(&path).await?;
            let meta = result.meta.clone();
            Ok(Content {
                bytes: result.bytes().await?.into(),
                tag: Tag {
                    e_tag: meta.e_tag,
                    version: meta.version,
                },
                modified_ms: meta.last_modified.timestamp_millis().max(0) as u64,
            })
        };
        self.request(get).await
    }

    async fn put(
        &self,
        name: Name,
        body: Vec<u8>,
        over: Option<Tag>,
    ) -> Result<Option<Tag>, StoreFailure> {
        let path = path_of(&self.prefix, &name.to_string());
        let body = PutPayload::from(body);
        let mode = over.map_or(PutMode::Create, PutMode::Update);
        let put = async |store: Arc<dyn ObjectStore>| {
            let options = mode.clone().into();
            let result = store.put_opts(&path, body.clone(), options).await?;
            Ok(result.into())
        };
        self.request(put).await
    }

    async fn list_queues(&self) -> Result<Vec<(Shard, u64)>, StoreFailure> {
        let folder = path_of(&self.prefix, QUEUES);
        let list = async |store: Arc<dyn ObjectStore>| {
            Ok(store.list_with_delimiter(Some(&folder)).await?.objects)
        };
        let mut queues = Vec::new();
        for object in self.request(list).await?.unwrap_or_default() {
            let shard = object.location.filename().and_then(Shard::of_file);
            queues.extend(shard.map(|shard| (shard, object.size)));
        }
        Ok(queues)
    }

    fn describe(&self, name: Name) -> String {
        describe(&self.url, &self.prefix, &name.to_string())
    }
}

impl Bucket {
    pub fn new(url: &Url) -> Result<Self, BackendError> {
        let prefix = Path::from_url_path(url.path()).map_err(|error| refused(error.to_string()))?;
        let client = new_client(url, None).map_err(|why| {
            let name = describe(url, &prefix, STEM);
            refused(format!("cannot lock in {name}: {why}"))
        })?;
        let reach = Reach {
            client,
            region: None,
            has_answered: false,
        };
        Ok(Self {
            url: url.clone(),
            prefix,
            reach: Arc::new(Mutex::new(reach)),
        })
    }

    /// The place, and the service that has it. Two services can have buckets of one name.
    pub fn place_name(&self) -> String {
        let reach = lock(&self.reach);
        let service = reach.client.service.trim_end_matches('/');
        format!("{} at {service}", self.describe(Name::Marker))
    }

    /// Sends a request. `None` if the object is missing, or is not as the request's condition says.
    ///
    /// After a refusal that other credentials or another region may cure, it reads the settings again
    /// and asks once more.
    async fn request<T>(
        &self,
        send: impl AsyncFn(Arc<dyn ObjectStore>) -> Result<T, Error>,
    ) -> Result<Option<T>, StoreFailure> {
        let mut is_second_try = false;
        loop {
            let store = lock(&self.reach).client.store.clone();
            let (outcome, trouble) = recorded(send(store.clone())).await;
            let mut reach = lock(&self.reach);
            let (error, refusal) = match (outcome, trouble) {
                (Ok(value), _) => {
                    reach.has_answered = true;
                    return Ok(Some(value));
                }
                (Err(error), Some(Trouble::Status(refusal))) => (error, refusal),
                (Err(error), trouble) => {
                    // A first use takes several requests, and one answer shows that the address is right.
                    let cause = match trouble {
                        None => Cause::Refusal,
                        Some(_) if reach.has_answered => Cause::Busy,
                        Some(_) => Cause::NoConnection,
                    };
                    return Err(self.failure(cause, &with_causes(&error)));
                }
            };
            reach.has_answered = true;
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
            // Another request may have been refused first, and have seen to this.
            if Arc::ptr_eq(&store, &reach.client.store) {
                reach.region = refusal.region.clone().or(reach.region.take());
                let client = new_client(&self.url, reach.region.as_deref());
                reach.client = client.map_err(|_| self.explain(&refusal))?;
            }
        }
    }

    fn explain(&self, refusal: &Refusal) -> StoreFailure {
        const NOT_IMPLEMENTED: u16 = 501;
        let cause = Cause::of_http_status(refusal.status, &refusal.code);
        let mut why = format!("{} {}: {}", refusal.status, refusal.code, refusal.message);
        if ["AccessDenied", "AuthorizationPermissionMismatch"].contains(&refusal.code.as_str()) {
            why = format!("{}; {}", why.trim_end_matches('.'), self.permissions());
        }
        let failure = self.failure(cause, &why);
        if refusal.status == NOT_IMPLEMENTED {
            let why = format!("{}; the store needs conditional writes", failure.error);
            return unsupported(why).into();
        }
        failure
    }

    /// A policy that was written for version 1 allows only its one object.
    fn permissions(&self) -> String {
        let objects = describe(&self.url, &self.prefix, STEM);
        match objects.strip_prefix("s3://") {
            Some(objects) => format!(
                "allow s3:GetObject and s3:PutObject on {objects}* and s3:ListBucket on the bucket"
            ),
            None => format!("allow reading, writing and listing {objects}*"),
        }
    }

    /// A URL in the message loses its query, which can hold a signature.
    fn failure(&self, cause: Cause, why: &str) -> StoreFailure {
        let name = describe(&self.url, &self.prefix, STEM);
        let mut message = format!("cannot lock in {name}:");
        for word in why.split_whitespace() {
            let shown = match word.split_once('?') {
                Some((url, _query)) if url.contains("://") => url,
                _ => word,
            };
            message.push(' ');
            message.extend(shown.chars().filter(|letter| !letter.is_control()));
        }
        StoreFailure::new(cause, message)
    }
}
