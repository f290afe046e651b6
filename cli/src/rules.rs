//! `keylatch rules`: the rules in force in this folder, and where each comes from.

use keylatch_config::rules::Rule;
use keylatch_terraform::stack::Stack;
use serde_json::{Value, json};

use crate::args::ListRules;
use crate::locks::config_here;
use crate::output::{Failure, print};

pub fn main(args: &ListRules) -> Result<i32, Failure> {
    let carried = Stack::root_in(".".as_ref()).carried_rules()?;
    let rules = config_here()?.rules(carried.unwrap_or_default())?;
    let in_force: Vec<&Rule> = rules.of_user().chain(rules.of_keylatch()).collect();
    if args.json {
        let listed: Value = in_force.into_iter().map(as_json).collect();
        print(format_args!("{listed:#}"))?;
        return Ok(0);
    }
    for rule in in_force {
        print(format_args!(
            "{}\n  from {}",
            as_written(rule),
            origin(rule)
        ))?;
    }
    Ok(0)
}

fn origin(rule: &Rule) -> String {
    if !rule.from_user {
        return format!(
            "keylatch, as {}: {}. See {}",
            rule.id, rule.why, rule.source
        );
    }
    match &rule.file {
        Some(file) => format!("{file:?}"),
        None => "the stack itself".into(),
    }
}

/// The rule as it would stand in `keylatch.json`.
fn as_written(rule: &Rule) -> Value {
    let mut fields = json!({ "type": rule.type_name, "key": rule.key });
    if rule.limit != 1 {
        fields["limit"] = json!(rule.limit);
    }
    if let Some(pattern) = &rule.capture {
        fields["match"] = json!(pattern);
    }
    if !rule.conditions.is_empty() {
        fields["where"] = json!(rule.conditions);
    }
    if let Some(template) = &rule.template {
        fields["as"] = json!(template);
    }
    if rule.ignore_case {
        fields["ignore_case"] = json!(true);
    }
    if rule.sensitive {
        fields["sensitive"] = json!(true);
    }
    fields
}

fn as_json(rule: &Rule) -> Value {
    let mut fields = as_written(rule);
    fields["built_in"] = json!(!rule.from_user);
    if rule.from_user {
        fields["file"] = json!(rule.file.as_ref().map(|file| file.to_string_lossy()));
    } else {
        fields["id"] = json!(rule.id);
        fields["reason"] = json!(rule.why);
        fields["source"] = json!(rule.source);
    }
    fields
}
