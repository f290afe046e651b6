//! As much of gRPC as it takes to pass calls on, and to answer a few.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{BufMut, Bytes};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue, TE};
use hyper::http::response::Parts;
use hyper::http::uri::PathAndQuery;
use hyper::{HeaderMap, Request, Response};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::messages::DiagnosticsField;
use super::no_reply::NoReply;

/// What goes back to Terraform.
pub type Reply = Response<BoxBody<Bytes, hyper::Error>>;

const OK: u16 = 0;
/// Terraform shows the message of this status.
const FAILED_PRECONDITION: u16 = 9;
/// Terraform shows this status as a plug-in that did not respond, and drops its message.
const UNAVAILABLE: u16 = 14;

const GRPC: HeaderValue = HeaderValue::from_static("application/grpc");
const ESCAPED_IN_MESSAGES: &AsciiSet = &CONTROLS.add(b'%');

/// A flag for compression, and the message's length.
const FRAME_HEADER: usize = 5;

/// A call that has been read whole, so that it can be inspected, and sent again.
#[derive(Clone)]
pub struct WholeCall {
    path: PathAndQuery,
    headers: HeaderMap,
    body: Bytes,
}

impl WholeCall {
    pub async fn read(request: Request<Incoming>) -> Result<Self, NoReply> {
        let (parts, body) = request.into_parts();
        let path = parts
            .uri
            .path_and_query()
            .cloned()
            .ok_or(NoReply::Unreadable)?;
        let body = body.collect().await.map_err(|_| NoReply::Unreadable)?;
        Ok(Self {
            path,
            headers: parts.headers,
            body: body.to_bytes(),
        })
    }

    /// A call of the proxy's own, with an empty message.
    pub fn empty(path: &'static str) -> Self {
        let headers = [
            (CONTENT_TYPE, GRPC),
            (TE, HeaderValue::from_static("trailers")),
        ];
        Self {
            path: PathAndQuery::from_static(path),
            headers: HeaderMap::from_iter(headers),
            body: frame(&[]),
        }
    }

    pub fn method(&self) -> &str {
        method_of(self.path.path())
    }

    pub fn message(&self) -> Option<Bytes> {
        unframe(&self.body)
    }

    pub fn into_request(self) -> Request<Full<Bytes>> {
        let uri = hyper::Uri::builder()
            .scheme("http")
            .authority("provider")
            .path_and_query(self.path);
        let mut request = Request::new(Full::new(self.body));
        *request.method_mut() = hyper::Method::POST;
        *request.uri_mut() = uri.build().expect("each of its parts is valid");
        *request.headers_mut() = self.headers;
        request
    }
}

/// The last part of a call's path, such as `ApplyResourceChange`.
pub fn method_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// A provider's reply that has been read whole, so that it can be inspected and added to.
pub struct WholeReply {
    parts: Parts,
    body: Bytes,
    /// A failure may come as headers alone.
    trailers: Option<HeaderMap>,
}

impl WholeReply {
    pub async fn read(response: Response<Incoming>) -> Result<Self, hyper::Error> {
        let (parts, body) = response.into_parts();
        let collected = body.collect().await?;
        let trailers = collected.trailers().cloned();
        Ok(Self {
            parts,
            body: collected.to_bytes(),
            trailers,
        })
    }

    /// `None` if the call failed as a whole.
    pub fn message(&self) -> Option<Bytes> {
        unframe(&self.body)
    }

    /// The errors that the provider reports. `None` if the call failed as a whole.
    pub fn errors(&self, field: DiagnosticsField) -> Option<Vec<String>> {
        field.errors_in(self.message()?)
    }

    /// Adds fields to the message. In Protocol Buffers, joining two messages merges them.
    pub fn append(&mut self, fields: &[u8]) {
        if let Some(message) = self.message() {
            self.body = frame(&[&message, fields].concat());
        }
    }

    pub fn into_reply(self) -> Reply {
        Response::from_parts(self.parts, body_of(self.body, self.trailers))
    }
}

/// Passes a reply on as it comes, and drops `kept` when it has ended.
pub fn stream(response: Response<Incoming>, kept: impl Send + Sync + Unpin + 'static) -> Reply {
    response.map(|body| Keeping { body, _kept: kept }.boxed())
}

/// A body, and a value that must live for as long as the body does.
struct Keeping<T> {
    body: Incoming,
    _kept: T,
}

impl<T: Unpin> Body for Keeping<T> {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

/// The message in a body that has just one, which is not compressed.
pub fn unframe(body: &Bytes) -> Option<Bytes> {
    let (header, message) = body.split_first_chunk::<FRAME_HEADER>()?;
    let [compression, length @ ..] = *header;
    if compression != 0 || u32::from_be_bytes(length) as usize != message.len() {
        return None;
    }
    Some(body.slice(FRAME_HEADER..))
}

fn frame(message: &[u8]) -> Bytes {
    let mut body = vec![0];
    body.put_u32(message.len() as u32);
    body.extend_from_slice(message);
    body.into()
}

pub fn success(message: &[u8]) -> Reply {
    own_reply(frame(message), OK, "")
}

pub fn failure(failure: &NoReply) -> Reply {
    match failure {
        NoReply::Provider(error) => own_reply(Bytes::new(), UNAVAILABLE, &error.to_string()),
        own => {
            let why = format!("keylatch: {own}");
            own_reply(Bytes::new(), FAILED_PRECONDITION, &why)
        }
    }
}

fn own_reply(body: Bytes, status: u16, why: &str) -> Reply {
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", status.into());
    let escaped = utf8_percent_encode(why, ESCAPED_IN_MESSAGES).to_string();
    if let Ok(why) = HeaderValue::try_from(escaped) {
        trailers.insert("grpc-message", why);
    }
    let mut reply = Response::new(body_of(body, Some(trailers)));
    reply.headers_mut().insert(CONTENT_TYPE, GRPC);
    reply
}

fn body_of(body: Bytes, trailers: Option<HeaderMap>) -> BoxBody<Bytes, hyper::Error> {
    let data = Full::new(body).map_err(|never| match never {});
    match trailers {
        Some(trailers) => data
            .with_trailers(std::future::ready(Some(Ok(trailers))))
            .boxed(),
        None => data.boxed(),
    }
}
