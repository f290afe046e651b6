//! What Terraform tells a provider of one change, and the hashes by which it is known again.

use keylatch_config::rules::Attribute;
use sha2::{Digest as _, Sha256};

/// The attributes that name an object, in the providers that have proofs.
const NAMES: [&str; 3] = ["id", "name", "metadata.name"];

/// What a change does to its object. A replacement is a delete and a create, each a change of its own.
#[derive(Debug, Clone, Copy, PartialEq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Create,
    Update,
    Delete,
}

/// The values in one call about one resource.
#[derive(Debug, Clone)]
pub struct States {
    pub type_name: String,
    /// Null for a create.
    pub prior: Attribute,
    /// Null for a delete.
    pub planned: Attribute,
    /// What the user wrote. Null for a delete.
    pub configuration: Attribute,
}

/// Stands for a configuration or for an object. It has no salt, so it must not be stored as it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Digest(pub(super) [u8; 32]);

impl States {
    pub fn action(&self) -> Action {
        match (&self.prior, &self.planned) {
            (Attribute::Null, _) => Action::Create,
            (_, Attribute::Null) => Action::Delete,
            _ => Action::Update,
        }
    }

    /// The state that describes the object: the planned one, or for a delete the prior one.
    pub(super) fn subject(&self) -> &Attribute {
        match self.action() {
            Action::Delete => &self.prior,
            Action::Create | Action::Update => &self.planned,
        }
    }

    /// The same for a change that comes again in a later apply.
    pub(super) fn digest(&self) -> Digest {
        if self.action() == Action::Delete {
            return Digest::of_object(&self.type_name, &self.prior);
        }
        let mut hash = start_hash("configuration", &self.type_name);
        add_value(&mut hash, &self.configuration, Some(&self.planned));
        Digest(hash.finalize().into())
    }
}

impl Digest {
    pub(super) fn of_parent(parent: &str) -> Self {
        Self(start_hash("parent", parent).finalize().into())
    }

    /// By the object's ID, or by its whole state if it has none.
    pub fn of_object(type_name: &str, state: &Attribute) -> Self {
        let mut hash = start_hash("object", type_name);
        match id_of(state) {
            Some(id) => add_text(&mut hash, id),
            None => add_value(&mut hash, state, None),
        }
        Self(hash.finalize().into())
    }
}

/// The known texts at a path. A state that lacks the path has none.
pub(super) fn texts_at<'a>(state: &'a Attribute, path: &str) -> Vec<&'a str> {
    let values = state.values_at(path).unwrap_or_default();
    let texts = values.into_iter().filter_map(Attribute::as_text);
    texts.filter(|text| !text.is_empty()).collect()
}

pub(super) fn id_of(state: &Attribute) -> Option<&str> {
    texts_at(state, "id").first().copied()
}

/// An object's ID and its name, in lower case, since many services ignore case.
pub(super) fn names_of(state: &Attribute) -> Vec<String> {
    let names = NAMES.iter().flat_map(|path| texts_at(state, path));
    names.map(str::to_lowercase).collect()
}

/// Adds every text in a value to `texts`, however deep it lies.
pub(super) fn gather_texts<'a>(value: &'a Attribute, texts: &mut Vec<&'a str>) {
    match value {
        Attribute::Null | Attribute::Unknown => {}
        Attribute::Text(text) => texts.push(text),
        Attribute::List(elements) => {
            for element in elements {
                gather_texts(element, texts);
            }
        }
        Attribute::Object(members) => {
            for member in members.values() {
                gather_texts(member, texts);
            }
        }
    }
}

fn start_hash(kind: &str, type_name: &str) -> Sha256 {
    let mut hash = Sha256::new();
    add_text(&mut hash, kind);
    add_text(&mut hash, type_name);
    hash
}

fn add_text(hash: &mut Sha256, text: &str) {
    hash.update((text.len() as u64).to_le_bytes());
    hash.update(text);
}

/// Leaves out what is null in `planned`. Such a value is write-only, and may differ in each apply.
fn add_value(hash: &mut Sha256, value: &Attribute, planned: Option<&Attribute>) {
    match value {
        _ if planned == Some(&Attribute::Null) => hash.update("-"),
        Attribute::Null | Attribute::Unknown => hash.update("-"),
        Attribute::Text(text) => add_text(hash, text),
        Attribute::List(elements) => {
            hash.update("[");
            for (index, element) in elements.iter().enumerate() {
                let twin = match planned {
                    Some(Attribute::List(twins)) => twins.get(index),
                    _ => None,
                };
                add_value(hash, element, twin);
            }
            hash.update("]");
        }
        Attribute::Object(members) => {
            hash.update("{");
            for (name, member) in members {
                let twin = match planned {
                    Some(Attribute::Object(twins)) => twins.get(name),
                    _ => None,
                };
                add_text(hash, name);
                add_value(hash, member, twin);
            }
            hash.update("}");
        }
    }
}
