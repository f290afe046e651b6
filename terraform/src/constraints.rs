//! Version constraints on providers, which Terraform does not check for one that it reattaches to.
//!
//! This only has to be sure when it says yes. Otherwise Terraform is asked.

use hcl_edit::expr::{Expression, ObjectKey};
use hcl_edit::structure::Body;
use serde_json::{Map, Value, json};

use crate::package::{Provider, type_of};
use crate::stack::{SourceFile, Stack};

/// What a module says of one provider: its local name, and an object that may have `source` and
/// `version`. A version that is no plain string is null.
type Declaration = (String, Value);

/// Whether every constraint that the stack or its modules put on these providers surely holds.
pub fn surely_hold(stack: &Stack, providers: &[Provider]) -> bool {
    stack
        .modules
        .iter()
        .all(|files| hold_in_module(files, providers))
}

fn hold_in_module(files: &[SourceFile], providers: &[Provider]) -> bool {
    let mut declared = Vec::new();
    for file in files.iter().filter(|file| file.text.contains("provider")) {
        let found = if file.is_json() {
            file.as_json().map(|body| declared_in_json(&body))
        } else {
            file.as_hcl().map(|body| declared_in_hcl(&body))
        };
        let Some(found) = found else { return false };
        declared.extend(found);
    }
    for (local_name, entry) in &declared {
        let Some(constraint) = entry.get("version") else {
            continue;
        };
        let mut namesakes = declared.iter().filter(|(name, _)| name == local_name);
        let source = namesakes.find_map(|(_, entry)| entry["source"].as_str());
        let type_name = type_of(source.unwrap_or(local_name));
        for provider in providers {
            let Some(version) = &provider.version else {
                continue;
            };
            let is_allowed = constraint.as_str().and_then(|text| allows(text, version));
            if type_of(&provider.source).eq_ignore_ascii_case(type_name) && is_allowed != Some(true)
            {
                return false;
            }
        }
    }
    true
}

fn declared_in_json(file: &Value) -> Vec<Declaration> {
    let required =
        blocks(file, "terraform").flat_map(|settings| blocks(settings, "required_providers"));
    let mut declared = Vec::new();
    let sections = required.chain(blocks(file, "provider"));
    for (name, entries) in sections.filter_map(Value::as_object).flatten() {
        for entry in each(entries) {
            // The old form of a requirement is the constraint alone.
            let entry = if entry.is_object() {
                entry.clone()
            } else {
                json!({ "version": entry })
            };
            declared.push((name.clone(), entry));
        }
    }
    declared
}

fn declared_in_hcl(file: &Body) -> Vec<Declaration> {
    let mut declared = Vec::new();
    let required = file
        .get_blocks("terraform")
        .flat_map(|block| block.body.get_blocks("required_providers"));
    for requirement in required.flat_map(|block| block.body.attributes()) {
        let name = requirement.key.as_str().into();
        declared.push((name, requirement_of(&requirement.value)));
    }
    for block in file.get_blocks("provider") {
        if let Some(name) = block.labels.first()
            && let Some(version) = block.body.get_attribute("version")
        {
            let entry = json!({ "version": version.value.as_str() });
            declared.push((name.as_str().into(), entry));
        }
    }
    declared
}

fn requirement_of(value: &Expression) -> Value {
    let Some(object) = value.as_object() else {
        return json!({ "version": value.as_str() });
    };
    let mut fields = Map::new();
    for (key, value) in object {
        let name = match key {
            ObjectKey::Ident(name) => name.as_str(),
            ObjectKey::Expression(name) => name.as_str().unwrap_or_default(),
        };
        fields.insert(name.into(), json!(value.expr().as_str()));
    }
    Value::Object(fields)
}

/// The elements of a list, or the value itself.
fn each(value: &Value) -> impl Iterator<Item = &Value> {
    match value {
        Value::Array(list) => list.iter(),
        _ => std::slice::from_ref(value).iter(),
    }
}

fn blocks<'a>(body: &'a Value, name: &'a str) -> impl Iterator<Item = &'a Value> {
    each(body)
        .filter_map(move |body| body.get(name))
        .flat_map(each)
}

/// The one to three numbers of a version. `None` for anything else, such as a pre-release.
fn numbers(version: &str) -> Option<Vec<u64>> {
    let mut numbers = Vec::new();
    for part in version.trim().split('.') {
        numbers.push(part.parse().ok()?);
    }
    (numbers.len() <= 3).then_some(numbers)
}

/// Whether a version meets every constraint in a list. `None` if they cannot be read.
fn allows(constraints: &str, version: &str) -> Option<bool> {
    let padded = |parts: &[u64]| [0, 1, 2].map(|index| parts.get(index).copied().unwrap_or(0));
    let actual = padded(&numbers(version)?);
    let mut all_hold = true;
    for constraint in constraints.split(',') {
        let first_digit = constraint.find(|c: char| c.is_ascii_digit())?;
        let (operator, bound) = constraint.split_at(first_digit);
        let parts = numbers(bound)?;
        let bound = padded(&parts);
        all_hold &= match operator.trim() {
            "" | "=" => actual == bound,
            "!=" => actual != bound,
            ">" => actual > bound,
            ">=" => actual >= bound,
            "<" => actual < bound,
            "<=" => actual <= bound,
            "~>" => actual >= bound && actual.starts_with(&parts[..(parts.len() - 1).max(1)]),
            _ => return None,
        };
    }
    Some(all_hold)
}

#[cfg(test)]
mod tests {
    use super::allows;

    #[test]
    fn constraints_are_read_as_terraform_reads_them_or_not_at_all() {
        for holds in [
            "3.2.4",
            "= 3.2.4",
            ">= 3",
            "~> 3.0",
            "~> 3.2.1",
            "~> 3",
            ">= 3.0, < 4.0, != 3.2.3",
        ] {
            assert_eq!(allows(holds, "3.2.4"), Some(true), "{holds}");
        }
        for fails in [
            "3.2",
            "> 3.2.4",
            "~> 3.1.0",
            "~> 2.0",
            "~> 3.3",
            ">= 3.0, != 3.2.4",
        ] {
            assert_eq!(allows(fails, "3.2.4"), Some(false), "{fails}");
        }
        for (constraint, version) in [
            (">= 3.0", "3.2.4-beta1"),
            ("3.2.4-beta1", "3.2.4"),
            ("^3", "3.2.4"),
            ("", "1.0.0"),
        ] {
            assert_eq!(allows(constraint, version), None, "{constraint}");
        }
    }
}
