//! The JSON that the CDK adapters send, and what they get back.

use std::collections::{BTreeSet, HashMap};
use std::panic::catch_unwind;

use keylatch_config::variables::WRAPPER_GUARD;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::cloudformation::{self, Template};
use crate::diagnostic::Diagnostic;
use crate::json::Json;
use crate::rules::{Group, Rules};
use crate::terraform::{self, Document, Options};

/// What a CDK hook can ask.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request<'a> {
    /// Are these rules well formed?
    Check(Value),
    /// What does a CDKTF stack carry so that these rules apply inside `terraform apply`?
    AtApply {
        rules: Value,
        binary_name: Option<String>,
        writes_hcl: bool,
    },
    /// What does this CDKTF stack need?
    Order(#[serde(borrow)] Stack<'a>),
    /// Which of these CDKTF stacks should depend on which, and what should each be warned of?
    CompareStacks {
        #[serde(borrow)]
        stacks: Vec<Stack<'a>>,
        /// How the caller's language spells the option that links stacks.
        link_option: String,
    },
    /// What does this AWS CDK stack need?
    OrderTemplate {
        #[serde(borrow)]
        stack: Stack<'a>,
        /// What names from other stacks stand for.
        known: HashMap<String, String>,
        /// The stacks that can be deployed at the same time, with their keys.
        others: Vec<(String, Vec<String>)>,
        /// The resource types of all stacks with these rules, if this one answers for them.
        types: Option<Vec<String>>,
    },
}

/// One stack, as a CDK hook describes it.
#[derive(Deserialize)]
struct Stack<'a> {
    name: String,
    #[serde(borrow)]
    config: &'a RawValue,
    /// `None` if only explicit groups apply.
    rules: Option<Value>,
    groups: Vec<Group>,
    #[serde(default)]
    allow_deferred_reads: bool,
    /// Whether it should depend on stacks that share a key with it.
    #[serde(default)]
    linked: bool,
    /// The names of the stacks that it depends on, directly or not.
    #[serde(default)]
    dependencies: Vec<String>,
}

impl Stack<'_> {
    fn rules(&self) -> Result<Rules, Diagnostic> {
        let mut rules = self
            .rules
            .as_ref()
            .map_or(Ok(Rules::default()), Rules::with)?;
        rules.groups = self.groups.clone();
        Ok(rules)
    }
}

const NEEDS_WRAPPER: &str = "This stack locks inside the apply, so Terraform must run through \
    keylatch-terraform. Set TERRAFORM_BINARY_NAME=keylatch-terraform.";

/// The answer for a hook, or all that is wrong with its request.
type Response = Result<Value, Vec<Diagnostic>>;

/// Always JSON: the response, or `{"errors": [text...]}`.
pub fn handle(request: &str) -> String {
    let respond = || match serde_json::from_str(request)
        .map_err(|error| Diagnostic::new("", error.to_string()))?
    {
        Request::Check(rules) => Ok(Rules::with(&rules).map(|_| json!({}))?),
        Request::AtApply {
            rules,
            binary_name,
            writes_hcl,
        } => at_apply(&rules, binary_name.as_deref(), writes_hcl),
        Request::Order(stack) => order(&stack),
        Request::CompareStacks {
            stacks,
            link_option,
        } => compare_stacks(&stacks, &link_option),
        Request::OrderTemplate {
            stack,
            known,
            others,
            types,
        } => order_template(&stack, &known, &others, types),
    };
    let response = catch_unwind(respond).unwrap_or_else(|_| {
        Err(Diagnostic::new("", "keylatch failed on this input; please report it").into())
    });
    response
        .unwrap_or_else(|errors| json!({ "errors": texts(&errors) }))
        .to_string()
}

fn at_apply(rules: &Value, binary_name: Option<&str>, writes_hcl: bool) -> Response {
    if Rules::with(rules)?.unordered().next().is_some() {
        let why = "unordered cannot be used at apply, where a provider is not told which resource it changes; use where in a rule";
        return Err(Diagnostic::new("", why).into());
    }
    if writes_hcl {
        return Err(Diagnostic::new(
            "",
            "a stack in HCL cannot carry rules; put them in keylatch.json instead",
        )
        .into());
    }
    let is_wrapper = binary_name.is_some_and(|name| name.contains("keylatch-terraform"));
    let mut warnings = Vec::new();
    if !is_wrapper {
        warnings.push(NEEDS_WRAPPER);
    }
    // As text, because CDKTF drops empty lists and resolves tokens in anything else.
    let comment = json!({ "version": 1, "rules": rules.to_string() });
    // Only the wrapper sets this variable, so plain Terraform stops at its validation.
    let guard = json!({
        "type": "bool",
        "default": false,
        "description": "Set by keylatch-terraform.",
        "validation": { "condition": format!("${{var.{WRAPPER_GUARD}}}"), "error_message": NEEDS_WRAPPER },
    });
    let overrides = json!({ "//.keylatch": comment, format!("variable.{WRAPPER_GUARD}"): guard });
    Ok(json!({ "overrides": overrides, "warnings": warnings }))
}

