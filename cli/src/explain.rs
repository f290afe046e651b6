//! `keylatch explain`.

use keylatch_config::Config;
use keylatch_config::text::{ReadError, read_text};
use keylatch_terraform::plan::explain;
use keylatch_terraform::stack::Stack;

use crate::args::Explain;
use crate::locks::config_here;
use crate::output::{FAILED, Failure, note, print};

pub fn main(args: &Explain) -> Result<i32, Failure> {
    let rules = match &args.rules {
        Some(path) => Config::from_file(path)?.rules(Default::default())?,
        None => {
            let carried = Stack::root_in(".".as_ref()).carried_rules()?;
            config_here()?.rules(carried.unwrap_or_default())?
        }
    };
    let text = read_text(&args.plan).map_err(|why| match why {
        ReadError::NotUtf8(..) => {
            format!("{why}. A saved plan is turned into JSON by: terraform show -json PLAN")
        }
        _ => why.to_string(),
    })?;
    let explanation = explain(&text, &rules).map_err(|why| format!("{:?}: {why}", args.plan))?;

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
    explanation.errors.iter().for_each(|error| note(printable(&error.to_string())));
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
