//! `keylatch rules`: the rules in force in this folder, and where each comes from.

use std::collections::{BTreeMap, HashSet};

use keylatch_config::rules::Rule;
use keylatch_config::{Rules, carried_in, rules_in_each};
use serde_json::{Value, json};

use crate::args::ListRules;
use crate::locks::config_here;
use crate::output::{CommandFailure, note, print};

/// A type, its key, and notes.
type Row = [String; 3];

pub fn main(args: &ListRules) -> Result<i32, CommandFailure> {
    let here = config_here()?;
    let mut at_apply = vec![here.rules(carried_in(".".as_ref())?)?];
    at_apply.extend(rules_in_each(&here.stack.inner_folders())?);
    let of_stacks: Vec<Rules> = at_apply.into_iter().map(Rules::at_synth).collect();
    let pattern = args.type_name.as_deref().unwrap_or("*");
    let chosen = choose_in_all(&of_stacks, pattern);
    if args.json {
        let listed: Value = chosen.iter().copied().map(as_json).collect();
        print(format_args!("{listed:#}"))?;
    } else if args.type_name.is_none() {
        print_overview(&chosen)?;
    } else if !chosen.is_empty() {
        print_table(chosen.iter().copied().map(row).collect())?;
        if !pattern.ends_with('*') {
            print_reasons(&chosen)?;
        }
    }
    if chosen.is_empty() && args.type_name.is_some() {
        note(format_args!("no rule covers {pattern:?}"));
        return Ok(1);
    }
    Ok(0)
}

/// A rule that several stacks have is listed once.
fn choose_in_all<'a>(of_stacks: &'a [Rules], pattern: &str) -> Vec<&'a Rule> {
    let mut chosen = Vec::new();
    let mut seen = HashSet::new();
    for rules in of_stacks {
        for rule in choose(rules, pattern) {
            if seen.insert((&rule.id, as_written(rule).to_string())) {
                chosen.push(rule);
            }
        }
    }
    chosen
}

fn choose<'a>(rules: &'a Rules, pattern: &str) -> Vec<&'a Rule> {
    if !pattern.ends_with('*') {
        return rules.for_type(pattern);
    }
    let in_force = rules.of_user().chain(rules.of_keylatch());
    in_force.filter(|rule| rule.overlaps(pattern)).collect()
}

/// Each rule of the user's, and one row for the built-in rules of each provider.
fn print_overview(rules: &[&Rule]) -> Result<(), CommandFailure> {
    let (of_user, built_in): (Vec<&Rule>, Vec<&Rule>) =
        rules.iter().partition(|rule| rule.from_user);
    let mut counts = BTreeMap::<&str, usize>::new();
    for rule in built_in {
        let prefix = rule.type_name.split_inclusive(['_', ':']).next();
        *counts.entry(prefix.unwrap_or_default()).or_default() += 1;
    }
    let mut rows: Vec<Row> = of_user.into_iter().map(row).collect();
    for (prefix, count) in counts {
        rows.push([
            format!("{prefix}*"),
            String::new(),
            format!("{count} built in"),
        ]);
    }
    print_table(rows)?;
    print("\nTo see the keys of built-in rules, name a type or a pattern: keylatch rules 'aws_*'")?;
    Ok(())
}

fn row(rule: &Rule) -> Row {
    let type_name = rule.type_name.escape_debug().to_string();
    let key = rule.key_form().escape_debug().to_string();
    [type_name, key, notes(rule).join("; ")]
}

fn print_table(mut rows: Vec<Row>) -> Result<(), CommandFailure> {
    // Two rules may differ only in how they find the same key.
    rows.dedup();
    rows.insert(0, ["TYPE", "KEY", "NOTES"].map(String::from));
    let width_of = |column: usize| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        widths.max().unwrap_or_default()
    };
    let (type_width, key_width) = (width_of(0), width_of(1));
    for [type_name, key, notes] in &rows {
        let line = format!("{type_name:type_width$}  {key:key_width$}  {notes}");
        print(line.trim_end())?;
    }
    Ok(())
}

/// What the key alone does not say.
fn notes(rule: &Rule) -> Vec<String> {
    let mut notes = Vec::new();
    let form = rule.key_form();
    let is_named = |path: &String| form.contains(&format!("{{{path}}}"));
    if !rule.from_user && !rule.key.iter().all(is_named) {
        notes.push(format!("from {}", rule.key.join(", ")));
    }
    let conditions = rule.conditions.keys().chain(rule.only.keys());
    notes.extend(conditions.map(|path| format!("depends on {}", path.escape_debug())));
    if let Some(actions) = &rule.actions {
        let names: Vec<&str> = actions.iter().map(|action| action.name()).collect();
        notes.push(format!("only to {}", names.join(" or ")));
    }
    if rule.limit != 1 {
        notes.push(format!("{} at a time", rule.limit));
    }
    if rule.sensitive {
        notes.push("hashed".into());
    }
    if rule.synth_only {
        notes.push("only at synth".into());
    }
    match &rule.file {
        Some(file) => notes.push(format!("in {file:?}")),
        None if rule.from_user => notes.push("in the stack".into()),
        None => {}
    }
    notes
}

fn print_reasons(rules: &[&Rule]) -> Result<(), CommandFailure> {
    let mut built_in = rules.to_vec();
    built_in.retain(|rule| !rule.from_user);
    built_in.dedup_by_key(|rule| &rule.family);
    for rule in built_in {
        print(format_args!("\n{}. See {}", rule.why, rule.source))?;
    }
    Ok(())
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
        fields["only_at_synth"] = json!(rule.synth_only);
    }
    fields
}