fn order(stack: &Stack) -> Response {
    let json = Json::parse(stack.config.get())?;
    let options = Options {
        allow_deferred_reads: stack.allow_deferred_reads,
        ..Options::default()
    };
    let ordering = terraform::order(&Document::read(&json, &[])?, &stack.rules()?, &options)?;
    let message =
        "only a stack override defines it; make it a construct, or accept it as unordered";
    let without_construct = ordering
        .edges
        .iter()
        .filter(|(_, edges)| edges.path.is_none());
    let errors =
        Vec::from_iter(without_construct.map(|(address, _)| Diagnostic::new(address, message)));
    if !errors.is_empty() {
        return Err(errors);
    }
    let gates = ordering.chains.iter().map(|chain| {
        [
            chain.gate.split_once('.').unwrap_or_default().1,
            &chain.input,
        ]
    });
    let edges = Vec::from_iter(ordering.edges.values());
    Ok(
        json!({ "gates": Vec::from_iter(gates), "edges": edges, "warnings": texts(&ordering.warnings) }),
    )
}

fn compare_stacks(stacks: &[Stack], link_option: &str) -> Response {
    let mut sorted = Vec::from_iter(stacks);
    sorted.sort_by_key(|stack| &stack.name);
    let parsed = sorted
        .iter()
        .map(|stack| Json::parse(stack.config.get()))
        .collect::<Result<Vec<_>, _>>()?;
    let mut read = Vec::new();
    for (stack, json) in sorted.iter().zip(&parsed) {
        read.push((
            stack.name.as_str(),
            Document::read(json, &[])?,
            stack.rules()?,
        ));
    }

    let mut warnings = vec![Vec::new(); sorted.len()];
    for (index, (_, _, rules)) in read
        .iter()
        .enumerate()
        .filter(|(index, _)| sorted[*index].rules.is_some())
    {
        // Stacks with the same rules answer for them together, and the first of them is told.
        let alike = Vec::from_iter(
            (0..sorted.len()).filter(|other| sorted[*other].rules == sorted[index].rules),
        );
        if alike[0] == index {
            let documents = Vec::from_iter(alike.iter().map(|other| &read[*other].1));
            warnings[index] = texts(&terraform::unused_rules(&documents, rules));
        }
    }

    let position = |name: &String| sorted.binary_search_by_key(&name, |stack| &stack.name).ok();
    let needs = sorted
        .iter()
        .map(|stack| stack.dependencies.iter().filter_map(position).collect())
        .collect();
    let mut links = vec![Vec::new(); sorted.len()];
    for overlap in terraform::overlaps(&read, needs, |index| sorted[index].linked) {
        let earlier = &sorted[overlap.earlier].name;
        let later = &sorted[overlap.later].name;
        if overlap.is_linked {
            links[overlap.later].push(earlier)
        } else {
            warnings[overlap.later].push(format!(
                "{}; pass {link_option} to serialize",
                overlap_warning(earlier, later, &overlap.key)
            ))
        }
    }
    let report = |index: usize| {
        (
            sorted[index].name.clone(),
            json!({ "depends_on": links[index], "warnings": warnings[index] }),
        )
    };
    Ok((0..sorted.len()).map(report).collect())
}

fn order_template(
    stack: &Stack,
    known: &HashMap<String, String>,
    others: &[(String, Vec<String>)],
    types: Option<Vec<String>>,
) -> Response {
    let json = Json::parse(stack.config.get())?;
    let rules = stack.rules()?;
    let template = Template::read(&json)?;
    let ordering = cloudformation::order(&template, &rules)?;
    let (keys, exports) = cloudformation::portable_keys(&template, &ordering, &stack.name, known);
    let mut warnings = texts(&ordering.warnings);
    let own_keys = BTreeSet::from_iter(&keys);
    for (other, key) in others
        .iter()
        .flat_map(|(other, keys)| keys.iter().map(move |key| (other, key)))
    {
        if own_keys.contains(key) {
            warnings.push(format!(
                "{}; make one depend on the other",
                overlap_warning(other, &stack.name, key)
            ));
        }
    }
    if let Some(types) = types {
        let types = types.iter().map(String::as_str).collect();
        let names = rules.unordered().collect();
        let unused = texts(&rules.unused(&types, &names, "check the type"));
        if unused.is_empty() && types.iter().all(|name| rules.for_type(name).is_empty()) {
            warnings.push(
                "no rule applies to any resource; add a rule for the resources that share a parent"
                    .into(),
            );
        }
        warnings.extend(unused);
    }
    Ok(json!({ "edges": ordering.edges, "warnings": warnings, "keys": keys, "exports": exports }))
}

fn overlap_warning(earlier: &str, later: &str, key: &str) -> String {
    format!(
        "stacks {earlier} and {later} share the key {key:?}, and can overlap if deployed together"
    )
}

fn texts(diagnostics: &[Diagnostic]) -> Vec<String> {
    diagnostics.iter().map(Diagnostic::to_string).collect()
}
