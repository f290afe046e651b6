//! A configuration in Terraform's JSON syntax, as a list of blocks.
//!
//! At every level that syntax allows an object or a list of objects, repeated names, and a `"//"`
//! comment, so this works on a syntax tree and not on a map.

use std::collections::{HashMap, HashSet};

use jsonc_parser::ast::{Object, ObjectProp, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};

use super::Diagnostic;

/// The largest input. The parser itself refuses nesting deeper than 512.
pub const MAX_BYTES: usize = 256 << 20;

pub(super) const GATE_TYPE: &str = "terraform_data";
pub(super) const GATE_PREFIX: &str = "terraform_data.keylatch_";

/// Strict JSON, parsed, with places to blame.
pub struct Json<'a> {
    pub(super) text: &'a str,
    pub(super) root: Value<'a>,
}

impl<'a> Json<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Diagnostic> {
        let strict = ParseOptions {
            allow_comments: false,
            allow_loose_object_property_names: false,
            allow_trailing_commas: false,
            allow_missing_commas: false,
            allow_single_quoted_strings: false,
            allow_hexadecimal_numbers: false,
            allow_unary_plus_numbers: false,
            allow_bare_decimal_point_numbers: false,
            allow_non_finite_numbers: false,
            allow_extended_string_escapes: false,
        };
        let root = parse_to_ast(text, &CollectOptions::default(), &strict).map_err(|error| {
            let place = format!("line {}, column {}", error.line_display(), error.column_display());
            Diagnostic::new(place, format!("not valid JSON: {}", error.kind()))
        })?;
        let root =
            root.value.ok_or_else(|| Diagnostic::new("line 1", "not valid JSON: it is empty"))?;
        Ok(Self { text, root })
    }

    fn blame(&self, value: &impl Ranged, message: String) -> Diagnostic {
        let line = self.text[..value.start()].bytes().filter(|byte| *byte == b'\n').count() + 1;
        Diagnostic::new(format!("line {line}"), message)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Resource,
    /// A data source or an ephemeral resource.
    Read,
    Module,
    Local,
    Provider,
    Output,
}

pub(super) struct Block<'a> {
    pub kind: Kind,
    /// As expressions name it; for a provider, `provider.NAME[.ALIAS]`.
    pub address: String,
    /// The resource type, or the provider's name.
    pub type_name: &'a str,
    /// An object, except for a local.
    pub body: &'a Value<'a>,
}

pub struct Document<'a> {
    pub(super) json: &'a Json<'a>,
    /// Sorted by address, without our gates.
    pub(super) blocks: Vec<Block<'a>>,
    pub(super) gates: Vec<Block<'a>>,
    pub(super) imports: Vec<&'a Value<'a>>,
    index: HashMap<String, usize>,
    /// The edges that an earlier `--write` added, and so may take away: member, then target.
    written: HashSet<(&'a str, &'a str)>,
    written_gates: HashSet<String>,
}

/// The objects in an object, or in a list of them.
pub(super) fn objects<'a>(value: &'a Value<'a>) -> impl Iterator<Item = &'a Object<'a>> {
    each(value).filter_map(Value::as_object)
}

/// The elements of a list, or the value itself.
pub(super) fn each<'a>(value: &'a Value<'a>) -> std::slice::Iter<'a, Value<'a>> {
    value.as_array().map_or(std::slice::from_ref(value), |list| &list.elements).iter()
}

/// Every value of the property `name`, except null.
pub(super) fn all<'a>(value: &'a Value<'a>, name: &str) -> impl Iterator<Item = &'a Value<'a>> {
    let named = properties(value).filter(move |property| property.name.as_str() == name);
    named.map(|property| &property.value).filter(|value| value.as_null_keyword().is_none())
}

pub(super) fn properties<'a>(value: &'a Value<'a>) -> impl Iterator<Item = &'a ObjectProp<'a>> {
    objects(value).flat_map(|object| &object.properties)
}

pub(super) fn string<'a>(value: &'a Value<'a>) -> Option<&'a str> {
    Some(&value.as_string_lit()?.value)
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
        self.path().unwrap_or(&self.address).escape_debug().to_string()
    }

    /// In a gate, what `--write` recorded.
    pub fn record(&self) -> Option<&'a Value<'a>> {
        all(self.get("//")?, "keylatch").next()
    }
}

impl<'a> Document<'a> {
    pub fn read(json: &'a Json<'a>) -> Result<Self, Diagnostic> {
        let mut reader = Reader { json, blocks: Vec::new() };
        let mut imports = Vec::new();
        for (section, value) in reader.labelled(&json.root, "the top level")? {
            match section {
                "resource" => reader.typed(value, section, Kind::Resource, "")?,
                "data" => reader.typed(value, section, Kind::Read, "data.")?,
                "ephemeral" => reader.typed(value, section, Kind::Read, "ephemeral.")?,
                "module" => reader.named(value, Kind::Module, "module", "")?,
                "output" => reader.named(value, Kind::Output, "output", "")?,
                "provider" => reader.named(value, Kind::Provider, "provider", "")?,
                "locals" => reader.named(value, Kind::Local, "local", "")?,
                "import" => imports.extend(each(value)),
                _ => {}
            }
        }
        let Reader { mut blocks, .. } = reader;
        blocks.sort_by(|a, b| a.address.cmp(&b.address));
        if let Some(pair) = blocks.windows(2).find(|pair| pair[0].address == pair[1].address) {
            let message = format!("{:?} is declared twice; remove or rename one", pair[1].address);
            return Err(json.blame(pair[1].body, message));
        }
        let is_gate = |block: &Block| {
            let suffix = block.address.strip_prefix(GATE_PREFIX);
            suffix
                .is_some_and(|name| name.len() == 16 && name.bytes().all(|b| b.is_ascii_hexdigit()))
        };
        let (gates, blocks): (Vec<_>, Vec<_>) = blocks.into_iter().partition(is_gate);
        let index =
            (0..).zip(&blocks).map(|(index, block)| (block.address.clone(), index)).collect();

        let (mut written, mut written_gates) = (HashSet::new(), HashSet::new());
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
        Ok(Self { json, blocks, gates, imports, index, written, written_gates })
    }

    pub(super) fn find(&self, address: &str) -> Option<usize> {
        self.index.get(address).copied()
    }

    /// A block's `depends_on`, without what `--write` put there.
    pub(super) fn own_depends_on(&self, block: &Block<'a>) -> impl Iterator<Item = &'a Value<'a>> {
        all(block.body, "depends_on").flat_map(each).filter(|entry| {
            let target = string(entry).unwrap_or_default();
            !self.written_gates.contains(target)
                && !self.written.contains(&(&block.address, target))
        })
    }
}

struct Reader<'a> {
    json: &'a Json<'a>,
    blocks: Vec<Block<'a>>,
}

impl<'a> Reader<'a> {
    fn bodies(&self, value: &'a Value<'a>, what: &str) -> Result<Vec<&'a Value<'a>>, Diagnostic> {
        let bodies: Vec<_> = each(value).filter(|body| body.as_null_keyword().is_none()).collect();
        match bodies.iter().find(|body| body.as_object().is_none()) {
            Some(stray) => Err(self
                .json
                .blame(*stray, format!("{what} must be an object or a list of objects"))),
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
                let mut block = Block { kind, address: address.clone(), type_name, body };
                if let (Kind::Provider, Some(alias)) = (kind, block.get("alias").and_then(string)) {
                    block.address = format!("{address}.{alias}");
                }
                self.blocks.push(block);
            }
        }
        Ok(())
    }
}
