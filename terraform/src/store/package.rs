//! Provider packages: where Terraform keeps them, and how it hashes them.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use base64::Engine;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::hex;

/// A package's folder is `HOST/NAMESPACE/TYPE/VERSION/PLATFORM`, in a cache and in a stack alike.
pub(super) const DEPTH: usize = 5;

/// A provider in a lock file.
pub(super) struct Locked {
    /// `HOST/NAMESPACE/TYPE/VERSION`.
    pub release: String,
    /// Its `h1:` hashes, in hex.
    pub hashes: Vec<String>,
}

impl Locked {
    pub fn new<'a>(
        source: &str,
        version: &str,
        hashes: impl Iterator<Item = &'a str>,
    ) -> Option<Self> {
        let release = format!("{source}/{version}");
        let is_plain =
            |part: &str| !part.is_empty() && !part.starts_with('.') && !part.contains('\\');
        let decode =
            |hash: &str| base64::prelude::BASE64_STANDARD.decode(hash.strip_prefix("h1:")?).ok();
        let hashes = hashes.filter_map(decode).map(|hash| hex(&hash)).collect();
        (release.split('/').count() == DEPTH - 1 && release.split('/').all(is_plain))
            .then_some(Self { release, hashes })
    }
}

/// This machine, in Terraform's words.
pub(super) fn platform() -> String {
    let go_name = |name| match name {
        "macos" => "darwin",
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        other => other,
    };
    format!("{}_{}", go_name(std::env::consts::OS), go_name(std::env::consts::ARCH))
}

/// Whatever lies exactly `depth` below `root`, as paths relative to it. Links are not entered.
pub(super) fn below(root: &Path, depth: usize) -> Vec<PathBuf> {
    let entries = WalkDir::new(root)
        .min_depth(depth)
        .max_depth(depth)
        .sort_by_file_name()
        .into_iter()
        .flatten();
    entries.filter_map(|entry| Some(entry.path().strip_prefix(root).ok()?.to_owned())).collect()
}

/// The `h1:` hash, in hex: the SHA-256 of a sorted listing of each file's SHA-256 and name.
pub(super) fn hash(package: &Path) -> io::Result<String> {
    let mut files = Vec::new();
    for entry in WalkDir::new(package) {
        let entry = entry?;
        if let (true, Ok(relative)) = (entry.path().is_file(), entry.path().strip_prefix(package)) {
            files.push((
                Vec::from_iter(relative.iter().map(|part| part.to_string_lossy())).join("/"),
                entry.into_path(),
            ));
        }
    }
    files.sort();
    let (mut listing, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    for (name, path) in files {
        let (mut file, mut content) = (File::open(path)?, Sha256::new());
        while let count @ 1.. = file.read(&mut buffer)? {
            content.update(&buffer[..count]);
        }
        listing.update(format!("{}  {name}\n", hex(&content.finalize())));
    }
    Ok(hex(&listing.finalize()))
}
