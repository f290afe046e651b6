//! A provider's schema, read only for the types that the proxy has a question about.

use std::collections::{BTreeMap, HashMap};
use std::sync::OnceLock;

use bytes::Bytes;
use keylatch_config::rules::{Misfit, Rule};
use prost::Message;
use serde_json::Value;

/// The reply to `GetProviderSchema`. Each resource type's part stays as bytes until it is needed.
pub struct Schema {
    resources: HashMap<String, Resource>,
}

/// The schema of one resource type. It is decoded on first use.
struct Resource {
    bytes: Bytes,
    shape: OnceLock<Option<Shape>>,
}

/// What a value is made of.
pub enum Shape {
    /// A string, a number or a boolean.
    Simple,
    List(Box<Shape>),
    Object(BTreeMap<String, Member>),
    /// Blocks by name.
    Map(Box<Shape>),
    /// A map of values, or a dynamic value, in which any name may stand.
    Open,
}

/// An attribute or a block of an object.
pub struct Member {
    shape: Shape,
    is_sensitive: bool,
}

/// A provider's reply to the request for its schema.
#[derive(Message)]
struct Response {
    #[prost(message, repeated, tag = "2")]
    resources: Vec<ResourceEntry>,
}

/// One resource type in that reply.
#[derive(Message)]
struct ResourceEntry {
    #[prost(string, tag = "1")]
    type_name: String,
    #[prost(bytes = "bytes", tag = "2")]
    schema: Bytes,
}

/// The protocol's `Schema` message.
#[derive(Message)]
struct ResourceSchema {
    #[prost(message, optional, tag = "2")]
    block: Option<Block>,
}

/// The attributes and the nested blocks of a resource or of a block.
#[derive(Message)]
struct Block {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    attributes: Vec<Bytes>,
    #[prost(message, repeated, tag = "3")]
    blocks: Vec<NestedBlock>,
}

/// A block inside another.
#[derive(Message)]
struct NestedBlock {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    block: Option<Block>,
    #[prost(int32, tag = "3")]
    nesting: i32,
}

/// The name and the type of one attribute.
#[derive(Message)]
struct AttributeSchema {
    #[prost(string, tag = "1")]
    name: String,
    /// Such as `["list", "string"]`. It is empty for an attribute that has a nested type.
    #[prost(bytes = "bytes", tag = "2")]
    type_in_json: Bytes,
    #[prost(bool, tag = "7")]
    sensitive: bool,
}

/// Protocol 5 uses this field for something else, so it is read only where there is no type.
#[derive(Message)]
struct WithNestedType {
    #[prost(message, optional, tag = "10")]
    nested_type: Option<NestedType>,
}

/// The attributes inside an attribute that is an object.
#[derive(Message)]
struct NestedType {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    attributes: Vec<Bytes>,
    #[prost(int32, tag = "3")]
    nesting: i32,
}

impl Schema {
    pub fn decode(response: Bytes) -> Option<Self> {
        let mut resources = HashMap::new();
        for entry in Response::decode(response).ok()?.resources {
            let resource = Resource {
                bytes: entry.schema,
                shape: OnceLock::new(),
            };
            resources.insert(entry.type_name, resource);
        }
        Some(Self { resources })
    }

    /// `None` for a type that the provider does not have.
    pub fn shape_of(&self, type_name: &str) -> Option<&Shape> {
        let resource = self.resources.get(type_name)?;
        let decode = || {
            let schema = ResourceSchema::decode(resource.bytes.clone()).ok()?;
            schema.block.map(shape_of_block)
        };
        resource.shape.get_or_init(decode).as_ref()
    }
}

impl Shape {
    /// Fails if a resource of this shape lacks an attribute that the rule reads.
    pub fn check(&self, rule: &Rule) -> Result<(), Misfit> {
        for path in rule.paths() {
            let mut shape = self;
            for name in path.split('.') {
                shape = shape
                    .step_into(name)
                    .map_err(|present| Misfit::NoSuchAttribute {
                        rule: rule.type_name.clone(),
                        path: path.clone(),
                        name: name.into(),
                        present,
                    })?;
            }
        }
        Ok(())
    }

    /// Whether the value at a path is a secret, or is inside one.
    pub fn is_sensitive(&self, path: &str) -> bool {
        let (name, rest) = path.split_once('.').unwrap_or((path, ""));
        match self {
            Self::Simple | Self::Open => false,
            Self::List(element) => element.is_sensitive(path),
            Self::Map(element) => element.is_sensitive(rest),
            Self::Object(members) => members
                .get(name)
                .is_some_and(|member| member.is_sensitive || member.shape.is_sensitive(rest)),
        }
    }

    /// Fails with the names that are there instead.
    fn step_into(&self, name: &str) -> Result<&Self, Vec<String>> {
        match self {
            Self::Open => Ok(self),
            Self::Simple => Err(Vec::new()),
            Self::Map(element) => Ok(element),
            Self::List(element) if name.parse::<usize>().is_ok() => Ok(element),
            Self::List(element) => element.step_into(name),
            // A single block may be written with or without its list.
            Self::Object(_) if name == "0" => Ok(self),
            Self::Object(members) => match members.get(name) {
                Some(member) => Ok(&member.shape),
                None => Err(members.keys().cloned().collect()),
            },
        }
    }
}

fn shape_of_block(block: Block) -> Shape {
    let mut members = members_of(block.attributes);
    for nested in block.blocks {
        let shape = nested.block.map_or(Shape::Open, shape_of_block);
        let member = Member {
            shape: nest(shape, nested.nesting),
            is_sensitive: false,
        };
        members.insert(nested.name, member);
    }
    Shape::Object(members)
}

fn members_of(attributes: Vec<Bytes>) -> BTreeMap<String, Member> {
    let mut members = BTreeMap::new();
    for bytes in attributes {
        let Ok(attribute) = AttributeSchema::decode(bytes.clone()) else {
            continue;
        };
        let shape = match serde_json::from_slice(&attribute.type_in_json) {
            Ok(written) => shape_of_type(&written),
            Err(_) => shape_of_nested_type(bytes).unwrap_or(Shape::Open),
        };
        let member = Member {
            shape,
            is_sensitive: attribute.sensitive,
        };
        members.insert(attribute.name, member);
    }
    members
}

fn shape_of_nested_type(attribute: Bytes) -> Option<Shape> {
    let nested = WithNestedType::decode(attribute).ok()?.nested_type?;
    let object = Shape::Object(members_of(nested.attributes));
    Some(nest(object, nested.nesting))
}

/// The shape of a block or a nested type, given how it repeats.
fn nest(shape: Shape, nesting: i32) -> Shape {
    const LIST: i32 = 2;
    const SET: i32 = 3;
    const MAP: i32 = 4;
    match nesting {
        LIST | SET => Shape::List(Box::new(shape)),
        MAP => Shape::Map(Box::new(shape)),
        _ => shape,
    }
}

fn shape_of_type(written: &Value) -> Shape {
    // A type is a name such as `"string"`, or a pair such as `["list", "string"]`.
    let kind = written.as_str().or(written[0].as_str());
    match (kind, &written[1]) {
        (Some("string" | "number" | "bool"), _) => Shape::Simple,
        (Some("list" | "set"), element) => Shape::List(Box::new(shape_of_type(element))),
        (Some("object"), Value::Object(types)) => {
            let mut members = BTreeMap::new();
            for (name, written) in types {
                let member = Member {
                    shape: shape_of_type(written),
                    is_sensitive: false,
                };
                members.insert(name.clone(), member);
            }
            Shape::Object(members)
        }
        _ => Shape::Open,
    }
}
