//! Writes an ordering into the text that it came from, and copies everything else byte for byte.
//!
//! Each gate's comment records the edges that were added for it, so that a later run can replace
//! them and still tell them from the user's.

use std::collections::{BTreeMap, HashMap};

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use serde_json::json;

use super::chains::{Chain, Ordering};
use super::document::{Block, Document, GATE_TYPE, Kind, all, each, objects, string};

/// The text of `document` with `ordering` applied.
pub fn rewrite(document: &Document, ordering: &Ordering) -> String {
    let text = document.json.text;
    let mut edits = Edits { text, by_start: BTreeMap::new() };
    for block in document.blocks.iter().filter(|block| block.kind != Kind::Local) {
        let add = ordering.edges.get(&block.address).map_or(&[][..], |edges| &edges.add);
        edits.set_depends_on(document, block, add);
    }

    let mut old: HashMap<_, _> =
        document.gates.iter().map(|gate| (gate.address.as_str(), gate)).collect();
    let mut new = Vec::new();
    for chain in &ordering.chains {
        let body = gate(chain, ordering);
        match old.remove(chain.gate.as_str()) {
            Some(gate) if is_up_to_date(gate, &body, text) => {}
            Some(gate) => edits.at(gate.body).replace = Some(body.to_string()),
            None => new.push(format!("{}: {body}", json!(chain.gate[GATE_TYPE.len() + 1..]))),
        }
    }
    // A gate with no record came from `serialize`, and edges that are not ours may point to it.
    old.values()
        .filter(|gate| gate.record().is_some())
        .for_each(|gate| edits.at(gate.body).remove = true);
    edits.add_gates(&document.json.root, new);

    let root = &document.json.root;
    [&text[..root.start()], &edits.render(root).unwrap_or_else(|| "{}".into()), &text[root.end()..]]
        .concat()
}

fn gate(chain: &Chain, ordering: &Ordering) -> serde_json::Value {
    let is_ours = |(member, target): &(&String, &String)| {
        ordering.edges.get(*member).is_some_and(|edges| edges.add.contains(target))
    };
    let added: BTreeMap<_, _> = chain.links().filter(is_ours).collect();
    json!({ "//": { "keylatch": { "version": 1, "added": added } }, "input": chain.input })
}

fn is_up_to_date(gate: &Block, body: &serde_json::Value, text: &str) -> bool {
    if gate.record().is_some() {
        return serde_json::from_str(gate.body.text(text))
            .is_ok_and(|old: serde_json::Value| old == *body);
    }
    body["//"]["keylatch"]["added"] == json!({})
        && gate.get("input").and_then(string) == body["input"].as_str()
}

#[derive(Default)]
struct Edit {
    remove: bool,
    replace: Option<String>,
    /// More elements or properties, for a list or an object.
    append: Vec<String>,
}

struct Edits<'a> {
    text: &'a str,
    /// By the position at which the value starts.
    by_start: BTreeMap<usize, Edit>,
}

impl<'a> Edits<'a> {
    fn at(&mut self, value: &impl Ranged) -> &mut Edit {
        self.by_start.entry(value.start()).or_default()
    }

    fn set_depends_on(&mut self, document: &Document<'a>, block: &Block<'a>, add: &[String]) {
        let own: Vec<_> = document.own_depends_on(block).map(Ranged::start).collect();
        let mut missing: Vec<_> = add.iter().collect();
        for entry in all(block.body, "depends_on")
            .flat_map(each)
            .filter(|entry| !own.contains(&entry.start()))
        {
            match missing.iter().position(|target| Some(target.as_str()) == string(entry)) {
                Some(kept) => drop(missing.remove(kept)),
                None => self.at(entry).remove = true,
            }
        }
        if missing.is_empty() {
            return;
        }
        let entries: Vec<_> = missing.iter().map(|target| json!(target).to_string()).collect();
        let existing = block.body.as_object().and_then(|body| body.get("depends_on"));
        match existing.map(|property| &property.value) {
            Some(list @ Value::Array(_)) => self.at(list).append = entries,
            Some(Value::NullKeyword(null)) => {
                self.at(null).replace = Some(format!("[{}]", entries.join(", ")))
            }
            Some(one) => {
                self.at(one).replace =
                    Some(format!("[{}, {}]", one.text(self.text), entries.join(", ")))
            }
            None => {
                self.at(block.body).append =
                    vec![format!("\"depends_on\": [{}]", entries.join(", "))]
            }
        }
    }

    /// There is a member, so there is a `resource` section, unless every member is a module.
    fn add_gates(&mut self, root: &'a Value<'a>, mut gates: Vec<String>) {
        let Some(resources) =
            all(root, "resource").flat_map(objects).next().filter(|_| !gates.is_empty())
        else {
            return;
        };
        let mut homes =
            all(root, "resource").flat_map(|section| all(section, GATE_TYPE)).flat_map(objects);
        match homes.next() {
            Some(home) => self.at(home).append.append(&mut gates),
            None => {
                let outer =
                    resources.properties.last().map_or("", |last| self.space_before(last.start()));
                let unit = outer.trim_start_matches(['\r', '\n']);
                let inner = format!("{outer}{}", &unit[..unit.len() / 2]);
                let gates = gates.join(&format!(",{inner}"));
                self.at(resources)
                    .append
                    .push(format!("\"{GATE_TYPE}\": {{{inner}{gates}{outer}}}"));
            }
        }
    }

    fn space_before(&self, at: usize) -> &'a str {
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
        if self.by_start.range(value.start()..value.end()).next().is_none() {
            return Some(value.text(self.text).into());
        }
        let children: Vec<(usize, &Value)> = match value {
            Value::Object(object) => {
                object.properties.iter().map(|p| (p.start(), &p.value)).collect()
            }
            _ => each(value).map(|element| (element.start(), element)).collect(),
        };
        let mut items = Vec::new();
        for (start, child) in &children {
            let lead = &self.text[start - self.space_before(*start).len()..child.start()];
            items.extend(self.render(child).map(|child| format!("{lead}{child}")));
        }
        let space = children.last().map_or("", |(start, _)| self.space_before(*start));
        items
            .extend(edit.iter().flat_map(|edit| &edit.append).map(|item| format!("{space}{item}")));
        let close = value.end() - 1;
        let (open, end) = (&self.text[value.start()..=value.start()], &self.text[close..=close]);
        (!items.is_empty())
            .then(|| format!("{open}{}{}{end}", items.join(","), self.space_before(close)))
    }
}
