//! Notes how an HTTP request ended. The client library gives its status only as text.

use std::cell::Cell;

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

tokio::task_local! {
    /// Each call has its own, since many run at once.
    static LAST: Cell<Option<Trouble>>;
}

/// Runs a call of the client library. Also returns how its last request failed, if it made any.
pub async fn recorded<T>(call: impl Future<Output = T>) -> (T, Option<Trouble>) {
    let with_trouble = async { (call.await, LAST.with(Cell::take)) };
    LAST.scope(Cell::default(), with_trouble).await
}

fn note(trouble: Trouble) {
    let _ = LAST.try_with(|last| last.set(Some(trouble)));
}

/// Notes that a request of another HTTP client, such as one for credentials, has failed in a way that may pass.
pub fn note_outage() {
    note(Trouble::Transport);
}

/// Gives the client library connections whose failures are [`recorded`].
#[derive(Debug, Clone, Default)]
pub struct Recorder(());

impl HttpConnector for Recorder {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Recorded(client)))
    }
}

/// An HTTP client that notes each failure.
#[derive(Debug)]
struct Recorded(HttpClient);

#[async_trait::async_trait]
impl HttpService for Recorded {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        note(Trouble::Transport);
        let response = self.0.execute(request).await?;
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
        note(Trouble::Status(Refusal {
            status: head.status.as_u16(),
            code: body.code,
            message: body.message,
            region: region.map(String::from).or(body.region),
        }));
        Ok(HttpResponse::from_parts(head, bytes.into()))
    }
}
