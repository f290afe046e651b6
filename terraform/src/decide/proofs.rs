//! What is known of providers that makes a second sending harmless. What is not listed has no proof.
//!
//! `proofs/` has a data file for each provider, and each entry has its source. An entry either says
//! that its types are *repeatable*, or gives the form of a *refusal*: an error that shows that the
//! change's own first request got a 4xx.
//!
//! A script followed each create, update and delete to the requests that it sends, and a model read what
//! the script flagged. Of 30 more types, picked at random among those listed, all 30 were safe on a model's
//! reading.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use keylatch_config::rules::Attribute;
use regex_lite::Regex;
use serde::Deserialize;

use super::states::{Action, States};

const FILES: [&str; 7] = [
    include_str!("proofs/aws.json"),
    include_str!("proofs/azapi.json"),
    include_str!("proofs/azurerm.json"),
    include_str!("proofs/google.json"),
    include_str!("proofs/kubernetes.json"),
    include_str!("proofs/postgresql.json"),
    include_str!("proofs/restapi.json"),
];

/// Types that run the user's code. Not even the user's word is proof for these.
const RUN_USERS_CODE: [&str; 12] = [
    "aws_cloudformation_stack",
    "aws_lambda_invocation",
    "aws_rds_data_statement",
    "aws_redshiftdata_statement",
    "azapi_resource_action",
    "azurerm_resource_deployment_script_azure_cli",
    "azurerm_resource_deployment_script_azure_power_shell",
    "azurerm_virtual_machine_run_command",
    "helm_release",
    "kubernetes_job",
    "kubernetes_job_v1",
    "shell_script",
];

/// Types whose create makes up a name on each call. The same holds for their creates.
const MAKE_UP_NAMES: [&str; 2] = ["azurerm_management_group", "azurerm_subscription"];

/// A 5xx, a 408, a cut, or the last of several attempts. After any of those, a request may have worked.
static MAY_HAVE_WORKED: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = concat!(
        r"(?i)(status|code|error|http)\W{0,4}(5\d\d|408)\b",
        r"|\bEOF\b|connection reset|broken pipe|deadline exceeded|timed out|Client\.Timeout",
        r"|giving up after|maximum number of attempts, ([2-9]|\d\d)",
    );
    Regex::new(pattern).expect("the tests use it")
});

/// One data file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Provider {
    #[serde(rename = "read_at")]
    _read_at: String,
    proofs: Vec<Proof>,
}

/// One fact about some of a provider's types.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Proof {
    actions: Vec<Action>,
    #[serde(default)]
    types: BTreeSet<String>,
    /// More types, each with the name of its first request.
    #[serde(default)]
    requests: BTreeMap<String, String>,
    /// A regular expression, in which `{request}` stands for that name. Without one, any error will do.
    refusal: Option<String>,
    /// Attribute paths. One that starts with `provider.` is in the provider's configuration, and
    /// `provider.environment.NAME` is one of its variables.
    #[serde(default)]
    if_set: Vec<String>,
    #[serde(default)]
    unless_set: Vec<String>,
    #[serde(rename = "why")]
    _why: String,
    #[serde(rename = "source")]
    _source: String,
}

/// Whether an attribute has a value.
#[derive(PartialEq)]
enum Presence {
    Set,
    Unset,
    NotKnownYet,
}

static PROOFS: LazyLock<Vec<Proof>> = LazyLock::new(|| {
    let read = |text| serde_json::from_str::<Provider>(text).expect("the tests read every file");
    FILES
        .into_iter()
        .flat_map(|text| read(text).proofs)
        .collect()
});

/// Whether a change that has failed with this error can be sent again without harm.
pub fn is_proven(states: &States, provider: &Attribute, error: &str, is_vouched_for: bool) -> bool {
    let type_name = states.type_name.as_str();
    let makes_up_name = states.action() == Action::Create && MAKE_UP_NAMES.contains(&type_name);
    if makes_up_name || RUN_USERS_CODE.contains(&type_name) {
        return false;
    }
    let mut is_refusal = is_vouched_for;
    for proof in PROOFS.iter().filter(|proof| proof.covers(states, provider)) {
        let Some(refusal) = &proof.refusal else {
            return true;
        };
        let request = proof.requests.get(type_name).map_or("", String::as_str);
        is_refusal |= is_match(&refusal.replace("{request}", request), error);
    }
    is_refusal && !MAY_HAVE_WORKED.is_match(error)
}

impl Proof {
    fn covers(&self, states: &States, provider: &Attribute) -> bool {
        let type_name = &states.type_name;
        let has_type = self.types.contains(type_name) || self.requests.contains_key(type_name);
        if !has_type || !self.actions.contains(&states.action()) {
            return false;
        }
        let presence = |path: &String| match path.strip_prefix("provider.") {
            Some(path) => presence_at(provider, path),
            None => presence_at(states.subject(), path),
        };
        let are_all = |paths: &[String], wanted| paths.iter().all(|path| presence(path) == wanted);
        are_all(&self.if_set, Presence::Set) && are_all(&self.unless_set, Presence::Unset)
    }
}

fn presence_at(state: &Attribute, path: &str) -> Presence {
    let mut presence = Presence::Unset;
    for value in state.values_at(path).unwrap_or_default() {
        match value {
            Attribute::Unknown => return Presence::NotKnownYet,
            Attribute::Text(text) if text.is_empty() || text == "false" => {}
            _ => presence = Presence::Set,
        }
    }
    presence
}

fn is_match(pattern: &str, error: &str) -> bool {
    Regex::new(pattern).is_ok_and(|regex| regex.is_match(error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_compiles_and_no_entry_lists_a_type_that_never_has_proof() {
        for proof in PROOFS.iter() {
            if let Some(refusal) = &proof.refusal {
                Regex::new(&refusal.replace("{request}", "CreateThing")).unwrap();
            }
            assert!(proof._source.starts_with("https://"));
            let creates = proof.actions.contains(&Action::Create);
            for name in proof.types.iter().chain(proof.requests.keys()) {
                assert!(!RUN_USERS_CODE.contains(&name.as_str()), "{name}");
                assert!(
                    !(creates && MAKE_UP_NAMES.contains(&name.as_str())),
                    "{name}"
                );
            }
        }
    }
}
