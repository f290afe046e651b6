//! What the proxy would lock for a plan, from the output of `terraform show -json`.

use std::collections::{BTreeMap, BTreeSet};

use keylatch_order::Rules;
use keylatch_order::rules::Attribute;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Default, Serialize)]
pub struct Explanation {
    /// By key.
    pub keys: BTreeMap<String, Sharers>,
    /// The resources with a key that is known only at apply.
    pub unknown: Vec<String>,
    pub warnings: Vec<String>,
    /// What would fail a resource.
    pub errors: Vec<String>,
}

#[derive(Serialize)]
pub struct Sharers {
    pub limit: usize,
    pub resources: Vec<String>,
}

#[derive(Deserialize)]
struct Plan {
    /// State has a format version too, but not this.
    #[serde(rename = "planned_values")]
    _planned_values: serde::de::IgnoredAny,
    #[serde(default)]
    resource_changes: Vec<ResourceChange>,
}

#[derive(Deserialize)]
struct ResourceChange {
    address: String,
    mode: String,
    #[serde(rename = "type")]
    type_name: String,
    change: Change,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Change {
    actions: Vec<String>,
    before: Value,
    after: Value,
    after_unknown: Value,
}

/// Terraform itself provides this type, so its changes pass through no provider.
pub(crate) const BUILT_IN_TYPE: &str = "terraform_data";

pub(crate) fn built_in_type_warning() -> String {
    format!(
        "{BUILT_IN_TYPE} is built into Terraform, so it cannot be locked at apply; order it with serialize"
    )
}

pub fn explain(text: &str, rules: &Rules) -> Result<Explanation, String> {
    let plan: Plan = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| format!("it is not the output of `terraform show -json PLAN`: {error}"))?;
    let mut explanation = Explanation::default();
    let managed = || plan.resource_changes.iter().filter(|resource| resource.mode == "managed");
    for ResourceChange { address, type_name, change, .. } in managed() {
        if !change
            .actions
            .iter()
            .any(|action| ["create", "update", "delete"].contains(&action.as_str()))
        {
            continue;
        }
        let (before, after) = (
            attribute(&change.before, &Value::Null),
            attribute(&change.after, &change.after_unknown),
        );
        match rules.claims(type_name, &before, &after) {
            _ if type_name == BUILT_IN_TYPE => {
                explanation.warnings.extend(
                    rules
                        .at_apply(type_name)
                        .next()
                        .map(|_| format!("{address}: {}", built_in_type_warning())),
                );
            }
            Ok(claims) => {
                for (key, limit) in claims.keys {
                    let sharers = explanation
                        .keys
                        .entry(key)
                        .or_insert(Sharers { limit, resources: Vec::new() });
                    sharers.limit = sharers.limit.min(limit);
                    sharers.resources.push(address.clone());
                }
                explanation.unknown.extend((!claims.unknown.is_empty()).then(|| address.clone()));
                explanation
                    .warnings
                    .extend(claims.warnings.iter().map(|warning| format!("{address}: {warning}")));
            }
            Err(why) => explanation.errors.push(format!("{address}: {why}")),
        }
    }
    let types = BTreeSet::from_iter(managed().map(|resource| resource.type_name.as_str()));
    let names = rules.unordered.iter().map(String::as_str).collect();
    explanation
        .warnings
        .extend(rules.unused(&types, &names, "check the type").iter().map(ToString::to_string));
    Ok(explanation)
}

/// `unknown` has the shape of `value`, with `true` wherever that leaves something out.
fn attribute(value: &Value, unknown: &Value) -> Attribute {
    match value {
        _ if *unknown == true => Attribute::Unknown,
        Value::Null => Attribute::Null,
        Value::String(text) => Attribute::Text(text.clone()),
        Value::Array(list) => Attribute::List(
            (0usize..).zip(list).map(|(index, each)| attribute(each, &unknown[index])).collect(),
        ),
        Value::Object(members) => {
            let names = members
                .keys()
                .chain(unknown.as_object().into_iter().flat_map(|unknown| unknown.keys()));
            Attribute::Object(
                names.map(|name| (name.clone(), attribute(&value[name], &unknown[name]))).collect(),
            )
        }
        other => Attribute::Text(other.to_string()),
    }
}
