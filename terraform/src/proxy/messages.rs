//! The few fields of the plug-in protocol that the proxy reads or writes. Versions 5 and 6 agree on them.

use bytes::Bytes;
use keylatch_config::rules::Attribute;
use prost::Message;
use prost::encoding::message;
use rmpv::Value;

use crate::decide::States;

/// The first fields of a request to plan or apply a change.
#[derive(Message)]
struct Request {
    #[prost(string, tag = "1")]
    type_name: String,
    #[prost(message, optional, tag = "2")]
    prior: Option<DynamicValue>,
    /// In a request to plan, it is only proposed.
    #[prost(message, optional, tag = "3")]
    planned: Option<DynamicValue>,
    #[prost(message, optional, tag = "4")]
    configuration: Option<DynamicValue>,
}

/// The first field of a request that is about one resource.
#[derive(Message)]
struct Named {
    #[prost(string, tag = "1")]
    type_name: String,
}

/// The first fields of a request that has one state, or one configuration.
#[derive(Message)]
struct Subject {
    #[prost(string, tag = "1")]
    type_name: String,
    #[prost(message, optional, tag = "2")]
    state: Option<DynamicValue>,
}

/// The first field of a response that has a state: the planned one, or the new one.
#[derive(Message)]
struct WithState {
    #[prost(message, optional, tag = "1")]
    state: Option<DynamicValue>,
}

/// A resource's state, as the plug-in protocol carries it.
#[derive(Message)]
struct DynamicValue {
    #[prost(bytes = "bytes", tag = "1")]
    msgpack: Bytes,
    /// A provider may answer in this form instead. The proxy does not read it.
    #[prost(bytes = "bytes", tag = "2")]
    json: Bytes,
}

/// An error or a warning for the user.
#[derive(Clone, Message)]
pub struct Diagnostic {
    #[prost(int32, tag = "1")]
    severity: i32,
    #[prost(string, tag = "2")]
    summary: String,
    #[prost(string, tag = "3")]
    detail: String,
}

/// The number of the field in which a response has its diagnostics.
#[derive(Clone, Copy)]
pub struct DiagnosticsField(u32);

impl DiagnosticsField {
    pub const CONFIGURE: Self = Self(1);
    pub const PLAN_ACTION: Self = Self(1);
    pub const READ: Self = Self(2);
    pub const OPEN_EPHEMERAL: Self = Self(1);
    pub const APPLY: Self = Self(3);
    pub const PLAN: Self = Self(4);

    /// The text of each error in a response. `None` if it cannot be read.
    pub fn errors_in(self, mut response: Bytes) -> Option<Vec<String>> {
        use prost::encoding::{DecodeContext, decode_key, skip_field};
        let mut found: Vec<Diagnostic> = Vec::new();
        while !response.is_empty() {
            let (field, wire_type) = decode_key(&mut response).ok()?;
            let context = DecodeContext::default();
            if field == self.0 {
                message::merge_repeated(wire_type, &mut found, &mut response, context).ok()?;
            } else {
                skip_field(wire_type, field, &mut response, context).ok()?;
            }
        }
        found.retain(|diagnostic| diagnostic.severity == Diagnostic::ERROR);
        Some(found.iter().map(Diagnostic::text).collect())
    }

    /// A response with only this diagnostic. Appended to another response, it adds the diagnostic.
    pub fn with(self, diagnostic: &Diagnostic) -> Vec<u8> {
        let mut response = Vec::new();
        message::encode(self.0, diagnostic, &mut response);
        response
    }
}

impl Diagnostic {
    const ERROR: i32 = 1;
    const WARNING: i32 = 2;

    pub fn error(summary: &str, detail: String) -> Self {
        Self {
            severity: Self::ERROR,
            summary: summary.into(),
            detail,
        }
    }

    pub fn warning(summary: &str, detail: String) -> Self {
        Self {
            severity: Self::WARNING,
            summary: summary.into(),
            detail,
        }
    }

    /// All its words. An older provider has them in the summary, and a newer one most of them in the detail.
    fn text(&self) -> String {
        if self.detail.is_empty() {
            self.summary.clone()
        } else {
            format!("{}: {}", self.summary, self.detail)
        }
    }
}

/// The last event of an action, which has failed with this diagnostic.
pub fn action_failed(diagnostic: Diagnostic) -> Vec<u8> {
    #[derive(Message)]
    struct Event {
        #[prost(message, optional, tag = "2")]
        completed: Option<Completed>,
    }
    #[derive(Message)]
    struct Completed {
        #[prost(message, repeated, tag = "1")]
        diagnostics: Vec<Diagnostic>,
    }
    let diagnostics = vec![diagnostic];
    let completed = Some(Completed { diagnostics });
    Event { completed }.encode_to_vec()
}

