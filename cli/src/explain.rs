//! `keylatch explain`.

use keylatch_order::rules::Config;
use keylatch_order::{Rules, read_text};
use keylatch_terraform::plan::explain;
use keylatch_terraform::proxy::find_rules;

use crate::args::Explain;
use crate::output::{FAILED, Failure, note, print};

pub fn main(args: &Explain) -> Result<i32, Failure> {
    let config = match &args.rules {
        Some(path) => Some(Config::read(path)?),
        None => find_rules(&std::env::current_dir()?, None)?,
    };
    let rules = Rules::from_entries(config.as_ref().map_or(&[], |config| &config.entries))?;
    let text = read_text(&args.plan).map_err(|why| match args.plan.is_file() {
        true => format!("{why}. A saved plan is turned into JSON by: terraform show -json PLAN"),
        false => why,
    })?;
    let mut explanation =
        explain(&text, &rules).map_err(|why| format!("{:?}: {why}", args.plan))?;
    if config.is_none() {
        explanation.warnings.push("there is no keylatch.json here, so an apply would lock nothing; this shows what [] would lock".into());
    }

    if args.json {
        print(serde_json::to_string_pretty(&explanation)?)?;
    } else {
        let list = |heading: String, resources: &[String]| {
            print(
                resources
                    .iter()
                    .fold(heading, |text, resource| format!("{text}\n  {}", printable(resource))),
            )
        };
        for (key, sharers) in &explanation.keys {
            list(format!("{key:?}, {} at a time", sharers.limit), &sharers.resources)?;
        }
        if !explanation.unknown.is_empty() {
            list("a key that is known only at apply".into(), &explanation.unknown)?;
        } else if explanation.keys.is_empty() {
            print("no change in this plan takes a key")?;
        }
    }
    explanation
        .warnings
        .iter()
        .for_each(|warning| note(format_args!("warning: {}", printable(warning))));
    explanation.errors.iter().for_each(|error| note(printable(error)));
    Ok(if explanation.errors.is_empty() {
        i32::from(args.strict && !explanation.warnings.is_empty())
    } else {
        FAILED
    })
}

/// An address has quotes of its own, so only control characters are escaped.
fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}
