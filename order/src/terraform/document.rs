//! A configuration in Terraform's JSON syntax, as a list of blocks.
//!
//! At every level that syntax allows an object or a list of objects, repeated names, and a `"//"`
//! comment, so this works on a syntax tree and not on a map.

use std::collections::{HashMap, HashSet};

use jsonc_parser::ast::Value;

use crate::diagnostic::Diagnostic;
use crate::json::{Json, all, each, properties, string};

pub(super) const GATE_TYPE: &str = "terraform_data";
pub(super) const GATE_PREFIX: &str = "terraform_data.keylatch_";

/// The sections that Terraform and OpenTofu know.
const SECTIONS: [&str; 14] = [
    "action",
    "check",
    "data",
    "ephemeral",
    "import",
    "locals",
    "module",
    "moved",
    "output",
    "provider",
    "removed",
    "resource",
    "terraform",
    "variable",
];

/// What a block is to Terraform.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Resource,
    /// A data source or an ephemeral resource.
    Read,
    Module,
    Local,
    Provider,
    Output,
    Variable,
}

/// One node of a configuration, such as a resource or a local.
pub(super) struct Block<'a> {
    pub kind: Kind,
    /// As expressions name it; for a provider, `provider.NAME[.ALIAS]`.
    pub address: String,
    /// The resource type, or the provider's name.
    pub type_name: &'a str,
    /// An object, except for a local.
    pub body: &'a Value<'a>,
    /// The sibling file that it is in. `None` is the file that is being ordered.
    pub file: Option<&'a str>,
    /// Further bodies from sibling files.
    pub overrides: Vec<&'a Value<'a>>,
}

/// A file of Terraform's JSON syntax, with the blocks of the files beside it.
pub struct Document<'a> {
    pub(super) json: &'a Json<'a>,
    /// Sorted by address, without our gates.
    pub(super) blocks: Vec<Block<'a>>,
    pub(super) gates: Vec<Block<'a>>,
    pub(super) imports: Vec<&'a Value<'a>>,
    /// Each block's position in `blocks`, by its address.
    index: HashMap<String, usize>,
    /// The edges that an earlier `--write` added, and so may take away: member, then target.
    written: HashSet<(&'a str, &'a str)>,
    written_gates: HashSet<String>,
}

impl<'a> Block<'a> {
    pub fn get(&self, name: &str) -> Option<&'a Value<'a>> {
        all(self.body, name).next()
    }

    /// Its own body, and then those that override it.
    pub fn bodies(&self) -> impl Iterator<Item = &'a Value<'a>> {
        std::iter::once(self.body).chain(self.overrides.iter().copied())
    }

    /// The construct's path, which CDKTF leaves in a comment.
    pub fn path(&self) -> Option<&'a str> {
        let metadata = all(self.get("//")?, "metadata").next()?;
        string(all(metadata, "path").next()?)
    }

    fn is_gate(&self) -> bool {
        let Some(hash) = self.address.strip_prefix(GATE_PREFIX) else {
            return false;
        };
        hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    /// What to call it in a message.
    pub fn place(&self) -> String {
        let name = self.path().unwrap_or(&self.address).escape_debug();
        match self.file {
            Some(file) => format!("{name} in {}", file.escape_debug()),
            None => name.to_string(),
        }
    }

    /// In a gate, what `--write` recorded.
    pub fn record(&self) -> Option<&'a Value<'a>> {
        all(self.get("//")?, "keylatch").next()
    }
}

impl<'a> Document<'a> {
    /// `siblings` are the other files of its folder, each with its name.
    pub fn read(
        json: &'a Json<'a>,
        siblings: &'a [(&'a str, Json<'a>)],
    ) -> Result<Self, Diagnostic> {
        let mut reader = Reader {
            json,
            file: None,
            blocks: Vec::new(),
            imports: Vec::new(),
        };
        reader.check_sections()?;
        reader.file(json, None)?;
        reader.check_for_repeats()?;
        let gates = Vec::from_iter(reader.blocks.extract_if(.., |block| block.is_gate()));
        for (name, sibling) in siblings {
            // Terraform will refuse a malformed file itself. What could be read of it still counts.
            let _ = reader.file(sibling, Some(name));
        }
        let blocks = merge_overrides(reader.blocks);
        let mut index = HashMap::new();
        for (position, block) in blocks.iter().enumerate() {
            index.insert(block.address.clone(), position);
        }
        let mut document = Self {
            json,
            blocks,
            gates,
            imports: reader.imports,
            index,
            written: HashSet::new(),
            written_gates: HashSet::new(),
        };
        document.read_records()?;
        Ok(document)
    }

    /// Reads from each gate what an earlier `--write` added.
    fn read_records(&mut self) -> Result<(), Diagnostic> {
        for gate in &self.gates {
            let Some(record) = gate.record() else {
                continue;
            };
            let version = all(record, "version").next().and_then(Value::as_number_lit);
            if version.is_none_or(|number| number.value != "1") {
                let message = "a newer keylatch wrote this gate; upgrade".into();
                return Err(self.json.blame(record, message));
            }
            self.written_gates.insert(gate.address.clone());
            for edge in all(record, "added").flat_map(properties) {
                if let Some(target) = string(&edge.value) {
                    self.written.insert((edge.name.as_str(), target));
                }
            }
        }
        Ok(())
    }

    pub(super) fn find(&self, address: &str) -> Option<usize> {
        self.index.get(address).copied()
    }

