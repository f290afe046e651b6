//! Terraform's CLI settings files.
//!
//! They are JSON or the first version of HCL, which allows quoted names and has no parser in Rust. So
//! this reads just enough of both: the blocks, and the settings that are strings.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

#[derive(Debug, Default, PartialEq)]
pub struct Settings {
    /// The plug-in cache that Terraform would use.
    pub cache: Option<PathBuf>,
    /// Folders that stand in for providers, by source address.
    pub dev_overrides: BTreeMap<String, PathBuf>,
}

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

impl Settings {
    pub fn read(is_opentofu: bool) -> Self {
        let named = path_in("TF_CLI_CONFIG_FILE").or(path_in("TERRAFORM_CONFIG"));
        let mut settings = Self { cache: path_in("TF_PLUGIN_CACHE_DIR"), ..Self::default() };
        for file in named.map_or_else(|| default_files(is_opentofu), |file| vec![file]) {
            settings.add(&std::fs::read_to_string(file).unwrap_or_default());
        }
        settings
    }

    /// The first file to give a setting wins.
    pub fn add(&mut self, text: &str) {
        for (path, value) in strings(text).into_iter().filter(|(_, value)| !value.is_empty()) {
            match &Vec::from_iter(path.iter().map(String::as_str))[..] {
                ["plugin_cache_dir"] => {
                    self.cache.get_or_insert_with(|| expand(&value).into());
                }
                ["provider_installation", "dev_overrides", source] => {
                    self.dev_overrides.entry(source.to_lowercase()).or_insert(value.into());
                }
                _ => {}
            }
        }
    }
}

fn default_files(is_opentofu: bool) -> Vec<PathBuf> {
    let (home, names) = match cfg!(windows) {
        true => (path_in("APPDATA"), ["tofu.rc", "terraform.rc", "terraform.d"]),
        false => (env::home_dir(), [".tofurc", ".terraformrc", ".terraform.d"]),
    };
    let Some(home) = home else { return Vec::new() };
    let [tofu, terraform, folder] = names.map(|name| home.join(name));
    let in_xdg = path_in("XDG_CONFIG_HOME").map(|config| config.join("opentofu/tofurc"));
    let for_opentofu = [tofu, terraform.clone()]
        .into_iter()
        .chain(in_xdg)
        .find(|file| is_opentofu && file.exists());
    let is_settings = |path: &PathBuf| {
        [".tfrc", ".tfrc.json"].iter().any(|end| path.to_string_lossy().ends_with(end))
    };
    let mut files = Vec::from_iter(
        folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .filter(is_settings),
    );
    files.sort();
    files.insert(0, for_opentofu.unwrap_or(terraform));
    files
}

/// Each setting whose value is a string, with the names of the blocks around it and its own.
fn strings(text: &str) -> Vec<(Vec<String>, String)> {
    let (mut found, mut blocks, mut names) = (Vec::new(), Vec::<Vec<String>>::new(), Vec::new());
    let (mut rest, mut is_value) = (text.trim_start_matches('\u{feff}'), false);
    while let Some(first) = rest.chars().next() {
        let after = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        let is_name = |c: char| c.is_alphanumeric() || "_-.".contains(c);
        let length = match first {
            '#' => after("\n"),
            '/' if rest.starts_with("//") => after("\n"),
            '/' if rest.starts_with("/*") => after("*/"),
            '"' => string_length(rest),
            _ if is_name(first) => rest.find(|c| !is_name(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        let token;
        (token, rest) = rest.split_at(length);
        match first {
            '=' | ':' => is_value = true,
            '{' | '[' => {
                blocks.push(std::mem::take(&mut names));
                is_value = false;
            }
            '}' | ']' => {
                blocks.pop();
                (names, is_value) = (Vec::new(), false);
            }
            _ if first == '"' || is_name(first) => {
                let text = serde_json::from_str(token)
                    .unwrap_or_else(|_| token.trim_matches('"').to_owned());
                match std::mem::take(&mut is_value) {
                    true if first == '"' => {
                        found.push(([blocks.concat(), std::mem::take(&mut names)].concat(), text))
                    }
                    true => names.clear(),
                    false => names.push(text),
                }
            }
            _ => {}
        }
    }
    found
}

/// `text` starts with a quote.
fn string_length(text: &str) -> usize {
    let mut is_escaped = false;
    let mut ends = |c: char| {
        !std::mem::replace(&mut is_escaped, false) && {
            is_escaped = c == '\\';
            c == '"'
        }
    };
    text[1..].find(&mut ends).map_or(text.len(), |at| at + 2)
}

/// Replaces `$NAME` and `${NAME}`, as Terraform does in the cache's path.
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
        expanded += &match name {
            "" => "$".into(),
            _ if name.contains(['=', '\0']) => String::new(),
            _ => env::var(name).unwrap_or_default(),
        };
        expanded += rest;
    }
    expanded
}
