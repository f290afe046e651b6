//! Provider packages: where Terraform keeps them, and how it hashes them.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use base64::Engine;
use hcl_edit::structure::{Block, Body};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

/// A package's folder is `HOST/NAMESPACE/TYPE/VERSION/PLATFORM`, in a cache and in a stack alike.
pub(crate) const DEPTH: usize = 5;

/// A provider to stand in front of.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Provider {
    /// `HOST/NAMESPACE/TYPE`, or as the user wrote it in `dev_overrides`.
    pub source: String,
    pub program: PathBuf,
    /// `None` for one from `dev_overrides`.
    pub version: Option<String>,
}

/// Why Terraform would refuse a package.
#[derive(Debug, thiserror::Error)]
pub enum PackageError {
    #[error("{0} is not installed; run terraform init")]
    NotInstalled(String),
    #[error("cannot check {0:?}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("the package for {0} in {1:?} does not match any of the checksums in the lock file")]
    WrongChecksum(String, PathBuf),
}

/// A provider in a lock file.
pub(crate) struct Locked {
    /// `HOST/NAMESPACE/TYPE/VERSION`.
    pub release: String,
    /// Its `h1:` hashes, in hex.
    pub hashes: Vec<String>,
    /// Whether it has hashes of any kind.
    pub has_checksums: bool,
}

impl Locked {
    /// Reads a `provider` block. `None` if its address or its version is no plain path.
    fn read(block: &Block) -> Option<Self> {
        let source = block.labels.first()?.as_str();
        let version = block.body.get_attribute("version")?.value.as_str()?;
        let release = format!("{source}/{version}");
        let is_plain =
            |part: &str| !part.is_empty() && !part.starts_with('.') && !part.contains('\\');
        if release.split('/').count() != DEPTH - 1 || !release.split('/').all(is_plain) {
            return None;
        }

        let attribute = block.body.get_attribute("hashes");
        let checksums: Vec<&str> = match attribute.and_then(|hashes| hashes.value.as_array()) {
            Some(list) => list.iter().filter_map(|hash| hash.as_str()).collect(),
            None => Vec::new(),
        };
        let has_checksums = !checksums.is_empty();
        let hashes = checksums.into_iter().filter_map(h1_in_hex).collect();
        Some(Self {
            release,
            hashes,
            has_checksums,
        })
    }

    /// `HOST/NAMESPACE/TYPE`.
    pub fn source(&self) -> &str {
        self.release.rsplit_once('/').unwrap_or_default().0
    }

    pub fn version(&self) -> &str {
        self.release.rsplit_once('/').unwrap_or_default().1
    }

    /// The folder that has a package for each platform. `data` is the stack's `.terraform`.
    pub fn folder_in(&self, data: &Path) -> PathBuf {
        data.join("providers").join(&self.release)
    }

    /// Checks its package against the lock file. Terraform does not, for a provider that it reattaches to.
    pub fn installed(&self, data: &Path, platform: &str) -> Result<Provider, PackageError> {
        let folder = self.folder_in(data).join(platform);
        let Some(program) = program_in(&folder, self.source()) else {
            return Err(PackageError::NotInstalled(self.release.clone()));
        };
        let hash =
            hash(&folder).map_err(|error| PackageError::Unreadable(folder.clone(), error))?;
        if self.has_checksums && !self.hashes.contains(&hash) {
            return Err(PackageError::WrongChecksum(self.release.clone(), folder));
        }
        Ok(Provider {
            source: self.source().into(),
            program,
            version: Some(self.version().into()),
        })
    }
}

/// The last part of a provider's source address, such as `aws`.
pub(crate) fn type_of(source: &str) -> &str {
    source.rsplit('/').next().unwrap_or(source)
}

/// The first file with the right name, as Terraform picks it.
pub(crate) fn program_in(folder: &Path, source: &str) -> Option<PathBuf> {
    let wanted = format!("terraform-provider-{}", type_of(source));
    let is_program = |path: &PathBuf| {
        let rest = path
            .file_name()
            .and_then(|name| name.to_str()?.strip_prefix(&wanted));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['_', '.'])) && path.is_file()
    };
    folder
        .read_dir()
        .ok()?
        .flatten()
        .map(|entry| entry.path())
        .filter(is_program)
        .min()
}

/// `None` for a checksum of another kind.
fn h1_in_hex(checksum: &str) -> Option<String> {
    let in_base64 = checksum.strip_prefix("h1:")?;
    let bytes = base64::prelude::BASE64_STANDARD.decode(in_base64).ok()?;
    Some(hex::encode(bytes))
}

/// The providers in a stack's lock file. If that cannot be read, Terraform will say so.
pub(crate) fn locked_providers(stack: &Path) -> Vec<Locked> {
    let text = std::fs::read_to_string(stack.join(".terraform.lock.hcl")).unwrap_or_default();
    let body: Body = text
        .trim_start_matches('\u{feff}')
        .parse()
        .unwrap_or_default();
    body.get_blocks("provider")
        .filter_map(Locked::read)
        .collect()
}

/// This machine, in Terraform's words.
pub(crate) fn platform() -> String {
    let go_name = |name| match name {
        "macos" => "darwin",
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        other => other,
    };
    format!(
        "{}_{}",
        go_name(std::env::consts::OS),
        go_name(std::env::consts::ARCH)
    )
}

/// Whatever lies exactly `depth` below `root`, as paths relative to it. Links are not entered.
pub(crate) fn below(root: &Path, depth: usize) -> Vec<PathBuf> {
    let entries = WalkDir::new(root)
        .min_depth(depth)
        .max_depth(depth)
        .sort_by_file_name()
        .into_iter()
        .flatten();
    entries
        .filter_map(|entry| Some(entry.path().strip_prefix(root).ok()?.to_owned()))
        .collect()
}

/// The `h1:` hash, in hex: the SHA-256 of a sorted listing of each file's SHA-256 and name.
pub(crate) fn hash(package: &Path) -> io::Result<String> {
    let mut files = Vec::new();
    for entry in WalkDir::new(package) {
        let entry = entry?;
        if entry.path().is_file()
            && let Ok(relative) = entry.path().strip_prefix(package)
        {
            let parts = Vec::from_iter(relative.iter().map(|part| part.to_string_lossy()));
            files.push((parts.join("/"), entry.path().to_owned()));
        }
    }
    files.sort();
    let mut listing = Sha256::new();
    let mut buffer = vec![0; 1 << 16];
    for (name, path) in files {
        let mut file = File::open(path)?;
        let mut content = Sha256::new();
        while let count @ 1.. = file.read(&mut buffer)? {
            content.update(&buffer[..count]);
        }
        listing.update(format!("{}  {name}\n", hex::encode(content.finalize())));
    }
    Ok(hex::encode(listing.finalize()))
}
