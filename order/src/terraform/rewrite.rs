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
    for block in &document.blocks {
        if block.kind == Kind::Local || block.file.is_some() {
            continue;
        }
        let add = match ordering.edges.get(&block.address) {
            Some(edges) => edges.add.as_slice(),
            None => &[],
        };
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
            None => {
                let name = &chain.gate[GATE_TYPE.len() + 1..];
                new.push(format!("{}: {body}", json!(name)));
            }
        }
    }
    // A gate with no record came from `serialize`, and edges that are not ours may point to it.
    for gate in old.values().filter(|gate| gate.record().is_some()) {
        edits.at(gate.body).remove = true;
    }
    add_gates(&mut edits, &document.json.root, new);
    edits.apply(&document.json.root)
}

/// The body of a chain's gate.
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
    for entry in all(block.body, "depends_on").flat_map(each) {
        if own.contains(&entry.start()) {
            continue;
        }
        // An earlier run wrote this entry. It stays only if it is still wanted.
        let is_entry = |target: &&String| Some(target.as_str()) == string(entry);
        if let Some(position) = missing.iter().position(is_entry) {
            missing.remove(position);
        } else {
            edits.at(entry).remove = true;
        }
    }
    edits.extend_list(block.body, "depends_on", &missing);
}

/// Adds new gates to the file's section for their type, and makes that section if there is none.
fn add_gates<'a>(edits: &mut Edits<'a>, root: &'a Value<'a>, gates: Vec<String>) {
    if gates.is_empty() {
        return;
    }
    let sections = all(root, "resource").flat_map(|section| all(section, GATE_TYPE));
    if let Some(section) = sections.flat_map(objects).next() {
        edits.at(section).append.extend(gates);
        return;
    }
    // A gate has members, so the file has resources.
    let Some(resources) = all(root, "resource").flat_map(objects).next() else {
        return;
    };
    // A type is indented by two levels, and a gate by three.
    let before_type = match resources.properties.last() {
        Some(last) => edits.space_before(last.start()),
        None => "",
    };
    let two_levels = before_type.trim_start_matches(['\r', '\n']);
    let before_gate = format!("{before_type}{}", &two_levels[..two_levels.len() / 2]);
    let gates = gates.join(&format!(",{before_gate}"));
    let section = format!("\"{GATE_TYPE}\": {{{before_gate}{gates}{before_type}}}");
    edits.at(resources).append.push(section);
}
