//! The JSON that the CDK adapters send, and what they get back.

use std::collections::{BTreeSet, HashMap};
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};

use keylatch_config::variables::WRAPPER_GUARD;
use serde::{Deserialize, Serialize};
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
    /// Which of the rules that these CDKTF stacks carry match nothing in any of them?
    Unmatched(Vec<Carrier>),
    /// Let the stack that is synthesized into this folder find the files of the working folder.
    LinkToProject(PathBuf),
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

/// A CDKTF stack that carries rules, and what it has for them to match.
#[derive(Deserialize)]
struct Carrier {
    rules: Value,
    types: Vec<String>,
    has_modules: bool,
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
        let mut rules = match &self.rules {
            Some(entries) => Rules::with(entries)?,
            None => Rules::default(),
        };
        rules.groups = self.groups.clone();
        Ok(rules)
    }
}

const NEEDS_WRAPPER: &str = "This stack locks inside the apply, so Terraform must run through \
    keylatch-terraform. Set TERRAFORM_BINARY_NAME=keylatch-terraform.";

/// The answer for a hook, or all that is wrong with its request.
type Response = Result<Value, Vec<Diagnostic>>;

/// Answers a hook's request. The answer is always JSON: the response, or `{"errors": [text...]}`.
pub fn handle(request: &str) -> String {
    let response = catch_unwind(|| respond(request)).unwrap_or_else(|_| {
        Err(Diagnostic::everywhere("keylatch failed on this input; please report it").into())
    });
    match response {
        Ok(answer) => answer.to_string(),
        Err(errors) => json!({ "errors": texts(&errors) }).to_string(),
    }
}

fn respond(request: &str) -> Response {
    match serde_json::from_str(request).map_err(Diagnostic::everywhere)? {
        Request::Check(rules) => {
            Rules::with(&rules)?;
            Ok(json!({}))
        }
        Request::AtApply {
            rules,
            binary_name,
            writes_hcl,
        } => at_apply(&rules, binary_name.as_deref(), writes_hcl),
        Request::Unmatched(stacks) => unmatched(&stacks),
        Request::LinkToProject(folder) => {
            let linked = keylatch_config::link_to_project(&folder, Path::new("."));
            linked.map_err(Diagnostic::everywhere)?;
            Ok(json!({}))
        }
        Request::Order(stack) => order(&stack),
        Request::CompareStacks {
            stacks,
            link_option,
        } => compare_stacks(stacks, &link_option),
        Request::OrderTemplate {
            stack,
            known,
            others,
            types,
        } => order_template(&stack, &known, &others, types),
    }
}

fn at_apply(rules: &Value, binary_name: Option<&str>, writes_hcl: bool) -> Response {
    if Rules::with(rules)?.unordered().next().is_some() {
        let why = "unordered cannot be used at apply, where a provider is not told which resource \
                   it changes; use where in a rule";
        return Err(Diagnostic::everywhere(why).into());
    }
    if writes_hcl {
        let why = "a stack in HCL cannot carry rules; put them in keylatch.json instead";
        return Err(Diagnostic::everywhere(why).into());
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

fn unmatched(stacks: &[Carrier]) -> Response {
    let mut given = BTreeSet::new();
    let mut matched = BTreeSet::new();
    for stack in stacks {
        let rules = Rules::with(&stack.rules)?;
        let idle = rules.unmatched(&stack.types.iter().map(String::as_str).collect());
        for name in rules.unmatched(&BTreeSet::new()) {
            given.insert(name.to_owned());
            // A module can have resources of any type.
            if stack.has_modules || !idle.contains(name) {
                matched.insert(name.to_owned());
            }
        }
    }
    let warning = |name| format!("the rule for {name:?} matches no resource; check the type");
    let warnings = Vec::from_iter(given.difference(&matched).map(warning));
    Ok(json!({ "warnings": warnings }))
}

fn order(stack: &Stack) -> Response {
    let json = Json::parse(stack.config.get())?;
    let options = Options {
        allow_deferred_reads: stack.allow_deferred_reads,
        ..Options::default()
    };
    let document = Document::read(&json, &[])?;
    let ordering = terraform::order(&document, &stack.rules()?, &options)?;

    let mut errors = Vec::new();
    for (address, edges) in &ordering.edges {
        if edges.path.is_none() {
            let why =
                "only a stack override defines it; make it a construct, or accept it as unordered";
            errors.push(Diagnostic::new(address, why));
        }
    }
    if !errors.is_empty() {
        return Err(errors);
    }

    let mut gates = Vec::new();
    for chain in &ordering.chains {
        let (_type_name, name) = chain.gate.split_once('.').unwrap_or_default();
        gates.push([name, &chain.input]);
    }
    let edges = Vec::from_iter(ordering.edges.values());
    Ok(json!({ "gates": gates, "edges": edges, "warnings": texts(&ordering.warnings) }))
}

/// What one stack is told after a comparison with the others.
#[derive(Clone, Default, Serialize)]
struct Comparison {
    depends_on: Vec<String>,
    warnings: Vec<String>,
}

fn compare_stacks(mut stacks: Vec<Stack>, link_option: &str) -> Response {
    stacks.sort_by(|a, b| a.name.cmp(&b.name));
    let mut parsed = Vec::new();
    for stack in &stacks {
        parsed.push(Json::parse(stack.config.get())?);
    }
    let mut read = Vec::new();
    for (stack, json) in stacks.iter().zip(&parsed) {
        let document = Document::read(json, &[])?;
        read.push((stack.name.as_str(), document, stack.rules()?));
    }

    let mut comparisons = vec![Comparison::default(); stacks.len()];
    for (index, stack) in stacks.iter().enumerate() {
        // Stacks with the same rules answer for them together, and the first of them is told.
        let has_same_rules = |other: &usize| stacks[*other].rules == stack.rules;
        let alike: Vec<usize> = (0..stacks.len()).filter(has_same_rules).collect();
        if stack.rules.is_some() && alike[0] == index {
            let documents: Vec<&Document> = alike.iter().map(|other| &read[*other].1).collect();
            let (_, _, rules) = &read[index];
            comparisons[index].warnings = texts(&terraform::unused_rules(&documents, rules));
        }
    }

    let position = |name: &String| stacks.binary_search_by_key(&name, |stack| &stack.name).ok();
    let needs_of = |stack: &Stack| stack.dependencies.iter().filter_map(position).collect();
    let needs = stacks.iter().map(needs_of).collect();
    for overlap in terraform::overlaps(&read, needs, |index| stacks[index].linked) {
        let earlier = &stacks[overlap.earlier].name;
        let later = &stacks[overlap.later].name;
        let comparison = &mut comparisons[overlap.later];
        if overlap.is_linked {
            comparison.depends_on.push(earlier.clone());
        } else {
            let warning = overlap_warning(earlier, later, &overlap.key);
            comparison
                .warnings
                .push(format!("{warning}; pass {link_option} to serialize"));
        }
    }

    let mut by_name = json!({});
    for (stack, comparison) in stacks.iter().zip(comparisons) {
        by_name[&stack.name] = json!(comparison);
    }
    Ok(by_name)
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
    for (other, other_keys) in others {
        for key in other_keys.iter().filter(|key| own_keys.contains(key)) {
            let warning = overlap_warning(other, &stack.name, key);
            warnings.push(format!("{warning}; make one depend on the other"));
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
