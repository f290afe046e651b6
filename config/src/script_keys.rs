//! `keys_for` of the Python and Node packages: the keys that an apply in this folder would hold.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::Value;

use crate::carried::{CarriedError, carried_in};
use crate::config::Config;
use crate::error::Error;
use crate::rules::{Attribute, NoKeys, Rules};

/// Why a script gets no keys.
#[derive(Debug, thiserror::Error)]
pub enum KeysError {
    #[error("the attributes cannot be read: {0}")]
    BadAttributes(#[from] serde_json::Error),
    #[error(transparent)]
    Config(#[from] Error),
    #[error(transparent)]
    Carried(#[from] CarriedError),
    #[error(transparent)]
    NoKeys(#[from] NoKeys),
}

/// `attributes` is the JSON of an object.
pub fn keys_here(type_name: &str, attributes: &str) -> Result<Vec<String>, KeysError> {
    let state = attribute(Value::Object(serde_json::from_str(attributes)?));
    let here = Config::here()?;
    let mut keys = BTreeSet::new();
    for rules in rules_in_each(&here.stack.inner_folders())? {
        match rules.keys_for(type_name, &state) {
            Err(NoKeys::NoRule(_) | NoKeys::NoParent(_)) => {}
            found => keys.extend(found?),
        }
    }
    if keys.is_empty() {
        let rules = here.rules(carried_in(".".as_ref())?)?;
        keys.extend(rules.keys_for(type_name, &state)?);
    }
    Ok(keys.into_iter().collect())
}

/// The applies of a Terragrunt unit or a CDKTF project run in other folders, each with its own rules.
pub fn rules_in_each(folders: &[PathBuf]) -> Result<Vec<Rules>, KeysError> {
    let mut all = Vec::new();
    for folder in folders {
        all.push(Config::find(folder, None)?.rules(carried_in(folder)?)?);
    }
    Ok(all)
}

fn attribute(value: Value) -> Attribute {
    match value {
        Value::Null => Attribute::Null,
        Value::Bool(flag) => Attribute::Text(flag.to_string()),
        Value::String(text) => Attribute::Text(text),
        // Terraform has one kind of number, so 7.0 is 7.
        Value::Number(number) => match number.as_f64() {
            Some(float) if number.is_f64() => Attribute::Text(float.to_string()),
            _ => Attribute::Text(number.to_string()),
        },
        Value::Array(list) => Attribute::List(list.into_iter().map(attribute).collect()),
        Value::Object(members) => {
            let members = members.into_iter();
            Attribute::Object(
                members
                    .map(|(name, value)| (name, attribute(value)))
                    .collect(),
            )
        }
    }
}
