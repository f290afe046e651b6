//! The JSON that the CDKTF adapters send, and what they get back.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::document::{Document, Json};
use super::rules::{Group, Rules};
use super::{Diagnostic, members, order_one, stacks};

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Question<'a> {
    /// Are these rules well formed?
    Check(Value),
    /// What does this stack need?
    Order(#[serde(borrow)] Stack<'a>),
    /// Which keys do these stacks share, and which rules does none of them use?
    Survey(#[serde(borrow)] Vec<Stack<'a>>),
}

#[derive(Deserialize)]
struct Stack<'a> {
    name: String,
    #[serde(borrow)]
    config: &'a RawValue,
    /// `None` if only explicit groups apply.
    rules: Option<Value>,
    groups: Vec<Group>,
}

impl Stack<'_> {
    fn rules(&self) -> Result<Rules, Diagnostic> {
        let rules = self.rules.as_ref().map_or(Ok(Rules::default()), Rules::with)?;
        Ok(Rules { groups: self.groups.clone(), ..rules })
    }
}

/// Always JSON: the answer, or `{"errors": [text...]}`.
pub fn answer(question: &str) -> String {
    let question = serde_json::from_str(question)
        .map_err(|error| vec![Diagnostic::new("", error.to_string())]);
    question
        .and_then(respond)
        .unwrap_or_else(|errors| json!({ "errors": texts(&errors) }))
        .to_string()
}

fn respond(question: Question) -> Result<Value, Vec<Diagnostic>> {
    let one = |error| vec![error];
    match question {
        Question::Check(rules) => Rules::with(&rules).map(|_| json!({})).map_err(one),
        Question::Order(stack) => {
            let json = Json::parse(stack.config.get()).map_err(one)?;
            let ordering =
                order_one(&Document::read(&json).map_err(one)?, &stack.rules().map_err(one)?)?;
            let homeless = ordering.edges.iter().filter(|(_, edges)| edges.path.is_none());
            let message = format!(
                "only a stack override defines it; make it a construct, {}",
                members::ACCEPT
            );
            let homeless: Vec<_> =
                homeless.map(|(address, _)| Diagnostic::new(address, &message)).collect();
            if !homeless.is_empty() {
                return Err(homeless);
            }
            let gates = ordering
                .chains
                .iter()
                .map(|chain| [chain.gate.split_once('.').unwrap_or_default().1, &chain.input]);
            let (gates, edges): (Vec<_>, Vec<_>) =
                (gates.collect(), ordering.edges.values().collect());
            Ok(json!({ "gates": gates, "edges": edges, "warnings": texts(&ordering.warnings) }))
        }
        Question::Survey(all) => survey(&all).map_err(one),
    }
}

fn survey(all: &[Stack]) -> Result<Value, Diagnostic> {
    let parsed =
        all.iter().map(|stack| Json::parse(stack.config.get())).collect::<Result<Vec<_>, _>>()?;
    let mut read = Vec::new();
    for (stack, json) in all.iter().zip(&parsed) {
        read.push((stack.name.as_str(), Document::read(json)?, stack.rules()?));
    }
    let mut unused: Vec<Vec<String>> = Vec::new();
    for (index, (_, _, rules)) in read.iter().enumerate() {
        // Stacks with the same rules answer for them together, and the first of them is told.
        let same = |other: &usize| all[*other].rules == all[index].rules;
        let documents = (0..all.len()).filter(same).map(|other| &read[other].1);
        let first = (0..all.len()).find(same) == Some(index);
        unused.push(if first { texts(&members::unused(documents, rules)) } else { Vec::new() });
    }
    Ok(json!({ "shared": Vec::from_iter(stacks::shared_keys(&read)), "unused": unused }))
}

fn texts(diagnostics: &[Diagnostic]) -> Vec<String> {
    diagnostics.iter().map(Diagnostic::to_string).collect()
}
