//! `keylatch order`.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use keylatch_config::Config;
use keylatch_config::text::read_text;
use keylatch_order::cloudformation::{self, Template, Yaml, is_template};
use keylatch_order::terraform::{self, Document, Folder, Options};
use keylatch_order::{Chain, Diagnostic, Json, Ordering, Rules};
use serde_json::{Value, json};

use crate::args::{Format, Order};
use crate::output::{FAILED, Failure, note, print};

const BOM: &str = "\u{feff}";

/// One file, ordered.
struct Ordered {
    file: PathBuf,
    ordering: Ordering,
    /// The warnings about rules that it has no use for.
    unused: Vec<Diagnostic>,
    /// Its new text, if that differs.
    rewritten: Option<String>,
}

pub fn main(args: &Order) -> Result<i32, Failure> {
    let config = args
        .rules
        .as_deref()
        .map(Config::from_file)
        .transpose()?
        .unwrap_or_default();
    let rules = Rules::from(config.rules(Default::default())?);
    let files = args
        .files
        .iter()
        .map(|path| stacks_in(path))
        .collect::<Result<Vec<_>, _>>()?
        .concat();
    let is_one_file = args.files == files && files.len() == 1;

    // No file is written unless all can be.
    let mut all = Vec::new();
    let mut has_failed = false;
    for file in &files {
        match order(file, &rules, args.allow_deferred_reads)? {
            Ok(ordered) => all.push(ordered),
            Err(errors) => {
                for error in &errors {
                    note(blame(file, error));
                }
                has_failed = true;
            }
        }
    }
    if has_failed {
        return Ok(FAILED);
    }
    check_one_chain_file_for_each_folder(&all)?;
    // A rule is unused only if it is in every file.
    let is_unused = |warning: &&Diagnostic| {
        let rule = |warning: &Diagnostic| warning.message.split(';').next().map(String::from);
        all.iter()
            .all(|other| other.unused.iter().any(|same| rule(same) == rule(warning)))
    };
    let unused = Vec::from_iter(all[0].unused.iter().filter(is_unused).cloned());
    all[0].ordering.warnings.extend(unused);

    for Ordered { file, ordering, .. } in &all {
        for warning in &ordering.warnings {
            note(format_args!("warning: {}", blame(file, warning)));
        }
    }
    let fails = args.strict
        && all
            .iter()
            .any(|ordered| !ordered.ordering.warnings.is_empty());
    for (file, text) in all
        .iter()
        .filter_map(|ordered| Some((&ordered.file, ordered.rewritten.as_ref()?)))
    {
        if args.write && !fails {
            replace(file, text).map_err(|error| format!("cannot write {file:?}: {error}"))?;
        } else if !args.write {
            note(format_args!(
                "{file:?} is not up to date; run this again with --write"
            ));
        }
    }
    print(report(&all, args.format, is_one_file))?;
    Ok(i32::from(
        fails || (args.check && all.iter().any(|ordered| ordered.rewritten.is_some())),
    ))
}

/// The file itself, or the stacks in a `cdktf.out` folder.
fn stacks_in(path: &Path) -> Result<Vec<PathBuf>, Failure> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = Vec::new();
    if let Ok(stacks) = path.join("stacks").read_dir() {
        for stack in stacks {
            files.push(stack?.path().join("cdk.tf.json"));
        }
    }
    files.retain(|file| file.is_file());
    files.sort();
    if files.is_empty() {
        let advice = "name a file, or a cdktf.out folder";
        return Err(format!("{path:?} has no stacks/*/cdk.tf.json; {advice}").into());
    }
    Ok(files)
}

/// The ordered file, or all that stands in the way of that.
type Outcome = Result<Ordered, Vec<Diagnostic>>;

fn order(file: &Path, rules: &Rules, allow_deferred_reads: bool) -> Result<Outcome, Failure> {
    let whole = read_text(file)?;
    let text = whole.strip_prefix(BOM).unwrap_or(&whole);
    let extension = file.extension().unwrap_or_default().to_ascii_lowercase();
    let is_yaml = match extension.to_str() {
        Some("tf" | "tofu") => {
            let advice = "For HCL, lock at apply with keylatch.json";
            let why = "is in HCL; keylatch order reads only Terraform's JSON syntax";
            return Err(format!("{file:?} {why}. {advice}").into());
        }
        Some("yaml" | "yml") => true,
        Some("json") => false,
        _ => !text.trim_start().starts_with('{'),
    };
    let outcome = if is_yaml {
        order_yaml(file, text, rules)
    } else {
        order_json(file, text, rules, allow_deferred_reads)
    };
    Ok(outcome.map(|mut ordered| {
        let mark = &whole[..whole.len() - text.len()];
        let changed = ordered.rewritten.filter(|rewritten| rewritten != text);
        ordered.rewritten = changed.map(|rewritten| format!("{mark}{rewritten}"));
        ordered
    }))
}