/// The resource type that a request is about.
pub fn type_in(request: Bytes) -> Option<String> {
    Some(Named::decode(request).ok()?.type_name)
}

/// The type and the state in a request that has them as its first two fields: to read a resource or a
/// data source, or to plan a change.
pub fn subject_of(request: Bytes) -> Option<(String, Attribute)> {
    let Subject { type_name, state } = Subject::decode(request).ok()?;
    Some((type_name, read_state(state)?))
}

/// The state in a response that reads a resource, or plans or applies a change.
pub fn state_in(response: Bytes) -> Option<Attribute> {
    read_state(WithState::decode(response).ok()?.state)
}

/// From a request to plan or apply a change. The states are maps by name, so no schema is needed.
pub fn states_of_change(request: Bytes) -> Option<States> {
    let request = Request::decode(request).ok()?;
    Some(States {
        type_name: request.type_name,
        prior: read_state(request.prior)?,
        planned: read_state(request.planned)?,
        configuration: read_state(request.configuration)?,
    })
}

/// From a request to plan or invoke an action. Its configuration stands for the planned state.
pub fn states_of_action(request: Bytes) -> Option<States> {
    let (type_name, planned) = subject_of(request)?;
    Some(States {
        type_name,
        prior: Attribute::Null,
        planned,
        configuration: Attribute::Null,
    })
}

/// `None` if it is damaged. A state that is left out is null.
fn read_state(value: Option<DynamicValue>) -> Option<Attribute> {
    let value = value.unwrap_or_default();
    if value.msgpack.is_empty() && value.json.is_empty() {
        return Some(Attribute::Null);
    }
    let decoded = rmpv::decode::read_value(&mut &value.msgpack[..]).ok()?;
    Some(attribute(decoded))
}

fn attribute(value: Value) -> Attribute {
    match value {
        Value::Nil => Attribute::Null,
        Value::Ext(..) | Value::Binary(_) => Attribute::Unknown,
        Value::String(text) => Attribute::Text(String::from_utf8_lossy(text.as_bytes()).into()),
        // A value of a dynamic type comes after a description of that type.
        Value::Array(mut pair) if matches!(pair[..], [Value::Binary(_), _]) => {
            attribute(pair.swap_remove(1))
        }
        Value::Array(list) => Attribute::List(list.into_iter().map(attribute).collect()),
        Value::Map(members) => {
            let member = |(name, value): (Value, Value)| {
                let name = name.as_str().unwrap_or_default().to_owned();
                (name, attribute(value))
            };
            Attribute::Object(members.into_iter().map(member).collect())
        }
        Value::Boolean(_) | Value::Integer(_) | Value::F32(_) | Value::F64(_) => {
            Attribute::Text(value.to_string())
        }
    }
}

/// Something that a provider wrote to its standard output or error, as `StreamStdio` carries it.
#[derive(Message)]
pub struct StdioData {
    #[prost(bytes = "vec", tag = "2")]
    pub data: Vec<u8>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(planned: &Value) -> Vec<u8> {
        let state = |value: &Value| {
            let mut msgpack = Vec::new();
            rmpv::encode::write_value(&mut msgpack, value).unwrap();
            Some(DynamicValue {
                msgpack: msgpack.into(),
                json: Bytes::new(),
            })
        };
        Request {
            type_name: "kid".into(),
            prior: state(&Value::Nil),
            planned: state(planned),
            configuration: None,
        }
        .encode_to_vec()
    }

    fn sample() -> Value {
        let dynamic = Value::Array(vec![Value::Binary(b"\"string\"".to_vec()), "p".into()]);
        Value::Map(vec![
            ("any".into(), dynamic),
            ("id".into(), Value::Ext(0, vec![0])),
            ("n".into(), 7.into()),
            ("unset".into(), Value::Nil),
        ])
    }

    #[test]
    fn dynamic_unknown_and_unset_values_are_told_apart() {
        let States { prior, planned, .. } = states_of_change(request(&sample()).into()).unwrap();
        let expected = [
            ("any", Attribute::Text("p".into())),
            ("id", Attribute::Unknown),
            ("n", Attribute::Text("7".into())),
            ("unset", Attribute::Null),
        ];
        assert_eq!(
            (prior, planned),
            (
                Attribute::Null,
                Attribute::Object(
                    expected
                        .map(|(name, value)| (name.to_owned(), value))
                        .into()
                )
            )
        );
    }

    #[test]
    fn a_damaged_request_is_refused_or_read_and_never_panics() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut refused = 0;
        for _ in 0..20_000 {
            let mut bytes = request(&sample());
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.u8(..);
            refused += usize::from(states_of_change(bytes.into()).is_none());
        }
        assert!((1000..19_000).contains(&refused), "{refused}");
    }
}
