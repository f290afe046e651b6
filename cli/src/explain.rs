//! `keylatch explain`: which changes of a plan will share which key.

use std::path::Path;

use keylatch_config::text::{ReadError, read_stream, read_text};
use keylatch_config::{Config, Rules, carried_in, rules_in_each};
use keylatch_terraform::plan::{Explanation, explain};

use crate::args::Explain;
use crate::locks::config_here;
use crate::output::{CommandFailure, FAILED, note, print};

pub fn main(args: &Explain) -> Result<i32, CommandFailure> {
    let of_stacks = match &args.rules {
        Some(path) => vec![Config::from_file(path)?.rules(Default::default())?],
        None => rules_of_stacks_here()?,
    };
    let text = read_plan(&args.plan)?;
    let explanation =
        explain_for_all(&text, &of_stacks).map_err(|why| format!("{:?}: {why}", args.plan))?;

    if args.json {
        print(serde_json::to_string_pretty(&explanation)?)?;
    } else {
        print_keys(&explanation)?;
    }
    for name in &explanation.unused_shared_rules {
        note(format_args!(
            "the shared rule for {name:?} matches no resource of this stack"
        ));
    }
    for warning in &explanation.warnings {
        note(format_args!("warning: {}", printable(warning)));
    }
    for error in &explanation.errors {
        note(printable(&error.to_string()));
    }
    if !explanation.errors.is_empty() {
        return Ok(FAILED);
    }
    Ok(i32::from(args.strict && !explanation.warnings.is_empty()))
}

/// The rules of each stack that may have made the plan. There is at least one.
fn rules_of_stacks_here() -> Result<Vec<Rules>, CommandFailure> {
    let here = config_here()?;
    let inner = here.stack.initialized_inner_folders();
    if inner.is_empty() {
        return Ok(vec![here.rules(carried_in(".".as_ref())?)?]);
    }
    Ok(rules_in_each(&inner)?)
}

/// A plan does not say which stack has made it. So the rules of all must give the same keys.
fn explain_for_all(plan: &str, of_stacks: &[Rules]) -> Result<Explanation, String> {
    let explain_by = |rules: &Rules| explain(plan, rules).map_err(|why| why.to_string());
    let first = explain_by(&of_stacks[0])?;
    for rules in &of_stacks[1..] {
        let other = explain_by(rules)?;
        if other.keys != first.keys || other.unknown != first.unknown {
            let cause = "the stacks here have different rules for this plan";
            return Err(format!(
                "{cause}; run this in the folder of the stack that made it"
            ));
        }
    }
    Ok(first)
}

fn read_plan(path: &Path) -> Result<String, CommandFailure> {
    let text = if path == Path::new("-") {
        read_stream(std::io::stdin(), path)
    } else {
        read_text(path)
    };
    let Err(ReadError::NotUtf8(_, error)) = &text else {
        return Ok(text?);
    };
    let cause = match error.as_bytes() {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            "is in UTF-16, which > writes in Windows PowerShell; save it as UTF-8"
        }
        [b'P', b'K', ..] => "is a saved plan, which is binary; use: terraform show -json PLAN",
        _ => "is not UTF-8 text; use the output of: terraform show -json PLAN",
    };
    Err(format!("{path:?} {cause}").into())
}

fn print_keys(explanation: &Explanation) -> Result<(), CommandFailure> {
    for (key, sharers) in &explanation.keys {
        print(format_args!("{key:?}, {} at a time", sharers.limit))?;
        print_resources(&sharers.resources)?;
    }
    if !explanation.unknown.is_empty() {
        print("a key that is known only at apply")?;
        print_resources(&explanation.unknown)?;
    } else if explanation.keys.is_empty() {
        print("no change in this plan takes a key")?;
    }
    Ok(())
}

fn print_resources(addresses: &[String]) -> Result<(), CommandFailure> {
    for address in addresses {
        print(format_args!("  {}", printable(address)))?;
    }
    Ok(())
}

/// An address has quotes of its own, so only control characters are escaped.
fn printable(text: &str) -> String {
    let mut shown = String::new();
    for letter in text.chars() {
        if letter.is_control() {
            shown.extend(letter.escape_default());
        } else {
            shown.push(letter);
        }
    }
    shown
}
