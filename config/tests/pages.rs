//! The pages of the manual that are made from the source. `make docs` rewrites them.

use std::fs;
use std::path::Path;

use keylatch_config::rules::Rule;
use keylatch_config::{Rules, variables};

fn check_page(name: &str, page: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../docs")
        .join(name);
    if std::env::var_os("WRITE_DOCS").is_some() {
        fs::write(&path, page).unwrap();
    }
    assert_eq!(
        fs::read_to_string(path).unwrap().replace("\r\n", "\n"),
        page
    );
}

fn variable_table(variables: &[variables::Variable]) -> String {
    let rows = variables
        .iter()
        .map(|each| format!("| `{}` | {} |\n", each.name, each.meaning));
    format!(
        "| Variable | Meaning |\n|---|---|\n{}",
        rows.collect::<String>()
    )
}

#[test]
fn the_tables_of_variables_are_up_to_date() {
    const HEADING: &str = "## Variables";
    let page = include_str!("../../docs/configuration.md").replace("\r\n", "\n");
    let (by_hand, _) = page.split_once(HEADING).unwrap();
    let page = format!(
        "{by_hand}{HEADING}\n\n{}\nkeylatch sets these for the programs that it starts:\n\n{}",
        variable_table(&variables::SET_BY_USERS),
        variable_table(&variables::SET_BY_KEYLATCH)
    );
    check_page("configuration.md", &page);
}

fn family_row(family: &[&Rule]) -> String {
    let first = family[0];
    let mut types = Vec::new();
    for rule in family {
        let mut cell = format!("[{}]({})", rule.type_name, rule.source);
        if !rule.key.is_empty() {
            cell.push_str(&format!(" by `{}`", rule.key.join("`, `")));
        }
        types.push(cell);
    }
    let kind = if first.between_stacks {
        "Between stacks"
    } else if first.synth_only {
        "Only at synth"
    } else {
        "Ordered"
    };
    let (key, why) = (first.key_form(), &first.why);
    format!("| `{key}` | {why} | {kind} | {} |\n", types.join("<br>"))
}

#[test]
fn the_page_of_built_in_rules_is_up_to_date() {
    let at_apply = Rules::new(Vec::new(), Default::default()).unwrap();
    let in_force = at_apply.at_synth();
    let rules: Vec<&Rule> = in_force.of_keylatch().collect();
    let mut page = String::from(
        "# Built-in rules\n\n\
        Types with one key share a parent, and take turns on it. Each links to the provider's code or to a\n\
        report of the conflict. [Rules](rules.md#built-in) explains the kinds. In a script, get the key from\n\
        [`keys_for`](guides/script.md).\n\n\
        | Key | Reason | Kind | Types |\n|---|---|---|---|\n",
    );
    for family in rules.chunk_by(|one, next| one.family == next.family) {
        page.push_str(&family_row(family));
    }
    check_page("built-in-rules.md", &page);
}
