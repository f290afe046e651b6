//! A backend as Terraform has recorded it.

use std::io::Read;
use std::path::{Path, PathBuf};

use prost::Message;
use serde_json::Value;

/// A backend's type and settings. It has no `Debug`, because the settings can be secrets.
pub(super) struct Record {
    pub kind: String,
    pub settings: Value,
    /// Where Terraform runs, and so where a relative path in the settings starts.
    pub folder: PathBuf,
}

/// The parts of Terraform's `planfile.proto` that lead to the backend.
#[derive(Message)]
struct Plan {
    #[prost(message, tag = "13")]
    backend: Option<PlannedBackend>,
}

#[derive(Message)]
struct PlannedBackend {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(message, tag = "2")]
    settings: Option<Packed>,
}

#[derive(Message)]
struct Packed {
    #[prost(bytes, tag = "1")]
    msgpack: Vec<u8>,
}

impl Record {
    /// Reads what `init` wrote. `None` if it names no backend.
    pub fn from_init(text: &str, folder: &Path) -> Result<Option<Self>, serde_json::Error> {
        let file: Value = serde_json::from_str(text)?;
        let backend = &file["backend"];
        let kind = backend["type"].as_str().filter(|kind| !kind.is_empty());
        Ok(kind.map(|kind| Self {
            kind: kind.into(),
            settings: backend["config"].clone(),
            folder: folder.into(),
        }))
    }

    /// `None` if the file is no plan that can be read, as an encrypted one of OpenTofu's is not.
    pub fn from_plan(path: &Path, folder: &Path) -> Option<Self> {
        let mut archive = zip::ZipArchive::new(std::fs::File::open(path).ok()?).ok()?;
        let mut bytes = Vec::new();
        let mut entry = archive.by_name("tfplan").ok()?;
        entry.read_to_end(&mut bytes).ok()?;
        let backend = Plan::decode(bytes.as_slice()).ok()?.backend?;
        let settings = rmpv::decode::read_value(&mut backend.settings?.msgpack.as_slice()).ok()?;
        Some(Self {
            kind: backend.kind,
            settings: as_json(settings),
            folder: folder.into(),
        })
    }
}

fn as_json(packed: rmpv::Value) -> Value {
    match packed {
        rmpv::Value::Boolean(flag) => flag.into(),
        rmpv::Value::Integer(number) => number.as_i64().into(),
        rmpv::Value::String(text) => text.into_str().into(),
        rmpv::Value::Array(items) => items.into_iter().map(as_json).collect(),
        rmpv::Value::Map(fields) => {
            let field =
                |(name, value): (rmpv::Value, _)| Some((name.as_str()?.to_owned(), as_json(value)));
            fields.into_iter().filter_map(field).collect()
        }
        _ => Value::Null,
    }
}
