//! The built-in rules. `built_in/` has one data file for each provider.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::rule::Rule;
use super::template::KeyTemplate;

const FILES: [(&str, &str); 9] = [
    ("aws", include_str!("built_in/aws.json")),
    ("awscc", include_str!("built_in/awscc.json")),
    ("azapi", include_str!("built_in/azapi.json")),
    ("azuread", include_str!("built_in/azuread.json")),
    ("azurerm", include_str!("built_in/azurerm.json")),
    ("github", include_str!("built_in/github.json")),
    ("google", include_str!("built_in/google.json")),
    ("postgresql", include_str!("built_in/postgresql.json")),
    (
        "cloudformation",
        include_str!("built_in/cloudformation.json"),
    ),
];

pub(super) static BUILT_IN: LazyLock<Vec<Rule>> = LazyLock::new(read_all);

/// One data file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Provider {
    /// The address in front of each `source` that is only a path.
    #[serde(default)]
    sources: String,
    families: Vec<Family>,
}

/// The rules of all the types that share one kind of parent, and what those rules have in common.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Family {
    id: String,
    reason: String,
    /// The key, with a name in each gap: `log-group/{log_group_name}`. A rule fills the gaps in order.
    #[serde(rename = "as")]
    named_template: Option<String>,
    #[serde(default)]
    ignore_case: bool,
    #[serde(default)]
    between_stacks: bool,
    #[serde(default)]
    synth_only: bool,
    rules: Vec<Rule>,
}

fn read_all() -> Vec<Rule> {
    let mut rules = Vec::new();
    for (name, text) in FILES {
        let provider: Provider = serde_json::from_str(text).expect("the tests read every file");
        for family in provider.families {
            rules.extend(family.into_rules(name, &provider.sources));
        }
    }
    rules
}

impl Family {
    fn into_rules(mut self, provider: &str, sources: &str) -> Vec<Rule> {
        let mut seen = HashMap::new();
        for rule in &mut self.rules {
            rule.family = format!("{provider}/{}", self.id);
            rule.id = format!("{}/{}", rule.family, rule.type_name);
            let count = seen.entry(rule.type_name.clone()).or_insert(0);
            *count += 1;
            if *count > 1 {
                rule.id = format!("{}/{count}", rule.id);
            }
            if !rule.source.starts_with("https://") {
                rule.source.insert_str(0, sources);
            }
            rule.why.clone_from(&self.reason);
            rule.template = self.named_template.as_deref().map(KeyTemplate::from_named);
            rule.named_template.clone_from(&self.named_template);
            rule.ignore_case = self.ignore_case;
            rule.between_stacks = self.between_stacks;
            rule.synth_only = self.synth_only;
            rule.limit = rule.limit.max(1);
        }
        self.rules
    }
}
