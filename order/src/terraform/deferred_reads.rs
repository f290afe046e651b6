//! Data sources that an added edge would put off until the apply.
//!
//! Their values are then unknown in the plan, and a resource that uses one may be replaced for nothing.
//! Terraform defers a read while any of these has a change pending, as a new gate has:
//!
//! - any resource upstream of it, if it has a precondition or a postcondition;
//! - any resource upstream of a module in its `depends_on`, or in that of a module around it.
//!
//! A resource that it names directly is checked alone, and an edge changes nothing about that.

use super::document::{Block, Document, Kind};
use super::expression::References;
use super::folder::Folder;
use super::references::{graph, providers, resolve, scan};
use crate::graph::{Graph, spread};
use crate::json::{Json, all, properties, string};

/// A module that calls itself is refused by Terraform, but must not hang us.
const MOST_DEPTH: usize = 16;

/// What in a module comes to depend on a new edge.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Reach {
    Inputs,
    Everything,
    /// And every data source in it is deferred.
    EveryRead,
}

/// Each deferred read that a resource could be using, with the member that it is downstream of.
pub(super) fn find(
    document: &Document,
    graph: &Graph,
    folder: &Folder,
    members: Vec<usize>,
) -> Vec<(String, usize)> {
    Search {
        document,
        graph,
        folder,
        depth: 0,
    }
    .run(members, Reach::Inputs)
}

/// The search for deferred reads in one module.
struct Search<'s, 'a> {
    document: &'s Document<'a>,
    graph: &'s Graph,
    folder: &'s Folder,
    depth: usize,
}

impl<'a> Search<'_, 'a> {
    fn run(&self, starts: Vec<usize>, reach: Reach) -> Vec<(String, usize)> {
        let blocks = &self.document.blocks;
        let origin = spread(&self.graph.needed_by(), starts);
        // A module's outputs may feed resources outside it.
        let is_user = |index: &usize| match blocks[*index].kind {
            Kind::Resource | Kind::Module | Kind::Provider => true,
            kind => kind == Kind::Output && self.depth > 0,
        };
        let is_used = spread(&self.graph.needs, (0..blocks.len()).filter(is_user));
        let mut found = Vec::new();
        for (index, block) in blocks.iter().enumerate() {
            let Some(member) = origin[index] else {
                continue;
            };
            let is_reached = |found: &References| {
                resolve(self.document, found).any(|other| origin[other].is_some())
            };
            let mut waits_for = References::default();
            for entry in self.document.own_depends_on(block).filter_map(string) {
                waits_for.in_bare(entry);
            }
            let is_reached_module = |other: usize| {
                origin[other].is_some()
                    && !matches!(blocks[other].kind, Kind::Resource | Kind::Read)
            };
            let is_deferred = reach == Reach::EveryRead
                || resolve(self.document, &waits_for).any(is_reached_module);
            if block.address.starts_with("data.")
                && is_used[index].is_some()
                && (is_deferred || has_conditions(block))
            {
                found.push((block.place(), member));
            } else if block.kind == Kind::Module {
                let mut inputs = Vec::new();
                waits_for.addresses.extend(providers(self.document, block));
                for argument in properties(block.body) {
                    let mut named = References::default();
                    scan(&argument.value, &mut named);
                    if is_reached(&named) {
                        inputs.push(argument.name.as_str());
                    }
                }
                // A module that is a member has been allowed to defer its own reads.
                let repeats_by_input = inputs
                    .iter()
                    .any(|name| ["count", "for_each"].contains(name));
                let inner = if is_deferred {
                    Reach::EveryRead
                } else if reach > Reach::Inputs || is_reached(&waits_for) || repeats_by_input {
                    Reach::Everything
                } else {
                    Reach::Inputs
                };
                if index != member || self.depth > 0 {
                    found.extend(
                        self.in_module(block, &inputs, inner)
                            .into_iter()
                            .map(|read| (read, member)),
                    );
                }
            }
        }
        found
    }

    fn in_module(&self, call: &Block<'a>, inputs: &[&str], reach: Reach) -> Vec<String> {
        let search = || {
            let name = call
                .address
                .strip_prefix("module.")
                .filter(|_| self.depth < MOST_DEPTH)?;
            let folder = self.folder.module(name, string(call.get("source")?)?)?;
            let no_file = Json::parse("{}").ok()?;
            let files = folder.parse();
            let document = &Document::read(&no_file, &files).ok()?;
            let graph = &graph(document, &mut Vec::new()).ok()?;
            let starts = match reach {
                Reach::Inputs => inputs
                    .iter()
                    .filter_map(|name| document.find(&format!("var.{name}")))
                    .collect(),
                _ => (0..document.blocks.len()).collect(),
            };
            Some(
                Search {
                    document,
                    graph,
                    folder: &folder,
                    depth: self.depth + 1,
                }
                .run(starts, reach),
            )
        };
        match search() {
            Some(reads) => reads
                .into_iter()
                .map(|(read, _)| format!("{read} of {}", call.place()))
                .collect(),
            None if reach == Reach::EveryRead => vec![format!(
                "any data source of {}, whose source is not here to read",
                call.place()
            )],
            None => Vec::new(),
        }
    }
}

fn has_conditions(block: &Block) -> bool {
    let mut lifecycles = [block.body]
        .into_iter()
        .chain(block.overrides.iter().copied())
        .flat_map(|body| all(body, "lifecycle"));
    lifecycles.any(|lifecycle| {
        all(lifecycle, "precondition")
            .chain(all(lifecycle, "postcondition"))
            .next()
            .is_some()
    })
}
