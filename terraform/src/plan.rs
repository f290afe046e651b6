//! What the proxy would lock for a plan, from the output of `terraform show -json`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use keylatch_config::Rules;
use keylatch_config::rules::{Attribute, Claims, Misfit, Rule};
use keylatch_config::text::BOM;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

/// Terraform itself provides this type, so its changes pass through no provider.
pub(crate) const BUILT_IN_TYPE: &str = "terraform_data";

/// Which of a plan's changes share which key.
#[derive(Default, Serialize)]
pub struct Explanation {
    /// By key.
    pub keys: BTreeMap<String, Sharers>,
    /// The resources with a key that is known only at apply.
    pub unknown: Vec<String>,
    pub warnings: Vec<String>,
    /// The types of the rules in a shared file that match nothing in this plan.
    pub unused_shared_rules: Vec<String>,
    /// What would stop the apply before it begins.
    pub errors: Vec<ResourceMisfit>,
}

/// The resources under one key.
#[derive(PartialEq, Serialize)]
pub struct Sharers {
    pub limit: usize,
    pub resources: Vec<String>,
}

/// A rule of the user's that does not fit one resource.
#[derive(Debug)]
pub struct ResourceMisfit {
    pub address: String,
    pub misfit: Misfit,
}

impl fmt::Display for ResourceMisfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.address, self.misfit)
    }
}

impl Serialize for ResourceMisfit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Text that is not a plan in JSON.
#[derive(Debug, thiserror::Error)]
#[error("it is not the output of `terraform show -json PLAN`: {0}")]
pub struct NotAPlan(serde_json::Error);

/// As much of a plan as is read here.
#[derive(Deserialize)]
struct Plan {
    /// State has a format version too, but not this.
    #[serde(rename = "planned_values")]
    _planned_values: serde::de::IgnoredAny,
    #[serde(default)]
    resource_changes: Vec<ResourceChange>,
}

/// One resource of a plan.
#[derive(Deserialize)]
struct ResourceChange {
    address: String,
    mode: String,
    #[serde(rename = "type")]
    type_name: String,
    change: Planned,
}

/// What a plan does to one resource.
#[derive(Deserialize, Default)]
#[serde(default)]
struct Planned {
    actions: Vec<String>,
    before: Value,
    after: Value,
    after_unknown: Value,
}

pub fn explain(text: &str, rules: &Rules) -> Result<Explanation, NotAPlan> {
    let plan: Plan = serde_json::from_str(text.trim_start_matches(BOM)).map_err(NotAPlan)?;
    let mut explanation = Explanation::default();
    let mut types = BTreeSet::new();
    for resource in &plan.resource_changes {
        if resource.mode != "managed" {
            continue;
        }
        types.insert(resource.type_name.as_str());
        let is_write = |action: &String| ["create", "update", "delete"].contains(&action.as_str());
        if resource.change.actions.iter().any(is_write) {
            explanation.add(resource, rules);
        }
    }
    let here = Path::new(".").canonicalize().ok();
    for name in rules.unmatched(&types) {
        let mut namesakes = rules.of_user().filter(|rule| rule.type_name == name);
        if namesakes.all(|rule| is_shared(rule, here.as_deref())) {
            explanation.unused_shared_rules.push(name.into());
        } else {
            let warning = format!("the rule for {name:?} matches no resource; check the type");
            explanation.warnings.push(warning);
        }
    }
    Ok(explanation)
}

/// Whether a rule comes from a file outside the stack's folder. Other stacks may then be using it.
pub(crate) fn is_shared(rule: &Rule, stack_folder: Option<&Path>) -> bool {
    let file = rule.file.as_ref().and_then(|file| file.canonicalize().ok());
    file.is_some_and(|file| file.parent() != stack_folder)
}

impl Explanation {
    fn add(&mut self, resource: &ResourceChange, rules: &Rules) {
        let ResourceChange {
            address,
            type_name,
            change,
            ..
        } = resource;
        if type_name == BUILT_IN_TYPE {
            if !rules.for_type(type_name).is_empty() {
                self.warnings.push(format!(
                    "{address}: {BUILT_IN_TYPE} is built into Terraform, so it cannot be locked at \
                    apply; order it with serialize"
                ));
            }
            return;
        }
        let before = attribute(&change.before, &Value::Null);
        let after = attribute(&change.after, &change.after_unknown);
        let Claims {
            keys,
            unknown,
            misfits,
            warnings,
            ..
        } = rules.claims(type_name, &before, &after);
        for (key, limit) in keys {
            let sharers = self.keys.entry(key).or_insert(Sharers {
                limit,
                resources: Vec::new(),
            });
            sharers.limit = sharers.limit.min(limit);
            sharers.resources.push(address.clone());
        }
        if !unknown.is_empty() {
            self.unknown.push(address.clone());
        }
        for warning in warnings {
            self.warnings.push(format!("{address}: {warning}"));
        }
        for misfit in misfits {
            let misfit = ResourceMisfit {
                address: address.clone(),
                misfit,
            };
            // An object that breaks a rule can always be destroyed.
            if after == Attribute::Null {
                self.warnings.push(misfit.to_string());
            } else {
                self.errors.push(misfit);
            }
        }
    }
}

/// A plan's value as rules see it. `unknown` has the shape of `value`, with `true` wherever that leaves something out.
fn attribute(value: &Value, unknown: &Value) -> Attribute {
    match value {
        _ if *unknown == true => Attribute::Unknown,
        Value::Null => Attribute::Null,
        Value::String(text) => Attribute::Text(text.clone()),
        Value::Array(list) => {
            let mut elements = Vec::new();
            for (index, element) in list.iter().enumerate() {
                elements.push(attribute(element, &unknown[index]));
            }
            Attribute::List(elements)
        }
        Value::Object(known) => {
            let left_out = unknown
                .as_object()
                .into_iter()
                .flat_map(|unknown| unknown.keys());
            let mut members = BTreeMap::new();
            for name in known.keys().chain(left_out) {
                members.insert(name.clone(), attribute(&value[name], &unknown[name]));
            }
            Attribute::Object(members)
        }
        other => Attribute::Text(other.to_string()),
    }
}
