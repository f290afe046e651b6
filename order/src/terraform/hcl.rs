//! Turns HCL into Terraform's JSON syntax, so that one reader serves both. It keeps the references and
//! the structure, and is never written out.

use hcl_edit::Decorate;
use hcl_edit::expr::{Expression, ObjectKey};
use hcl_edit::structure::{Body, Structure};
use serde_json::{Map, Value, json};

use crate::diagnostic::Diagnostic;

pub(super) fn to_json(text: &str) -> Result<String, Diagnostic> {
    let parsed: Body = text.parse().map_err(|error: hcl_edit::parser::Error| {
        Diagnostic::new(format!("line {}", error.location().line()), error.message())
    })?;
    Ok(body(&parsed).to_string())
}

fn body(body: &Body) -> Value {
    let mut members = Map::new();
    for structure in body {
        match structure {
            Structure::Attribute(attribute) => {
                members.insert(attribute.key.as_str().into(), value(&attribute.value));
            }
            Structure::Block(block) => {
                let mut labelled = self::body(&block.body);
                for label in block.labels.iter().rev() {
                    labelled = json!({ label.as_str(): labelled });
                }
                let same_kind = members.entry(block.ident.as_str()).or_insert(json!([]));
                if let Value::Array(blocks) = same_kind {
                    blocks.push(labelled);
                }
            }
        }
    }
    Value::Object(members)
}

fn value(expression: &Expression) -> Value {
    match expression {
        Expression::Null(_) => Value::Null,
        Expression::Bool(flag) => json!(*flag.value()),
        Expression::String(text) => json!(text.replace("${", "$${").replace("%{", "%%{")),
        Expression::Array(list) => list.iter().map(value).collect(),
        Expression::Object(object) => {
            let name = |key: &ObjectKey| match key {
                ObjectKey::Ident(name) => name.as_str().to_owned(),
                ObjectKey::Expression(key) => template(key),
            };
            object
                .iter()
                .map(|(key, member)| (name(key), value(member.expr())))
                .collect()
        }
        other => json!(template(other)),
    }
}

fn template(expression: &Expression) -> String {
    let mut bare = expression.clone();
    bare.decor_mut().clear();
    let text = bare.to_string();
    // A heredoc's last line must stand alone, and only parentheses allow line breaks.
    if text.contains('\n') {
        format!("${{({text}\n)}}")
    } else {
        format!("${{{text}}}")
    }
}
