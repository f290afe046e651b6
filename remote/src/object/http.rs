//! Notes how the last HTTP request ended. The client library gives its status only as text.

use std::sync::{Arc, Mutex};

use keylatch::raw::lock;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use serde::Deserialize;

/// How a request failed.
#[derive(Debug)]
pub enum Trouble {
    /// The connection failed, or a successful reply may have been cut short.
    Transport,
    Status(Refusal),
}

/// A reply that is no success.
#[derive(Debug)]
pub struct Refusal {
    pub status: u16,
    /// The service's own name for the error, and its words.
    pub code: String,
    pub message: String,
    /// Where the bucket is, if S3 says so.
    pub region: Option<String>,
}

/// The parts of an error's body that are safe to show. The rest can repeat the request that was signed,
/// with its token.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ErrorBody {
    #[serde(alias = "error")]
    code: String,
    #[serde(alias = "error_description")]
    message: String,
    region: Option<String>,
}

/// Gives the client library its connections, and remembers the last request on any of them.
#[derive(Debug, Clone, Default)]
pub struct Recorder(Arc<Mutex<Option<Trouble>>>);

impl Recorder {
    /// `None` if no request has been made since the last call of this.
    pub fn take(&self) -> Option<Trouble> {
        lock(&self.0).take()
    }
}

impl HttpConnector for Recorder {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Recorded {
            client,
            recorder: self.clone(),
        }))
    }
}

/// An HTTP client that tells its recorder of each failure.
#[derive(Debug)]
struct Recorded {
    client: HttpClient,
    recorder: Recorder,
}

#[async_trait::async_trait]
impl HttpService for Recorded {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        *lock(&self.recorder.0) = Some(Trouble::Transport);
        let response = self.client.execute(request).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let bytes = body.bytes().await?;
        let in_xml = quick_xml::de::from_reader(&*bytes).ok();
        // A service that gives out tokens answers in JSON.
        let body: ErrorBody = in_xml
            .or_else(|| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default();
        let region = head
            .headers
            .get("x-amz-bucket-region")
            .and_then(|value| value.to_str().ok());
        *lock(&self.recorder.0) = Some(Trouble::Status(Refusal {
            status: head.status.as_u16(),
            code: body.code,
            message: body.message,
            region: region.map(String::from).or(body.region),
        }));
        Ok(HttpResponse::from_parts(head, bytes.into()))
    }
}
