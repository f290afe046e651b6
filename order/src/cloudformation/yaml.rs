//! A template in YAML. It is ordered as JSON, and the new edges are then written into the YAML itself.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use serde_json::{Value, json};

use super::template::{Resource, Template};
use super::yaml_tree::{Content, Node, parse};
use crate::chains::Ordering;
use crate::diagnostic::Diagnostic;

/// A YAML file, parsed.
pub struct Yaml<'a> {
    text: &'a str,
    root: Rc<Node>,
    /// The same document as JSON, with each short tag in its long form.
    pub as_json: String,
}

/// New text for a stretch of the file.
struct Edit {
    place: Range<usize>,
    text: String,
}

impl<'a> Yaml<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Diagnostic> {
        let root = parse(text)?;
        Ok(Self {
            text,
            as_json: root.to_json(),
            root,
        })
    }

    /// The text with `ordering` applied, and every other byte as it was.
    pub fn rewrite(&self, template: &Template, ordering: &Ordering) -> Result<String, Diagnostic> {
        let sections = self
            .root
            .own_pairs()
            .iter()
            .filter(|(key, _)| key.text() == "Resources");
        let mut rewritten = String::new();
        let mut copied_to = 0;
        for (id, body) in sections.flat_map(|(_, section)| section.own_pairs()) {
            let Some(edges) = ordering.edges.get(id.text()) else {
                continue;
            };
            let Some(index) = template.find(id.text()) else {
                continue;
            };
            let Some(edit) = self.edit(body, &template.resources[index], &edges.add) else {
                continue;
            };
            let unchanged = self.text.get(copied_to..edit.place.start);
            rewritten.push_str(unchanged.unwrap_or_default());
            rewritten.push_str(&edit.text);
            copied_to = edit.place.end;
        }
        rewritten.push_str(&self.text[copied_to..]);
        self.check(&rewritten, ordering)?;
        Ok(rewritten)
    }

    /// `None` if the resource has no text of its own to write in.
    fn edit(&self, body: &Node, resource: &Resource, added: &[String]) -> Option<Edit> {
        let added: Vec<String> = added.iter().map(|id| json!(id).to_string()).collect();
        let mut all: Vec<String> = resource
            .depends_on()
            .map(|id| json!(id).to_string())
            .collect();
        all.extend_from_slice(&added);
        let whole_list = format!("[{}]", all.join(", "));

        let pairs = body.own_pairs();
        let Some((key, list)) = pairs.iter().find(|(key, _)| key.text() == "DependsOn") else {
            let entry = format!("DependsOn: {whole_list}");
            let (first_key, _) = pairs.first()?;
            return Some(self.prepend(body, first_key, &[entry], ""));
        };
        match &list.content {
            Content::List(elements) => match elements.first() {
                Some(first) => Some(self.prepend(list, first, &added, "- ")),
                None => Some(insert(list.place.start + 1, added.join(", "))),
            },
            Content::Null if !self.text[list.place.clone()].starts_with(['~', 'n', 'N']) => {
                let colon = key.place.end + self.text[key.place.end..].find(':')?;
                Some(insert(colon + 1, format!(" {whole_list}")))
            }
            _ => Some(Edit {
                place: self.without_comment(&list.place),
                text: whole_list,
            }),
        }
    }

    /// The parser counts a comment after a quoted scalar as a part of it.
    fn without_comment(&self, place: &Range<usize>) -> Range<usize> {
        let scalar = &self.text[place.clone()];
        let before_comment = scalar.split('#').next().unwrap_or_default();
        place.start..place.start + before_comment.trim_end().len()
    }

    /// Puts entries in front of the first one of a list or a mapping, in the style that it has.
    fn prepend(&self, collection: &Node, first: &Node, entries: &[String], bullet: &str) -> Edit {
        if self.text[collection.place.start..].starts_with(['[', '{']) {
            return insert(
                collection.place.start + 1,
                format!("{}, ", entries.join(", ")),
            );
        }
        let line_start = self.text[..first.place.start]
            .rfind('\n')
            .map_or(0, |end| end + 1);
        let line = &self.text[line_start..];
        let indent = &line[..line.len() - line.trim_start_matches(' ').len()];
        let line_end = if self.text[..line_start].ends_with("\r\n") {
            "\r\n"
        } else {
            "\n"
        };
        let mut lines = String::new();
        for entry in entries {
            lines.extend([indent, bullet, entry, line_end]);
        }
        insert(line_start, lines)
    }

    /// An edit inside an anchor also changes its aliases. So this reads the new text, and checks that
    /// it differs from the old by the new edges alone.
    fn check(&self, rewritten: &str, ordering: &Ordering) -> Result<(), Diagnostic> {
        let read = |json: &str| serde_json::from_str::<Value>(json).unwrap_or_default();
        let mut old = read(&self.as_json);
        let new_json = parse(rewritten).map(|root| root.to_json());
        let mut new = read(&new_json.unwrap_or_default());
        let ids: Vec<String> = match old["Resources"].as_object() {
            Some(resources) => resources.keys().cloned().collect(),
            None => Vec::new(),
        };
        for id in ids {
            let mut expected = take_depends_on(&mut old, &id);
            if let Some(edges) = ordering.edges.get(&id) {
                expected.extend(edges.add.iter().cloned());
            }
            if take_depends_on(&mut new, &id) != expected {
                return Err(cannot_write(&id));
            }
        }
        if old == new {
            Ok(())
        } else {
            Err(cannot_write("Resources"))
        }
    }
}

fn insert(at: usize, text: String) -> Edit {
    Edit {
        place: at..at,
        text,
    }
}

fn take_depends_on(template: &mut Value, id: &str) -> BTreeSet<String> {
    let body = template
        .get_mut("Resources")
        .and_then(|resources| resources.get_mut(id));
    let removed = body
        .and_then(Value::as_object_mut)
        .and_then(|body| body.remove("DependsOn"));
    let entries = match removed {
        Some(Value::Array(entries)) => entries,
        other => other.into_iter().collect(),
    };
    entries
        .iter()
        .filter_map(Value::as_str)
        .map(String::from)
        .collect()
}

fn cannot_write(id: &str) -> Diagnostic {
    let message = "its DependsOn cannot be set by itself, as when an anchor shares it with another \
        resource; write it out without the anchor or alias";
    Diagnostic::new(id.escape_debug().to_string(), message)
}
