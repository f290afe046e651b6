//! Terraform's CLI settings files.
//!
//! They are JSON or the first version of HCL, which allows quoted names and has no parser in Rust. So
//! this reads just enough of both: the blocks, and the settings that are strings.

use std::collections::BTreeMap;
use std::env;
use std::mem::take;
use std::path::PathBuf;

/// The two settings that matter to keylatch.
#[derive(Debug, Default, PartialEq)]
pub struct Settings {
    /// The plug-in cache that Terraform would use.
    pub cache: Option<PathBuf>,
    /// Folders that stand in for providers, by source address.
    pub dev_overrides: BTreeMap<String, PathBuf>,
}

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

impl Settings {
    pub fn read(is_opentofu: bool) -> Self {
        let named = path_in("TF_CLI_CONFIG_FILE").or(path_in("TERRAFORM_CONFIG"));
        let mut settings = Self {
            cache: path_in("TF_PLUGIN_CACHE_DIR"),
            ..Self::default()
        };
        let files = match named {
            Some(file) => vec![file],
            None => default_files(is_opentofu),
        };
        for file in files {
            settings.add(&std::fs::read_to_string(file).unwrap_or_default());
        }
        settings
    }

    /// Reads the text of one file. The first file to give a setting wins.
    pub fn add(&mut self, text: &str) {
        for (path, value) in strings(text) {
            if value.is_empty() {
                continue;
            }
            let names: Vec<&str> = path.iter().map(String::as_str).collect();
            match names[..] {
                ["plugin_cache_dir"] => {
                    self.cache.get_or_insert_with(|| expand(&value).into());
                }
                ["provider_installation", "dev_overrides", source] => {
                    self.dev_overrides
                        .entry(source.to_lowercase())
                        .or_insert(value.into());
                }
                _ => {}
            }
        }
    }
}

/// The main settings file, and then those in Terraform's own folder in order of name.
fn default_files(is_opentofu: bool) -> Vec<PathBuf> {
    let home = if cfg!(windows) {
        path_in("APPDATA")
    } else {
        env::home_dir()
    };
    let Some(home) = home else { return Vec::new() };
    let in_home = |on_windows: &str, elsewhere: &str| {
        home.join(if cfg!(windows) { on_windows } else { elsewhere })
    };

    let mut main_file = in_home("terraform.rc", ".terraformrc");
    if is_opentofu {
        let mut choices = vec![in_home("tofu.rc", ".tofurc"), main_file.clone()];
        choices.extend(path_in("XDG_CONFIG_HOME").map(|config| config.join("opentofu/tofurc")));
        main_file = choices
            .into_iter()
            .find(|file| file.exists())
            .unwrap_or(main_file);
    }

    let mut files = Vec::new();
    if let Ok(entries) = in_home("terraform.d", ".terraform.d").read_dir() {
        files.extend(entries.flatten().map(|entry| entry.path()));
    }
    files.retain(|path| {
        let name = path.to_string_lossy();
        name.ends_with(".tfrc") || name.ends_with(".tfrc.json")
    });
    files.sort();
    files.insert(0, main_file);
    files
}

/// Each setting whose value is a string, with the names of the blocks around it and its own.
fn strings(text: &str) -> Vec<(Vec<String>, String)> {
    let mut found = Vec::new();
    // The names of each open block, and those that have come since.
    let mut blocks: Vec<Vec<String>> = Vec::new();
    let mut names = Vec::new();
    let mut expects_value = false;
    let mut rest = text.trim_start_matches('\u{feff}');
    while let Some(first) = rest.chars().next() {
        let (token, after) = rest.split_at(token_length(rest, first));
        rest = after;
        match first {
            '=' | ':' => {}
            '{' | '[' => blocks.push(take(&mut names)),
            '}' | ']' => {
                blocks.pop();
                names.clear();
            }
            '"' if expects_value => {
                let mut path = blocks.concat();
                path.append(&mut names);
                found.push((path, unquote(token)));
            }
            '"' => names.push(unquote(token)),
            _ if is_name(first) && expects_value => names.clear(),
            _ if is_name(first) => names.push(token.into()),
            // A space, a comma or a comment.
            _ => continue,
        }
        expects_value = matches!(first, '=' | ':');
    }
    found
}

fn is_name(letter: char) -> bool {
    letter.is_alphanumeric() || "_-.".contains(letter)
}

fn unquote(token: &str) -> String {
    serde_json::from_str(token).unwrap_or_else(|_| token.trim_matches('"').to_owned())
}

/// The length of the comment, string, name or single character that `text` starts with.
fn token_length(text: &str, first: char) -> usize {
    let up_to = |end: &str| text.find(end).map_or(text.len(), |at| at + end.len());
    match first {
        '#' => up_to("\n"),
        '/' if text.starts_with("//") => up_to("\n"),
        '/' if text.starts_with("/*") => up_to("*/"),
        '"' => string_length(text),
        _ if is_name(first) => text.find(|letter| !is_name(letter)).unwrap_or(text.len()),
        _ => first.len_utf8(),
    }
}

/// The length of the string that `text` starts with, with both its quotes.
fn string_length(text: &str) -> usize {
    let mut letters = text.char_indices().skip(1);
    while let Some((at, letter)) = letters.next() {
        if letter == '"' {
            return at + 1;
        }
        if letter == '\\' {
            letters.next();
        }
    }
    text.len()
}

/// Replaces `$NAME` and `${NAME}`, as Terraform does in the cache's path.
fn expand(path: &str) -> String {
    let mut pieces = path.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = split_variable(piece);
        if name.is_empty() {
            expanded.push('$');
        } else if !name.contains(['=', '\0']) {
            expanded.push_str(&env::var(name).unwrap_or_default());
        }
        expanded.push_str(rest);
    }
    expanded
}

/// The name of the variable in the text that follows a `$`, and the text after that name.
fn split_variable(text: &str) -> (&str, &str) {
    if let Some(in_braces) = text.strip_prefix('{')
        && let Some(parts) = in_braces.split_once('}')
    {
        return parts;
    }
    let end = text.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    text.split_at(end.unwrap_or(text.len()))
}
