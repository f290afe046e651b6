//! The identifiers in one change: the values that could name its parent.

use keylatch_config::fold_azure_id;
use keylatch_config::rules::Attribute;

use super::states::States;

/// These keep the work for one change small, however large the resource is.
const MOST_IDENTIFIERS: usize = 128;
const LONGEST_IDENTIFIER: usize = 1024;

/// A shorter number is a setting, such as a port, unless its attribute is named like a reference.
const FEWEST_DIGITS: usize = 6;

/// Attributes that many objects share, and that name no parent.
const SETTINGS: [&str; 11] = [
    "annotations",
    "description",
    "effective_annotations",
    "effective_labels",
    "labels",
    "location",
    "region",
    "tags",
    "tags_all",
    "terraform_labels",
    "timeouts",
];

/// The type and the identifiers of one change.
#[derive(Debug)]
pub struct Facts {
    pub type_name: String,
    pub identifiers: Vec<Identifier>,
}

/// One value, at a path that a rule could name.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identifier {
    pub path: String,
    pub text: String,
}

impl Facts {
    /// `is_sensitive` is asked about each path. A secret is no identifier.
    pub fn new(states: &States, is_sensitive: impl Fn(&str) -> bool) -> Self {
        let mut identifiers = Vec::new();
        // Level by level, so that one large block cannot crowd out the attributes beside it.
        let mut level = vec![
            (String::new(), &states.planned),
            (String::new(), &states.prior),
        ];
        while !level.is_empty() && identifiers.len() < MOST_IDENTIFIERS {
            let mut next_level = Vec::new();
            for (path, attribute) in level {
                match attribute {
                    Attribute::Text(text) if is_identifier(&path, text) && !is_sensitive(&path) => {
                        let mut text = text.clone();
                        fold_azure_id(&mut text);
                        identifiers.push(Identifier { path, text });
                    }
                    Attribute::List(elements) => {
                        next_level.extend(elements.iter().map(|element| (path.clone(), element)));
                    }
                    Attribute::Object(members) => {
                        for (name, member) in members {
                            if may_lead_to_a_parent(name) {
                                next_level.push((joined(&path, name), member));
                            }
                        }
                    }
                    _ => {}
                }
            }
            level = next_level;
        }
        identifiers.truncate(MOST_IDENTIFIERS);
        identifiers.sort();
        identifiers.dedup();
        Self {
            type_name: states.type_name.clone(),
            identifiers,
        }
    }

    /// Whether two changes of one provider are siblings: they have one type, or share an identifier.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        let is_shared = |own: &Identifier| {
            let mut theirs = other.identifiers.iter();
            theirs.any(|theirs| own.is_within(theirs) || theirs.is_within(own))
        };
        self.type_name == other.type_name || self.identifiers.iter().any(is_shared)
    }
}

impl Identifier {
    /// Whether it is the other one, or is an ID below it, as `/zones/a/records` is below `/zones/a`.
    fn is_within(&self, other: &Self) -> bool {
        let rest = self.text.strip_prefix(&other.text);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

/// Whether an attribute is named like one that refers to another object.
pub fn is_named_like_a_reference(path: &str) -> bool {
    let name = path.rsplit('.').next().unwrap_or(path);
    let endings = ["_id", "_ids", "_arn", "_arns", "_name", "_names", "path"];
    name.contains("parent") || endings.iter().any(|ending| name.ends_with(ending))
}

fn is_identifier(path: &str, text: &str) -> bool {
    let is_in_document = |letter: char| letter.is_control() || "{}\"<>".contains(letter);
    if text.len() > LONGEST_IDENTIFIER || text.contains(is_in_document) {
        return false;
    }
    if text.len() < FEWEST_DIGITS && text.parse::<f64>().is_ok() {
        return path == "id" || is_named_like_a_reference(path);
    }
    !["", "true", "false"].contains(&text)
}

/// In a rule's path, a dot separates names and a number picks an element, so a name can have neither.
fn may_lead_to_a_parent(name: &str) -> bool {
    let fits_in_a_path = !name.is_empty() && !name.contains('.') && name.parse::<usize>().is_err();
    fits_in_a_path && !SETTINGS.contains(&name)
}

fn joined(path: &str, name: &str) -> String {
    if path.is_empty() {
        name.into()
    } else {
        format!("{path}.{name}")
    }
}
