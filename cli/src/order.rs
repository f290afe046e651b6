//! `keylatch order`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use keylatch_config::Config;
use keylatch_config::text::{BOM, read_text};
use keylatch_order::cloudformation::{self, Template, Yaml, is_template};
use keylatch_order::terraform::{self, Document, Folder, Options};
use keylatch_order::{Diagnostic, Json, Ordering, Rules};
use serde_json::{Value, json};

use crate::args::{Format, Order};
use crate::chains::{as_mermaid, as_text};
use crate::output::{CommandFailure, FAILED, note, print};

/// One file, ordered.
struct Ordered {
    file: PathBuf,
    ordering: Ordering,
    /// The warnings about rules that it has no use for.
    unused: Vec<Diagnostic>,
    /// Its new text, if that differs.
    rewritten: Option<String>,
}

pub fn main(args: &Order) -> Result<i32, CommandFailure> {
    let config = match &args.rules {
        Some(path) => Config::from_file(path)?,
        None => Config::default(),
    };
    let rules = Rules::from(config.rules(Default::default())?);
    let mut files = Vec::new();
    for path in &args.files {
        files.extend(stacks_in(path)?);
    }

    // No file is written unless all can be.
    let Some(mut all) = order_all(&files, &rules, args)? else {
        return Ok(FAILED);
    };
    check_one_chain_file_for_each_folder(&all)?;

    let unused = unused_in_every_file(&all);
    all[0].ordering.warnings.extend(unused);
    let mut has_warnings = false;
    for ordered in &all {
        for warning in &ordered.ordering.warnings {
            note(format_args!("warning: {}", blame(&ordered.file, warning)));
            has_warnings = true;
        }
    }
    let fails_strict = args.strict && has_warnings;

    let mut has_changes = false;
    for Ordered {
        file, rewritten, ..
    } in &all
    {
        let Some(text) = rewritten else { continue };
        has_changes = true;
        if !args.write {
            note(format_args!(
                "{file:?} is not up to date; run this again with --write"
            ));
        } else if !fails_strict {
            replace(file, text).map_err(|error| format!("cannot write {file:?}: {error}"))?;
        }
    }

    match &all[..] {
        [only] if args.files == files => print(report_one(only, args.format))?,
        _ => print(report_several(&all, args.format))?,
    }
    let fails_check = args.check && has_changes;
    Ok(i32::from(fails_strict || fails_check))
}

/// `None` if any file cannot be ordered. Every error has then been printed.
fn order_all(
    files: &[PathBuf],
    rules: &Rules,
    args: &Order,
) -> Result<Option<Vec<Ordered>>, CommandFailure> {
    let mut all = Vec::new();
    for file in files {
        match order(file, rules, args.allow_deferred_reads)? {
            Ok(ordered) => all.push(ordered),
            Err(errors) => {
                for error in &errors {
                    note(blame(file, error));
                }
            }
        }
    }
    Ok((all.len() == files.len()).then_some(all))
}

fn unused_in_every_file(all: &[Ordered]) -> Vec<Diagnostic> {
    /// The advice after the semicolon depends on the file.
    fn subject(warning: &Diagnostic) -> Option<&str> {
        warning.message.split(';').next()
    }

    let mut unused = all[0].unused.clone();
    for other in &all[1..] {
        unused.retain(|warning| {
            other
                .unused
                .iter()
                .any(|same| subject(same) == subject(warning))
        });
    }
    unused
}

/// The file itself, or the stacks in a `cdktf.out` folder.
fn stacks_in(path: &Path) -> Result<Vec<PathBuf>, CommandFailure> {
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

fn order(
    file: &Path,
    rules: &Rules,
    allow_deferred_reads: bool,
) -> Result<Outcome, CommandFailure> {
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
        let why = "it is no CloudFormation template, as it has no Resources";
        return Err(Diagnostic::new("", why).into());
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

/// Fails if two files of one configuration would change. Each was ordered without the edges that the
/// other is about to get, and together they could make a cycle.
fn check_one_chain_file_for_each_folder(all: &[Ordered]) -> Result<(), CommandFailure> {
    let mut by_folder = std::collections::HashMap::new();
    for ordered in all {
        let file = &ordered.file;
        let has_gates = ordered
            .ordering
            .chains
            .iter()
            .any(|chain| !chain.gate.is_empty());
        let is_read_with_its_folder = file.to_string_lossy().ends_with(".tf.json");
        if !has_gates || !is_read_with_its_folder || ordered.rewritten.is_none() {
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

fn report_one(ordered: &Ordered, format: Format) -> String {
    match format {
        Format::Text => as_text(&ordered.ordering.chains),
        Format::Json => format!("{:#}", as_json(ordered)),
        Format::Mermaid => as_mermaid(&ordered.ordering.chains),
    }
}

fn report_several(all: &[Ordered], format: Format) -> String {
    match format {
        Format::Text => {
            let with_name =
                |each: &Ordered| format!("{:?}\n{}", each.file, as_text(&each.ordering.chains));
            let reports: Vec<String> = all.iter().map(with_name).collect();
            reports.join("\n\n")
        }
        Format::Json => {
            let with_name = |each: &Ordered| (each.file.display().to_string(), as_json(each));
            let by_name: Value = all.iter().map(with_name).collect();
            format!("{by_name:#}")
        }
        Format::Mermaid => {
            let chains = all.iter().flat_map(|each| each.ordering.chains.clone());
            as_mermaid(&Vec::from_iter(chains))
        }
    }
}

fn as_json(ordered: &Ordered) -> Value {
    json!({
        "chains": ordered.ordering.chains,
        "warnings": ordered.ordering.warnings,
        "changes": ordered.rewritten.is_some(),
    })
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
    new.persist(path)?;
    Ok(())
}
