//! As much of gRPC as it takes to pass calls on, and to answer a few.

use bytes::{BufMut, Bytes};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Response};

pub type Reply = Response<BoxBody<Bytes, hyper::Error>>;

pub const FAILED_PRECONDITION: u16 = 9;
pub const UNAVAILABLE: u16 = 14;

/// The message in a body that has just one: after a flag for compression, and its length.
pub fn unframe(body: &[u8]) -> Option<&[u8]> {
    let ([0, length @ ..], message) = body.split_first_chunk::<5>()? else { return None };
    (u32::from_be_bytes(*length) as usize == message.len()).then_some(message)
}

pub fn frame(message: &[u8]) -> Bytes {
    let mut body = vec![0];
    body.put_u32(message.len() as u32);
    body.extend_from_slice(message);
    body.into()
}

pub fn with_trailers(body: Bytes, trailers: HeaderMap) -> BoxBody<Bytes, hyper::Error> {
    Full::new(body)
        .with_trailers(std::future::ready(Some(Ok(trailers))))
        .map_err(|never| match never {})
        .boxed()
}

pub fn success(message: &[u8]) -> Reply {
    reply(frame(message), 0, "")
}

pub fn failure(status: u16, why: &str) -> Reply {
    reply(Bytes::new(), status, why)
}

fn reply(body: Bytes, status: u16, why: &str) -> Reply {
    let escape = |byte: u8| {
        if matches!(byte, b' '..=b'~') && byte != b'%' {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", status.into());
    if let Ok(why) = HeaderValue::try_from(why.bytes().map(escape).collect::<String>()) {
        trailers.insert("grpc-message", why);
    }
    let mut reply = Response::new(with_trailers(body, trailers));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    reply
}
