//! Writes an ordering into the text that it came from.
//!
//! Each gate's comment records the edges that were added for it, so that a later run can replace
//! them and still tell them from the user's.

use std::collections::{BTreeMap, HashMap};

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use serde_json::json;

use super::document::{Block, Document, GATE_TYPE, Kind};
use crate::chains::{Chain, Ordering};
use crate::edits::Edits;
use crate::json::{all, each, objects, string};

/// The text of `document` with `ordering` applied.
pub fn rewrite(document: &Document, ordering: &Ordering) -> String {
    let text = document.json.text;
    let mut edits = Edits::new(text);
    for block in document
        .blocks
        .iter()
        .filter(|block| block.kind != Kind::Local && block.file.is_none())
    {
        let add = ordering
            .edges
            .get(&block.address)
            .map_or(&[][..], |edges| &edges.add);
        set_depends_on(&mut edits, document, block, add);
    }

    let mut old: HashMap<_, _> = document
        .gates
        .iter()
        .map(|gate| (gate.address.as_str(), gate))
        .collect();
    let mut new = Vec::new();
    for chain in &ordering.chains {
        let body = gate(chain, ordering);
        match old.remove(chain.gate.as_str()) {
            Some(gate) if is_up_to_date(gate, &body, text) => {}
            Some(gate) => edits.at(gate.body).replace = Some(body.to_string()),
            None => new.push(format!(
                "{}: {body}",
                json!(chain.gate[GATE_TYPE.len() + 1..])
            )),
        }
    }
    // A gate with no record came from `serialize`, and edges that are not ours may point to it.
    for gate in old.values().filter(|gate| gate.record().is_some()) {
        edits.at(gate.body).remove = true;
    }
    add_gates(&mut edits, &document.json.root, new);
    edits.apply(&document.json.root)
}

fn gate(chain: &Chain, ordering: &Ordering) -> serde_json::Value {
    let is_ours = |(member, target): &(&String, &String)| {
        ordering
            .edges
            .get(*member)
            .is_some_and(|edges| edges.add.contains(target))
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

fn set_depends_on<'a>(
    edits: &mut Edits<'a>,
    document: &Document<'a>,
    block: &Block<'a>,
    add: &[String],
) {
    let own: Vec<_> = document.own_depends_on(block).map(Ranged::start).collect();
    let mut missing: Vec<_> = add.iter().collect();
    for entry in all(block.body, "depends_on")
        .flat_map(each)
        .filter(|entry| !own.contains(&entry.start()))
    {
        match missing
            .iter()
            .position(|target| Some(target.as_str()) == string(entry))
        {
            Some(kept) => drop(missing.remove(kept)),
            None => edits.at(entry).remove = true,
        }
    }
    edits.extend_list(block.body, "depends_on", &missing);
}

/// A file has no module as a member, so with a member it has a `resource` section.
fn add_gates<'a>(edits: &mut Edits<'a>, root: &'a Value<'a>, mut gates: Vec<String>) {
    let Some(resources) = all(root, "resource")
        .flat_map(objects)
        .next()
        .filter(|_| !gates.is_empty())
    else {
        return;
    };
    let mut homes = all(root, "resource")
        .flat_map(|section| all(section, GATE_TYPE))
        .flat_map(objects);
    match homes.next() {
        Some(home) => edits.at(home).append.append(&mut gates),
        None => {
            let outer = resources
                .properties
                .last()
                .map_or("", |last| edits.space_before(last.start()));
            let unit = outer.trim_start_matches(['\r', '\n']);
            let inner = format!("{outer}{}", &unit[..unit.len() / 2]);
            let gates = gates.join(&format!(",{inner}"));
            edits
                .at(resources)
                .append
                .push(format!("\"{GATE_TYPE}\": {{{inner}{gates}{outer}}}"));
        }
    }
}
