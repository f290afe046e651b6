//! The values of one change that could name its parent.

use keylatch_config::fold_azure_id;
use keylatch_config::rules::Attribute;

/// These keep the work for one change small, however large the resource is.
const MOST_VALUES: usize = 256;
const LONGEST_VALUE: usize = 2048;

/// What the learner knows of one change.
#[derive(Debug)]
pub struct Facts {
    pub type_name: String,
    pub(super) values: Vec<Value>,
}

/// One value, at a path that a rule could name.
#[derive(Debug, PartialEq)]
pub(super) struct Value {
    pub path: String,
    pub text: String,
    pub is_sensitive: bool,
}

impl Facts {
    /// `states` are the prior and the planned state. `is_sensitive` is asked about each path.
    pub fn new(
        type_name: &str,
        states: &[&Attribute],
        is_sensitive: impl Fn(&str) -> bool,
    ) -> Self {
        let mut values = Vec::new();
        // Level by level, so that one large block cannot crowd out the attributes beside it.
        let mut level = Vec::from_iter(states.iter().map(|state| (String::new(), *state)));
        while !level.is_empty() && values.len() < MOST_VALUES {
            let mut next_level = Vec::new();
            for (path, attribute) in level {
                match attribute {
                    Attribute::Text(text)
                        if could_name_a_parent(text) && values.len() < MOST_VALUES =>
                    {
                        let mut text = text.clone();
                        fold_azure_id(&mut text);
                        values.push(Value {
                            is_sensitive: is_sensitive(&path),
                            path,
                            text,
                        });
                    }
                    Attribute::List(elements) => {
                        next_level.extend(elements.iter().map(|element| (path.clone(), element)));
                    }
                    Attribute::Object(members) => {
                        for (name, member) in members {
                            if can_be_in_a_path(name) {
                                next_level.push((joined(&path, name), member));
                            }
                        }
                    }
                    _ => {}
                }
            }
            level = next_level;
        }
        values.sort_by(|one, other| (&one.path, &one.text).cmp(&(&other.path, &other.text)));
        values.dedup();
        Self {
            type_name: type_name.into(),
            values,
        }
    }

    /// Whether `words` stand in one of the values, so that an error may only be repeating them.
    pub(super) fn contains(&self, words: &str) -> bool {
        self.values.iter().any(|value| value.text.contains(words))
    }

    /// `text`, without the values that the schema calls sensitive.
    pub fn without_secrets(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for secret in self.values.iter().filter(|value| value.is_sensitive) {
            text = text.replace(&secret.text, "(sensitive)");
        }
        text
    }

    /// The start that the types of its provider have in common, such as `aws_`.
    pub(super) fn provider_prefix(&self) -> &str {
        match self.type_name.find('_') {
            Some(underscore) => &self.type_name[..=underscore],
            None => &self.type_name,
        }
    }
}

fn could_name_a_parent(text: &str) -> bool {
    !["", "true", "false"].contains(&text) && text.len() <= LONGEST_VALUE
}

/// In a rule's path, a dot separates names and a number picks an element.
fn can_be_in_a_path(name: &str) -> bool {
    !name.is_empty() && !name.contains('.') && name.parse::<usize>().is_err()
}

fn joined(path: &str, name: &str) -> String {
    if path.is_empty() {
        name.into()
    } else {
        format!("{path}.{name}")
    }
}