    /// Keys are read from this file alone, so that adding a file to the folder renames no gate.
    pub(super) fn find_own(&self, address: &str) -> Option<&Block<'a>> {
        let block = &self.blocks[self.find(address)?];
        let is_own = block.file.is_none() && block.kind != Kind::Variable;
        is_own.then_some(block)
    }

    /// A block's `depends_on`, without what `--write` put there.
    pub(super) fn own_depends_on(&self, block: &Block<'a>) -> impl Iterator<Item = &'a Value<'a>> {
        all(block.body, "depends_on")
            .flat_map(each)
            .filter(|entry| {
                let target = string(entry).unwrap_or_default();
                !self.written_gates.contains(target)
                    && !self.written.contains(&(&block.address, target))
            })
    }
}

/// Sorts blocks by address, and makes each later block of an address an override of the first.
fn merge_overrides(mut blocks: Vec<Block>) -> Vec<Block> {
    // The sort is stable, so a block of this file comes before those that override it.
    blocks.sort_by(|a, b| a.address.cmp(&b.address));
    let mut merged: Vec<Block> = Vec::new();
    for block in blocks {
        match merged.last_mut() {
            Some(first) if first.address == block.address => first.overrides.push(block.body),
            _ => merged.push(block),
        }
    }
    merged
}

/// Collects the blocks of a configuration, file by file.
struct Reader<'a> {
    json: &'a Json<'a>,
    file: Option<&'a str>,
    blocks: Vec<Block<'a>>,
    imports: Vec<&'a Value<'a>>,
}

impl<'a> Reader<'a> {
    fn check_sections(&self) -> Result<(), Diagnostic> {
        let sections = self.labelled(&self.json.root, "the top level")?;
        let Some((first, value)) = sections.first() else {
            return Ok(());
        };
        if sections.iter().any(|(name, _)| SECTIONS.contains(name)) {
            return Ok(());
        }
        let message = format!(
            "this is not a Terraform configuration: it has {first:?}, and no section such as \"resource\""
        );
        Err(self.json.blame(*value, message))
    }

    fn check_for_repeats(&mut self) -> Result<(), Diagnostic> {
        self.blocks.sort_by(|a, b| a.address.cmp(&b.address));
        for pair in self.blocks.windows(2) {
            let address = &pair[1].address;
            if pair[0].address == *address && pair[0].kind != Kind::Variable {
                let message = format!("{address:?} is declared twice; remove or rename one");
                return Err(self.json.blame(pair[1].body, message));
            }
        }
        Ok(())
    }

    fn file(&mut self, json: &'a Json<'a>, name: Option<&'a str>) -> Result<(), Diagnostic> {
        self.json = json;
        self.file = name;
        for (section, value) in self.labelled(&json.root, "the top level")? {
            match section {
                "resource" => self.typed(value, section, Kind::Resource, "")?,
                "data" => self.typed(value, section, Kind::Read, "data.")?,
                "ephemeral" => self.typed(value, section, Kind::Read, "ephemeral.")?,
                "module" => self.named(value, Kind::Module, "module", "")?,
                "output" => self.named(value, Kind::Output, "output", "")?,
                "provider" => self.named(value, Kind::Provider, "provider", "")?,
                "locals" => self.named(value, Kind::Local, "local", "")?,
                "variable" => self.named(value, Kind::Variable, "var", "")?,
                "import" => self.imports.extend(each(value)),
                _ => {}
            }
        }
        Ok(())
    }

    fn bodies(&self, value: &'a Value<'a>, what: &str) -> Result<Vec<&'a Value<'a>>, Diagnostic> {
        let bodies: Vec<_> = each(value)
            .filter(|body| body.as_null_keyword().is_none())
            .collect();
        match bodies.iter().find(|body| body.as_object().is_none()) {
            Some(stray) => Err(self.json.blame(
                *stray,
                format!("{what} must be an object or a list of objects"),
            )),
            None => Ok(bodies),
        }
    }

    /// The labels one level down, each with what it labels. `what` names the level in a message.
    fn labelled(
        &self,
        value: &'a Value<'a>,
        what: &str,
    ) -> Result<Vec<(&'a str, &'a Value<'a>)>, Diagnostic> {
        let labels = self.bodies(value, what)?.into_iter().flat_map(properties);
        let labels = labels.map(|property| (property.name.as_str(), &property.value));
        Ok(labels.filter(|(label, _)| *label != "//").collect())
    }

    /// Reads a section whose blocks have a type and a name.
    fn typed(
        &mut self,
        value: &'a Value<'a>,
        section: &str,
        kind: Kind,
        prefix: &str,
    ) -> Result<(), Diagnostic> {
        for (type_name, named) in self.labelled(value, section)? {
            self.named(named, kind, &format!("{prefix}{type_name}"), type_name)?;
        }
        Ok(())
    }

    /// Reads blocks that have only a name left. `prefix` is their address up to that.
    fn named(
        &mut self,
        value: &'a Value<'a>,
        kind: Kind,
        prefix: &str,
        type_name: &'a str,
    ) -> Result<(), Diagnostic> {
        for (name, value) in self.labelled(value, &prefix.escape_debug().to_string())? {
            let address = format!("{prefix}.{name}");
            let bodies = match kind {
                Kind::Local => vec![value],
                _ => self.bodies(value, &address.escape_debug().to_string())?,
            };
            for body in bodies {
                let mut block = Block {
                    kind,
                    address: address.clone(),
                    type_name,
                    body,
                    file: self.file,
                    overrides: Vec::new(),
                };
                if let (Kind::Provider, Some(alias)) = (kind, block.get("alias").and_then(string)) {
                    block.address = format!("{address}.{alias}");
                }
                self.blocks.push(block);
            }
        }
        Ok(())
    }
}
