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
        let joined = entries.join(", ");
        let existing = body.as_object().and_then(|body| body.get(name));
        match existing.map(|property| &property.value) {
            Some(list @ Value::Array(_)) => self.at(list).append = entries,
            Some(Value::NullKeyword(null)) => self.at(null).replace = Some(format!("[{joined}]")),
            Some(one) => {
                let first = one.text(self.text);
                self.at(one).replace = Some(format!("[{first}, {joined}]"));
            }
            None => self.at(body).append = vec![format!("\"{name}\": [{joined}]")],
        }
    }

    /// The whole text, with the edits made.
    pub fn apply(&self, root: &Value) -> String {
        let edited = self.render(root).unwrap_or_else(|| "{}".into());
        let before = &self.text[..root.start()];
        let after = &self.text[root.end()..];
        format!("{before}{edited}{after}")
    }

    /// The white space that ends at this position.
    pub fn space_before(&self, at: usize) -> &'a str {
        &self.text[self.text[..at].trim_end().len()..at]
    }

    /// A value's text after the edits. `None` if it is removed, or is a list or an object that has lost
    /// all its contents.
    fn render(&self, value: &Value) -> Option<String> {
        let no_edit = Edit::default();
        let edit = self.by_start.get(&value.start()).unwrap_or(&no_edit);
        if edit.remove {
            return None;
        }
        if edit.replace.is_some() {
            return edit.replace.clone();
        }
        let mut edits_inside = self.by_start.range(value.start()..value.end());
        if edits_inside.next().is_none() {
            return Some(value.text(self.text).into());
        }

        let mut items = Vec::new();
        let mut space = "";
        for (start, child) in children(value) {
            space = self.space_before(start);
            let name = &self.text[start..child.start()];
            if let Some(child) = self.render(child) {
                items.push(format!("{space}{name}{child}"));
            }
        }
        for item in &edit.append {
            items.push(format!("{space}{item}"));
        }
        if items.is_empty() {
            return None;
        }

        let last = value.end() - 1;
        let opening = &self.text[value.start()..=value.start()];
        let closing = &self.text[last..=last];
        let end_space = self.space_before(last);
        Some(format!("{opening}{}{end_space}{closing}", items.join(",")))
    }
}

/// The values in a list or an object, each with where its entry starts. A property starts at its name.
fn children<'v>(value: &'v Value<'v>) -> Vec<(usize, &'v Value<'v>)> {
    if let Value::Object(object) = value {
        let entries = object.properties.iter();
        return entries.map(|entry| (entry.start(), &entry.value)).collect();
    }
    each(value).map(|entry| (entry.start(), entry)).collect()
}