fn order_yaml(file: &Path, text: &str, rules: &Rules) -> Outcome {
    let yaml = Yaml::parse(text)?;
    let json = Json::parse(&yaml.as_json)?;
    if !is_template(&json) {
        return Err(Diagnostic::new(
            "",
            "it is no CloudFormation template, as it has no Resources",
        )
        .into());
    }
    let template = Template::read(&json)?;
    let ordering = cloudformation::order(&template, rules)?;
    let rewritten = Some(yaml.rewrite(&template, &ordering)?);
    let unused = cloudformation::unused_rules(&template, rules);
    Ok(Ordered {
        file: file.into(),
        ordering,
        unused,
        rewritten,
    })
}

fn order_json(file: &Path, text: &str, rules: &Rules, allow_deferred_reads: bool) -> Outcome {
    let json = Json::parse(text)?;
    if is_template(&json) {
        let template = Template::read(&json)?;
        let ordering = cloudformation::order(&template, rules)?;
        let rewritten = Some(cloudformation::rewrite(&template, &ordering));
        let unused = cloudformation::unused_rules(&template, rules);
        return Ok(Ordered {
            file: file.into(),
            ordering,
            unused,
            rewritten,
        });
    }
    let options = Options {
        folder: Folder::beside(file),
        allow_deferred_reads,
    };
    let siblings = options.folder.parse();
    let document = Document::read(&json, &siblings)?;
    let ordering = terraform::order(&document, rules, &options)?;
    let rewritten = Some(terraform::rewrite(&document, &ordering));
    let unused = terraform::unused_rules(&[&document], rules);
    Ok(Ordered {
        file: file.into(),
        ordering,
        unused,
        rewritten,
    })
}

/// Each file was ordered without the edges that another is about to get, and together they could make a cycle.
fn check_one_chain_file_for_each_folder(all: &[Ordered]) -> Result<(), Failure> {
    let mut by_folder = std::collections::HashMap::new();
    for Ordered {
        file,
        ordering,
        rewritten,
        ..
    } in all
    {
        let has_gates = ordering.chains.iter().any(|chain| !chain.gate.is_empty());
        let is_read_with_its_folder = file.to_string_lossy().ends_with(".tf.json");
        if !has_gates || !is_read_with_its_folder || rewritten.is_none() {
            continue;
        }
        let folder = std::path::absolute(file)?.parent().map(Path::to_owned);
        if let Some(other) = by_folder.insert(folder, file)
            && other != file
        {
            let why =
                "are one configuration, and both would change; order them one after the other";
            return Err(format!("{other:?} and {file:?} {why}").into());
        }
    }
    Ok(())
}

fn report(all: &[Ordered], format: Format, is_one_file: bool) -> String {
    let as_json = |ordered: &Ordered| json!({ "chains": ordered.ordering.chains, "warnings": ordered.ordering.warnings, "changes": ordered.rewritten.is_some() });
    let with_name =
        |ordered: &Ordered| format!("{:?}\n{}", ordered.file, as_text(&ordered.ordering.chains));
    match format {
        Format::Text if is_one_file => as_text(&all[0].ordering.chains),
        Format::Text => Vec::from_iter(all.iter().map(with_name)).join("\n\n"),
        Format::Json if is_one_file => format!("{:#}", as_json(&all[0])),
        Format::Json => format!(
            "{:#}",
            Value::from_iter(
                all.iter()
                    .map(|ordered| (ordered.file.display().to_string(), as_json(ordered)))
            )
        ),
        Format::Mermaid => as_mermaid(&Vec::from_iter(
            all.iter()
                .flat_map(|ordered| ordered.ordering.chains.clone()),
        )),
    }
}

fn blame(file: &Path, what: &Diagnostic) -> String {
    format!("{}: {what}", file.display().to_string().escape_debug())
}

/// Replaces the file in one step, keeping its permissions and any link to it.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    new.write_all(text.as_bytes())?;
    new.as_file()
        .set_permissions(path.metadata()?.permissions())?;
    new.as_file().sync_all()?;
    new.persist(path).map(drop).map_err(|failure| failure.error)
}

fn as_text(chains: &[Chain]) -> String {
    let describe = |chain: &Chain| {
        let mut text = format!("{:?}, {} at a time", chain.key, chain.limit);
        if !chain.gate.is_empty() {
            let _ = write!(text, ", behind {}", chain.gate);
        }
        for reason in &chain.reasons {
            _ = write!(text, "\n  why: {}", reason.escape_debug());
        }
        for (n, member) in (1..).zip(&chain.members) {
            _ = write!(text, "\n  {n}. {}", member.escape_debug());
        }
        text
    };
    let text = chains.iter().map(describe).collect::<Vec<_>>().join("\n\n");
    if text.is_empty() {
        "no rule applies to any resource".into()
    } else {
        text
    }
}

fn as_mermaid(chains: &[Chain]) -> String {
    // Anything that Mermaid could take for syntax or markup becomes an entity.
    let label = |text: &str| -> String {
        let escape = |c: char| {
            if c.is_alphanumeric() || " ._-/".contains(c) {
                c.to_string()
            } else {
                format!("#{};", u32::from(c))
            }
        };
        text.chars().map(escape).collect()
    };
    let mut text = String::from("flowchart LR");
    for (k, chain) in chains.iter().enumerate() {
        let start = if chain.gate.is_empty() {
            "start"
        } else {
            "gate"
        };
        let _ = write!(
            text,
            "\n  subgraph k{k} [\"key {}\"]\n    g{k}([{start}])",
            label(&chain.key)
        );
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
