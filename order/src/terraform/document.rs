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
const SECTIONS: &str = "action check data ephemeral import locals module moved output provider removed resource terraform variable";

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
    /// How many of `imports`, from the start, are in this file.
    index: HashMap<String, usize>,
    /// The edges that an earlier `--write` added, and so may take away: member, then target.
    written: HashSet<(&'a str, &'a str)>,
    written_gates: HashSet<String>,
}

impl<'a> Block<'a> {
    pub fn get(&self, name: &str) -> Option<&'a Value<'a>> {
        all(self.body, name).next()
    }

    /// The construct's path, which CDKTF leaves in a comment.
    pub fn path(&self) -> Option<&'a str> {
        string(all(all(self.get("//")?, "metadata").next()?, "path").next()?)
    }

    /// What to call it in a message.
    pub fn place(&self) -> String {
        let name = self.path().unwrap_or(&self.address).escape_debug();
        self.file.map_or_else(
            || name.to_string(),
            |file| format!("{name} in {}", file.escape_debug()),
        )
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
        let sections = reader.labelled(&json.root, "the top level")?;
        if let Some((first, value)) = sections.first()
            && !sections
                .iter()
                .any(|(name, _)| SECTIONS.split(' ').any(|known| known == *name))
        {
            let message = format!(
                "this is not a Terraform configuration: it has {first:?}, and no section such as \"resource\""
            );
            return Err(json.blame(*value, message));
        }
        reader.file(json, None)?;
        reader.blocks.sort_by(|a, b| a.address.cmp(&b.address));
        let is_repeat =
            |pair: &&[Block]| pair[0].address == pair[1].address && pair[0].kind != Kind::Variable;
        if let Some(pair) = reader.blocks.windows(2).find(is_repeat) {
            let message = format!(
                "{:?} is declared twice; remove or rename one",
                pair[1].address
            );
            return Err(json.blame(pair[1].body, message));
        }
        let is_gate = |block: &Block| {
            let suffix = block.address.strip_prefix(GATE_PREFIX);
            suffix
                .is_some_and(|name| name.len() == 16 && name.bytes().all(|b| b.is_ascii_hexdigit()))
        };
        let gates: Vec<_> = reader
            .blocks
            .extract_if(.., |block| is_gate(block))
            .collect();
        for (name, sibling) in siblings {
            // Terraform will refuse a malformed file itself. What could be read of it still counts.
            let _ = reader.file(sibling, Some(name));
        }
        let Reader {
            mut blocks,
            imports,
            ..
        } = reader;
        // The sort is stable, so a block of this file comes before those that override it.
        blocks.sort_by(|a, b| a.address.cmp(&b.address));
        blocks.dedup_by(|later, first| {
            let is_override = later.address == first.address;
            first.overrides.extend(is_override.then_some(later.body));
            is_override
        });
        let index = (0..)
            .zip(&blocks)
            .map(|(index, block)| (block.address.clone(), index))
            .collect();

        let mut written = HashSet::new();
        let mut written_gates = HashSet::new();
        for (gate, record) in gates.iter().filter_map(|gate| Some((gate, gate.record()?))) {
            if all(record, "version")
                .next()
                .and_then(Value::as_number_lit)
                .is_none_or(|n| n.value != "1")
            {
                return Err(json.blame(record, "a newer keylatch wrote this gate; upgrade".into()));
            }
            written_gates.insert(gate.address.clone());
            for edge in all(record, "added").flat_map(properties) {
                written.extend(string(&edge.value).map(|target| (edge.name.as_str(), target)));
            }
        }
        Ok(Self {
            json,
            blocks,
            gates,
            imports,
            index,
            written,
            written_gates,
        })
    }

    pub(super) fn find(&self, address: &str) -> Option<usize> {
        self.index.get(address).copied()
    }

    /// Keys are read from this file alone, so that adding a file to the folder renames no gate.
    pub(super) fn find_own(&self, address: &str) -> Option<&Block<'a>> {
        Some(&self.blocks[self.find(address)?])
            .filter(|block| block.file.is_none() && block.kind != Kind::Variable)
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

/// Collects the blocks of a configuration, file by file.
struct Reader<'a> {
    json: &'a Json<'a>,
    file: Option<&'a str>,
    blocks: Vec<Block<'a>>,
    imports: Vec<&'a Value<'a>>,
}

impl<'a> Reader<'a> {
    fn file(&mut self, json: &'a Json<'a>, name: Option<&'a str>) -> Result<(), Diagnostic> {
        (self.json, self.file) = (json, name);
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

    fn labelled(
        &self,
        value: &'a Value<'a>,
        what: &str,
    ) -> Result<Vec<(&'a str, &'a Value<'a>)>, Diagnostic> {
        let labels = self.bodies(value, what)?.into_iter().flat_map(properties);
        let labels = labels.map(|property| (property.name.as_str(), &property.value));
        Ok(labels.filter(|(label, _)| *label != "//").collect())
    }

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
