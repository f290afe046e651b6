//! Terraform's own files: its settings, and a stack's lock file.

use std::env;
use std::path::{Path, PathBuf};

use hcl_edit::structure::Body;

use super::package::Locked;

fn parse(path: &Path) -> Option<Body> {
    let text = std::fs::read_to_string(path).ok()?;
    text.trim_start_matches('\u{feff}').parse().ok()
}

/// The plug-in cache that Terraform would use.
pub fn configured_cache() -> Option<PathBuf> {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    set("TF_PLUGIN_CACHE_DIR").or_else(|| {
        let files = set("TF_CLI_CONFIG_FILE")
            .or(set("TERRAFORM_CONFIG"))
            .map_or_else(default_files, |file| vec![file]);
        files.iter().find_map(|file| cache_in(file)).map(|path| expand(&path).into())
    })
}

fn default_files() -> Vec<PathBuf> {
    let (home, main, folder) = match cfg!(windows) {
        true => (env::var_os("APPDATA").map(PathBuf::from), "terraform.rc", "terraform.d"),
        false => (env::home_dir(), ".terraformrc", ".terraform.d"),
    };
    let Some(home) = home else { return Vec::new() };
    let extra =
        home.join(folder).read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let is_config = |path: &PathBuf| {
        [".tfrc", ".tfrc.json"].iter().any(|end| path.to_string_lossy().ends_with(end))
    };
    let mut files: Vec<_> = extra.filter(is_config).collect();
    files.sort();
    files.insert(0, home.join(main));
    files
}

/// These files are JSON or an older HCL that is laxer than our parser, so only one line is parsed.
fn cache_in(file: &Path) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    let text = text.trim_start_matches('\u{feff}');
    if let Ok(json) = serde_json::from_str::<serde_json::Value>(text) {
        return json["plugin_cache_dir"].as_str().filter(|path| !path.is_empty()).map(String::from);
    }
    // `${HOME}` is for `expand`, not for the parser.
    let text = text.replace("${", "$${");
    let setting = |source: &str| {
        let body: Body = source.parse().ok()?;
        body.get_attribute("plugin_cache_dir")?
            .value
            .as_str()
            .filter(|path| !path.is_empty())
            .map(String::from)
    };
    match text.parse::<Body>() {
        Ok(_) => setting(&text),
        Err(_) => text.lines().find_map(setting),
    }
}

/// Replaces `$NAME` and `${NAME}`, as Terraform does in this setting.
fn expand(path: &str) -> String {
    let mut pieces = path.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end =
            piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len());
        let (name, rest) = piece
            .strip_prefix('{')
            .and_then(|piece| piece.split_once('}'))
            .unwrap_or(piece.split_at(end));
        expanded += &if name.is_empty() { "$".into() } else { env::var(name).unwrap_or_default() };
        expanded += rest;
    }
    expanded
}

/// The providers in a stack's lock file. If that cannot be read, Terraform will say so.
pub(super) fn locked_providers(stack: &Path) -> Vec<Locked> {
    let Some(body) = parse(&stack.join(".terraform.lock.hcl")) else { return Vec::new() };
    let providers = body.get_blocks("provider").filter_map(|block| {
        let hashes = block.body.get_attribute("hashes").and_then(|hashes| hashes.value.as_array());
        let hashes = hashes.into_iter().flatten().filter_map(|hash| hash.as_str());
        Locked::new(
            block.labels.first()?.as_str(),
            block.body.get_attribute("version")?.value.as_str()?,
            hashes,
        )
    });
    providers.collect()
}
