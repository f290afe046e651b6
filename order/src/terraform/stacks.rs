//! Keys that several stacks share. Edges cannot order those: each stack is an apply of its own.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::document::{Document, Kind};
use super::keys::Keys;
use super::members;
use crate::graph::spread;
use crate::rules::{Rules, replace_references};

/// Two stacks that share a key, and neither of which depends on the other.
pub struct Overlap {
    pub key: String,
    pub earlier: usize,
    pub later: usize,
    /// Whether `later` is to depend on `earlier`.
    pub is_linked: bool,
}

/// `needs` has the stacks that each depends on already. A pair that `links` accepts counts as ordered
/// from then on, so no link can close a cycle.
pub fn overlaps(
    stacks: &[(&str, Document, Rules)],
    mut needs: Vec<Vec<usize>>,
    links: impl Fn(usize) -> bool,
) -> Vec<Overlap> {
    let shared = shared_keys(stacks);
    let mut overlaps = Vec::new();
    for later in 0..stacks.len() {
        let mut ancestors = spread(&needs, [later]);
        for (key, users) in shared.iter().filter(|(_, users)| users.contains(&later)) {
            for &earlier in users.range(..later) {
                if ancestors[earlier].is_some() || spread(&needs, [earlier])[later].is_some() {
                    continue;
                }
                let is_linked = links(earlier) || links(later);
                if is_linked {
                    needs[later].push(earlier);
                    ancestors = spread(&needs, [later]);
                }
                overlaps.push(Overlap {
                    key: key.clone(),
                    earlier,
                    later,
                    is_linked,
                });
            }
        }
    }
    overlaps
}

/// Each key that more than one stack has, and the indexes of those stacks.
fn shared_keys(stacks: &[(&str, Document, Rules)]) -> BTreeMap<String, BTreeSet<usize>> {
    // CDKTF names the output behind a cross-stack reference after what it refers to.
    let mut exports = HashMap::<&str, Vec<(&str, String)>>::new();
    for (name, document, rules) in stacks {
        let mut keys = Keys::new(document, rules);
        for output in &document.blocks {
            if output.kind == Kind::Output
                && let Some(id) = output.address.strip_prefix("output.")
                && let Some(value) = output.get("value")
            {
                let text = qualify(&keys.read(value).text, name, &HashMap::new());
                exports.entry(id).or_default().push((name, text));
            }
        }
    }

    let mut users = BTreeMap::<String, BTreeSet<usize>>::new();
    for (index, (name, document, rules)) in stacks.iter().enumerate() {
        let found = members::find(document, rules);
        for key in found.by_key.keys().chain(&found.between_stacks) {
            let key = qualify(key, name, &exports);
            users.entry(key).or_default().insert(index);
        }
    }
    users.retain(|_, stacks| stacks.len() > 1);
    users
}

/// Rewrites a key's references so that they mean the same in every stack.
fn qualify(key: &str, stack: &str, exports: &HashMap<&str, Vec<(&str, String)>>) -> String {
    const FROM_OTHER_STACK: &str = "data.terraform_remote_state.cross-stack-reference-input-";
    replace_references(key, |reference| {
        let remote = reference.strip_prefix(FROM_OTHER_STACK);
        let Some((from, output)) = remote.and_then(|rest| rest.split_once(".outputs.")) else {
            return format!("${{{reference} in {stack}}}");
        };
        let mut origins = exports.get(output).into_iter().flatten();
        match origins.find(|(origin, _)| origin.replace('/', "") == from) {
            Some((_, text)) => text.clone(),
            None => format!("${{{reference}}}"),
        }
    })
}
