//! `keylatch order`.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use keylatch_terraform::order::{self, Chain, Diagnostic, Document, Json, MAX_BYTES, Rules};

use crate::args::{Format, Order};
use crate::output::{FAILED, Failure, note, print};

const BOM: &str = "\u{feff}";

pub fn main(args: Order) -> Result<i32, Failure> {
    let file = &args.file;
    let rules = match &args.rules {
        Some(path) => Rules::parse(read(path)?.trim_start_matches(BOM))
            .map_err(|error| blame(path, &error))?,
        None => Rules::parse("[]")?,
    };
    let whole = read(file)?;
    let text = whole.strip_prefix(BOM).unwrap_or(&whole);
    let json = Json::parse(text).map_err(|error| {
        match file.extension().is_some_and(|end| end == "tf") {
            true => {
                format!("{file:?} is in HCL; keylatch order reads only Terraform's JSON syntax")
            }
            false => blame(file, &error),
        }
    })?;
    let document = Document::read(&json).map_err(|error| blame(file, &error))?;
    let ordering = match order::order(&document, &rules) {
        Ok(ordering) => ordering,
        Err(errors) => {
            errors.iter().for_each(|error| note(blame(file, error)));
            return Ok(FAILED);
        }
    };
    ordering
        .warnings
        .iter()
        .for_each(|warning| note(format_args!("warning: {}", blame(file, warning))));

    let rewritten = order::rewrite(&document, &ordering);
    let changes = rewritten != text;
    if args.write && changes {
        let bom = &whole[..whole.len() - text.len()];
        replace(file, &[bom, &rewritten].concat())
            .map_err(|error| format!("cannot write {file:?}: {error}"))?;
    }
    match args.format {
        Format::Text => print(as_text(&ordering.chains))?,
        Format::Mermaid => print(as_mermaid(&ordering.chains))?,
        Format::Json => {
            let report = serde_json::json!({ "chains": ordering.chains, "warnings": ordering.warnings, "changes": changes });
            print(format_args!("{report:#}"))?;
        }
    }
    if changes && !args.write {
        note(format_args!("{file:?} is not up to date; run this again with --write"));
    }
    Ok(i32::from(args.check && changes))
}

fn blame(file: &Path, what: &Diagnostic) -> String {
    format!("{}: {what}", file.display().to_string().escape_debug())
}

fn read(path: &Path) -> Result<String, String> {
    let unreadable = |error| format!("cannot read {path:?}: {error}");
    let too_big = || format!("{path:?} is over {} MiB; split the stack", MAX_BYTES >> 20);
    let file = File::open(path).map_err(unreadable)?;
    if file.metadata().is_ok_and(|found| found.len() > MAX_BYTES as u64) {
        return Err(too_big());
    }
    let mut bytes = Vec::new();
    if file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)? > MAX_BYTES {
        return Err(too_big());
    }
    String::from_utf8(bytes)
        .map_err(|error| format!("{path:?} is not UTF-8 ({error}); save it as UTF-8"))
}

/// Replaces the file in one step, keeping its permissions and any link to it.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    new.write_all(text.as_bytes())?;
    new.as_file().set_permissions(path.metadata()?.permissions())?;
    new.as_file().sync_all()?;
    new.persist(path).map(drop).map_err(|failure| failure.error)
}

fn as_text(chains: &[Chain]) -> String {
    let describe = |chain: &Chain| {
        let mut text = format!("{:?}, {} at a time, behind {}", chain.key, chain.limit, chain.gate);
        chain
            .reasons
            .iter()
            .for_each(|reason| _ = write!(text, "\n  why: {}", reason.escape_debug()));
        (1..)
            .zip(&chain.members)
            .for_each(|(n, member)| _ = write!(text, "\n  {n}. {}", member.escape_debug()));
        text
    };
    let text = chains.iter().map(describe).collect::<Vec<_>>().join("\n\n");
    if text.is_empty() { "no rule applies to any resource".into() } else { text }
}

fn as_mermaid(chains: &[Chain]) -> String {
    // Anything that Mermaid could take for syntax or markup becomes an entity.
    let label = |text: &str| -> String {
        let escape = |c: char| match c.is_alphanumeric() || " ._-/".contains(c) {
            true => c.to_string(),
            false => format!("#{};", u32::from(c)),
        };
        text.chars().map(escape).collect()
    };
    let mut text = String::from("flowchart LR");
    for (k, chain) in chains.iter().enumerate() {
        let _ = write!(text, "\n  subgraph k{k} [\"key {}\"]\n    g{k}([gate])", label(&chain.key));
        for (m, member) in chain.members.iter().enumerate() {
            let before = m
                .checked_sub(chain.limit)
                .map_or(format!("g{k}"), |before| format!("m{k}_{before}"));
            let _ = write!(text, "\n    {before} --> m{k}_{m}[\"{}\"]", label(member));
        }
        text.push_str("\n  end");
    }
    text
}
