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
    /// The blocks that use certain inputs.
    Inputs,
    /// Every block.
    Everything,
    /// Every block, and every data source in it is deferred.
    EveryRead,
}

/// Each deferred read that a resource could be using, with the member that it is downstream of.
pub(super) fn find(
    document: &Document,
    graph: &Graph,
    folder: &Folder,
    members: Vec<usize>,
) -> Vec<(String, usize)> {
    let search = Search {
        document,
        graph,
        folder,
        depth: 0,
    };
    search.run(members, Reach::Inputs)
}

/// For each block, the start from which a new edge reaches it, if one does.
type Origins = [Option<usize>];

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
            let is_deferred = reach == Reach::EveryRead || self.waits_for_module(block, &origin);
            let is_used_read = block.address.starts_with("data.") && is_used[index].is_some();
            if is_used_read && (is_deferred || has_conditions(block)) {
                found.push((block.place(), member));
            }

            // A module that is a member has been allowed to defer its own reads.
            let is_allowed = index == member && self.depth == 0;
            if block.kind == Kind::Module && !is_allowed {
                let inputs = self.reached_inputs(block, &origin);
                let inner = if is_deferred {
                    Reach::EveryRead
                } else if reach > Reach::Inputs || self.is_reached_whole(block, &inputs, &origin) {
                    Reach::Everything
                } else {
                    Reach::Inputs
                };
                for read in self.in_module(block, &inputs, inner) {
                    found.push((read, member));
                }
            }
        }
        found
    }

    fn depends_on(&self, block: &Block<'a>) -> References {
        let mut references = References::default();
        for entry in self.document.own_depends_on(block).filter_map(string) {
            references.in_bare(entry);
        }
        references
    }

    fn is_reached(&self, references: &References, origin: &Origins) -> bool {
        resolve(self.document, references).any(|index| origin[index].is_some())
    }

    /// Whether the block's `depends_on` names a module that a new edge reaches.
    fn waits_for_module(&self, block: &Block<'a>, origin: &Origins) -> bool {
        resolve(self.document, &self.depends_on(block)).any(|index| {
            let kind = self.document.blocks[index].kind;
            origin[index].is_some() && !matches!(kind, Kind::Resource | Kind::Read)
        })
    }

    /// The names of a module call's arguments that a new edge reaches.
    fn reached_inputs(&self, call: &Block<'a>, origin: &Origins) -> Vec<&'a str> {
        let mut inputs = Vec::new();
        for argument in properties(call.body) {
            let mut references = References::default();
            scan(&argument.value, &mut references);
            if self.is_reached(&references, origin) {
                inputs.push(argument.name.as_str());
            }
        }
        inputs
    }

    /// Whether a new edge reaches something that every block of a module waits for.
    fn is_reached_whole(&self, call: &Block<'a>, inputs: &[&str], origin: &Origins) -> bool {
        let mut waits_for = self.depends_on(call);
        waits_for.addresses.extend(providers(self.document, call));
        let repeats_by_input = inputs.contains(&"count") || inputs.contains(&"for_each");
        repeats_by_input || self.is_reached(&waits_for, origin)
    }

    /// Words for each deferred read inside a module.
    fn in_module(&self, call: &Block<'a>, inputs: &[&str], reach: Reach) -> Vec<String> {
        let place = call.place();
        match self.search_module(call, inputs, reach) {
            Some(reads) => reads
                .iter()
                .map(|(read, _)| format!("{read} of {place}"))
                .collect(),
            None if reach == Reach::EveryRead => {
                vec![format!(
                    "any data source of {place}, whose source is not here to read"
                )]
            }
            None => Vec::new(),
        }
    }

    /// `None` if the module cannot be read.
    fn search_module(
        &self,
        call: &Block<'a>,
        inputs: &[&str],
        reach: Reach,
    ) -> Option<Vec<(String, usize)>> {
        if self.depth >= MOST_DEPTH {
            return None;
        }
        let name = call.address.strip_prefix("module.")?;
        let source = string(call.get("source")?)?;
        let folder = &self.folder.module(name, source)?;
        let no_file = Json::parse("{}").ok()?;
        let files = folder.parse();
        let document = &Document::read(&no_file, &files).ok()?;
        let graph = &graph(document, &mut Vec::new()).ok()?;
        let starts = if reach == Reach::Inputs {
            let variable = |name| document.find(&format!("var.{name}"));
            inputs.iter().filter_map(variable).collect()
        } else {
            (0..document.blocks.len()).collect()
        };
        let search = Search {
            document,
            graph,
            folder,
            depth: self.depth + 1,
        };
        Some(search.run(starts, reach))
    }
}

fn has_conditions(block: &Block) -> bool {
    let has_condition = |lifecycle| {
        all(lifecycle, "precondition").next().is_some()
            || all(lifecycle, "postcondition").next().is_some()
    };
    block
        .bodies()
        .flat_map(|body| all(body, "lifecycle"))
        .any(has_condition)
}
