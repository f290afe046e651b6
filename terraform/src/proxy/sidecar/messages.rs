//! The few fields of the plug-in protocol that the proxy reads or writes. Versions 5 and 6 agree on them.

use keylatch_order::rules::Attribute;
use prost::Message;
use rmpv::Value;

#[derive(Message)]
struct ApplyRequest {
    #[prost(string, tag = "1")]
    type_name: String,
    #[prost(message, optional, tag = "2")]
    prior_state: Option<DynamicValue>,
    #[prost(message, optional, tag = "3")]
    planned_state: Option<DynamicValue>,
}

#[derive(Message)]
struct DynamicValue {
    #[prost(bytes = "vec", tag = "1")]
    msgpack: Vec<u8>,
}

#[derive(Message)]
struct ApplyResponse {
    #[prost(message, repeated, tag = "3")]
    diagnostics: Vec<Diagnostic>,
}

#[derive(Message)]
struct Diagnostic {
    #[prost(int32, tag = "1")]
    severity: i32,
    #[prost(string, tag = "2")]
    summary: String,
    #[prost(string, tag = "3")]
    detail: String,
}

pub enum Severity {
    Error = 1,
    Warning = 2,
}

/// A response to `ApplyResourceChange` with one diagnostic. With no new state, Terraform keeps the old
/// one whole. Appended to another response, it adds the diagnostic to that.
pub fn diagnostic(severity: Severity, summary: &str, detail: &str) -> Vec<u8> {
    let diagnostic =
        Diagnostic { severity: severity as i32, summary: summary.into(), detail: detail.into() };
    ApplyResponse { diagnostics: vec![diagnostic] }.encode_to_vec()
}

/// Whether a response to `Configure` has no error.
pub fn accepts_configuration(message: &[u8]) -> bool {
    #[derive(Message)]
    struct ConfigureResponse {
        #[prost(message, repeated, tag = "1")]
        diagnostics: Vec<Diagnostic>,
    }
    ConfigureResponse::decode(message).is_ok_and(|response| {
        response.diagnostics.iter().all(|each| each.severity != Severity::Error as i32)
    })
}

/// A request to `ApplyResourceChange`.
pub struct Change(ApplyRequest);

impl Change {
    pub fn decode(message: &[u8]) -> Option<Self> {
        ApplyRequest::decode(message).ok().map(Self)
    }

    pub fn type_name(&self) -> &str {
        &self.0.type_name
    }

    /// The prior and the planned state. They are maps by attribute name, so no schema is needed.
    pub fn states(&self) -> Option<(Attribute, Attribute)> {
        let state = |value: &Option<DynamicValue>| {
            Some(attribute(rmpv::decode::read_value(&mut &value.as_ref()?.msgpack[..]).ok()?))
        };
        state(&self.0.prior_state).zip(state(&self.0.planned_state))
    }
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
                (name.as_str().unwrap_or_default().to_owned(), attribute(value))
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
            Some(DynamicValue { msgpack })
        };
        ApplyRequest {
            type_name: "kid".into(),
            prior_state: state(&Value::Nil),
            planned_state: state(planned),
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
        let (prior, planned) = Change::decode(&request(&sample())).unwrap().states().unwrap();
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
                Attribute::Object(expected.map(|(name, value)| (name.to_owned(), value)).into())
            )
        );
    }

    #[test]
    fn a_damaged_request_is_refused_or_read_and_never_panics() {
        let (mut rng, mut refused) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut bytes = request(&sample());
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.u8(..);
            refused +=
                usize::from(Change::decode(&bytes).and_then(|change| change.states()).is_none());
        }
        assert!((1000..19_000).contains(&refused), "{refused}");
    }
}
