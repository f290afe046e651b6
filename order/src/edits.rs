//! Changes values in JSON text, and copies everything else byte for byte.

use std::collections::BTreeMap;

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use serde_json::json;

use crate::json::each;

/// What is to happen to one value.
#[derive(Default)]
pub(crate) struct Edit {
    pub remove: bool,
    pub replace: Option<String>,
    /// More elements or properties, for a list or an object.
    pub append: Vec<String>,
}

/// A JSON text, and the changes to make in it.
pub(crate) struct Edits<'a> {
    pub text: &'a str,
    /// By the position at which the value starts.
    by_start: BTreeMap<usize, Edit>,
}

impl<'a> Edits<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            by_start: BTreeMap::new(),
        }
    }

    pub fn at(&mut self, value: &impl Ranged) -> &mut Edit {
        self.by_start.entry(value.start()).or_default()
    }

    /// Adds `entries` to the list `name` in the object `body`. A lone value there becomes a list.
    pub fn extend_list(&mut self, body: &'a Value<'a>, name: &str, entries: &[&String]) {
        if entries.is_empty() {
            return;
        }
        let entries: Vec<_> = entries
            .iter()
            .map(|entry| json!(entry).to_string())
            .collect();
        match body
            .as_object()
            .and_then(|body| body.get(name))
            .map(|property| &property.value)
        {
            Some(list @ Value::Array(_)) => self.at(list).append = entries,
            Some(Value::NullKeyword(null)) => {
                self.at(null).replace = Some(format!("[{}]", entries.join(", ")))
            }
            Some(one) => {
                self.at(one).replace =
                    Some(format!("[{}, {}]", one.text(self.text), entries.join(", ")))
            }
            None => self.at(body).append = vec![format!("\"{name}\": [{}]", entries.join(", "))],
        }
    }

    /// The whole text, with the edits made.
    pub fn apply(&self, root: &Value) -> String {
        let edited = self.render(root).unwrap_or_else(|| "{}".into());
        [
            &self.text[..root.start()],
            &edited,
            &self.text[root.end()..],
        ]
        .concat()
    }

    pub fn space_before(&self, at: usize) -> &'a str {
        &self.text[self.text[..at].trim_end().len()..at]
    }

    /// `None` if the value is removed, or is a list or an object that has lost all its contents.
    fn render(&self, value: &Value) -> Option<String> {
        let edit = self.by_start.get(&value.start());
        if edit.is_some_and(|edit| edit.remove) {
            return None;
        }
        if let Some(text) = edit.and_then(|edit| edit.replace.clone()) {
            return Some(text);
        }
        if self
            .by_start
            .range(value.start()..value.end())
            .next()
            .is_none()
        {
            return Some(value.text(self.text).into());
        }
        let children: Vec<(usize, &Value)> = match value {
            Value::Object(object) => object
                .properties
                .iter()
                .map(|p| (p.start(), &p.value))
                .collect(),
            _ => each(value)
                .map(|element| (element.start(), element))
                .collect(),
        };
        let mut items = Vec::new();
        for (start, child) in &children {
            let lead = &self.text[start - self.space_before(*start).len()..child.start()];
            items.extend(self.render(child).map(|child| format!("{lead}{child}")));
        }
        let space = children
            .last()
            .map_or("", |(start, _)| self.space_before(*start));
        items.extend(
            edit.iter()
                .flat_map(|edit| &edit.append)
                .map(|item| format!("{space}{item}")),
        );
        let close = value.end() - 1;
        let open = &self.text[value.start()..=value.start()];
        let end = &self.text[close..=close];
        if items.is_empty() {
            return None;
        }
        Some(format!(
            "{open}{}{}{end}",
            items.join(","),
            self.space_before(close)
        ))
    }
}
