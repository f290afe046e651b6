//! The chains of `keylatch order`, as text and as a Mermaid diagram.

use keylatch_order::Chain;

pub fn as_text(chains: &[Chain]) -> String {
    if chains.is_empty() {
        return "no rule applies to any resource".into();
    }
    let paragraphs: Vec<String> = chains.iter().map(describe).collect();
    paragraphs.join("\n\n")
}

fn describe(chain: &Chain) -> String {
    let mut text = format!("{:?}, {} at a time", chain.key, chain.limit);
    if !chain.gate.is_empty() {
        text += &format!(", behind {}", chain.gate);
    }
    for reason in &chain.reasons {
        text += &format!("\n  why: {}", reason.escape_debug());
    }
    for (number, member) in (1..).zip(&chain.members) {
        text += &format!("\n  {number}. {}", member.escape_debug());
    }
    text
}

pub fn as_mermaid(chains: &[Chain]) -> String {
    let mut text = String::from("flowchart LR");
    for (number, chain) in chains.iter().enumerate() {
        let key = escape(&chain.key);
        let gate = format!("g{number}");
        let gate_label = if chain.gate.is_empty() {
            "start"
        } else {
            "gate"
        };
        text += &format!("\n  subgraph k{number} [\"key {key}\"]");
        text += &format!("\n    {gate}([{gate_label}])");

        let node = |position: usize| format!("m{number}_{position}");
        for (position, member) in chain.members.iter().enumerate() {
            let before = match position.checked_sub(chain.limit) {
                Some(earlier) => node(earlier),
                None => gate.clone(),
            };
            let label = escape(member);
            text += &format!("\n    {before} --> {}[\"{label}\"]", node(position));
        }
        text += "\n  end";
    }
    text
}

/// Turns anything that Mermaid could take for syntax or markup into an entity.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for letter in text.chars() {
        if letter.is_alphanumeric() || " ._-/".contains(letter) {
            escaped.push(letter);
        } else {
            escaped += &format!("#{};", u32::from(letter));
        }
    }
    escaped
}
