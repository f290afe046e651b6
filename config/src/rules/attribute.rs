//! A resource's state as rules see it, and the values at a path in it.

use std::collections::BTreeMap;

/// A resource's state, or a part of it.
#[derive(Debug, Clone, PartialEq)]
pub enum Attribute {
    Null,
    /// Not known yet.
    Unknown,
    /// A string, a number or a boolean.
    Text(String),
    List(Vec<Attribute>),
    Object(BTreeMap<String, Attribute>),
}

/// A step of a path that leads nowhere.
#[derive(Debug)]
pub struct Missing {
    pub name: String,
    /// The names that are there instead.
    pub present: Vec<String>,
}

impl Attribute {
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The values at a path, without nulls. A list on the way stands for each of its elements.
    pub fn values_at(&self, path: &str) -> Result<Vec<&Self>, Missing> {
        let mut values = vec![self];
        for name in path.split('.') {
            let mut inner = Vec::new();
            for value in values {
                value.step_into(name, &mut inner)?;
            }
            values = inner;
        }
        let elements = values.into_iter().flat_map(Self::elements);
        Ok(elements.filter(|value| **value != Self::Null).collect())
    }

    fn elements(&self) -> &[Self] {
        match self {
            Self::List(elements) => elements,
            _ => std::slice::from_ref(self),
        }
    }

    fn step_into<'a>(&'a self, name: &str, found: &mut Vec<&'a Self>) -> Result<(), Missing> {
        match (self, name.parse::<usize>()) {
            (Self::Null | Self::Unknown, _) => found.push(self),
            (Self::List(elements), Ok(index)) => found.extend(elements.get(index)),
            (Self::List(elements), Err(_)) => {
                for element in elements {
                    element.step_into(name, found)?;
                }
            }
            (Self::Object(members), _) if members.contains_key(name) => found.push(&members[name]),
            // A single block may be written with or without its list.
            (Self::Object(_), Ok(0)) => found.push(self),
            (Self::Object(members), _) => {
                let present = members.keys().cloned().collect();
                return Err(Missing {
                    name: name.into(),
                    present,
                });
            }
            (Self::Text(_), _) => {
                return Err(Missing {
                    name: name.into(),
                    present: Vec::new(),
                });
            }
        }
        Ok(())
    }
}
