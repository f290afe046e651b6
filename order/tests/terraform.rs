//! The ordering pass, trap by trap.

use std::collections::{BTreeMap, BTreeSet};

use keylatch_order::terraform::{Document, Options, order, rewrite, unused_rules};
use keylatch_order::{Json, Ordering, Rules};
use serde_json::{Value, json};

const RULE: &str = r#"[{"type": "kid", "key": "parent"}]"#;

fn run(text: &str, rules: &str) -> Result<(Ordering, String), String> {
    let json = Json::parse(text).map_err(|error| error.to_string())?;
    let document = Document::read(&json, &[]).map_err(|error| error.to_string())?;
    let rules = Rules::parse(rules).map_err(|error| error.to_string())?;
    let mut ordering =
        order(&document, &rules, &Options::default()).map_err(|errors| errors[0].to_string())?;
    ordering.warnings.extend(unused_rules(&[&document], &rules));
    let text = rewrite(&document, &ordering);
    Ok((ordering, text))
}

/// Each chain's member names, without their type.
fn chains(config: Value, rules: &str) -> Vec<String> {
    let (ordering, _) = run(&config.to_string(), rules).unwrap();
    let name = |address: &String| address.split_once('.').unwrap().1.to_owned();
    let names = ordering
        .chains
        .iter()
        .map(|chain| Vec::from_iter(chain.members.iter().map(name)).join(" "));
    Vec::from_iter(names.collect::<BTreeSet<_>>())
}

fn kids(kids: Value) -> Value {
    json!({ "resource": { "kid": kids } })
}

/// These are in users' Terraform state. If this test fails, the change is a break.
#[test]
fn gates_and_chain_order_are_pinned() {
    let config = json!({ "resource": {
        "pa": { "x": {} },
        "kid": { "c": { "parent": "${pa.x.id}" }, "a": { "parent": "${pa.x.name}" }, "b": { "parent": "${pa.x.id}" } },
    }});
    let (ordering, _) = run(&config.to_string(), RULE).unwrap();
    let [chain] = &ordering.chains[..] else {
        panic!("{ordering:?}")
    };
    assert_eq!(chain.key, "${pa.x}");
    assert_eq!(chain.members, ["kid.a", "kid.b", "kid.c"]);
    assert_eq!(chain.gate, "terraform_data.keylatch_485c168d1e429559");
    assert_eq!(
        chain.input,
        "5abe06b4dd340fea80ffcb3345aa2db49a9d01da623e4b953660b6fd3bc00c9d"
    );
}

#[test]
fn key_texts_are_pinned() {
    let config = json!({ "locals": { "l": "pre" }, "resource": {
        "pa": { "x": {} },
        "kid": {
            "a": { "parent": "${local.l}/${ pa.x[0].id }/${var.v.w}" },
            "b": { "parent": "${ lower( module.m.out ) }" },
            "c": { "parent": "/Subscriptions/S/RG" },
            "d": { "parent": 7 },
        },
        "aws_cloudwatch_event_permission": { "e": {} },
        "postgresql_grant": { "h": { "database": "app" } },
        "azurerm_virtual_machine_extension": {
            "i": { "virtual_machine_id": "/subscriptions/s/resourceGroups/Web/providers/Microsoft.Compute/virtualMachines/One" },
            "j": { "virtual_machine_id": "${var.machines}/Two" },
        },
        "github_repository_file": { "f": { "repository": "r", "branch": "b" }, "g": { "repository": "r" } },
    }});
    let (ordering, _) = run(&config.to_string(), RULE).unwrap();
    let keys: Vec<_> = ordering.chains.iter().map(|chain| &chain.key).collect();
    let expected = [
        "${lower(module.m.out)}",
        "${var.machines}/two",
        "/subscriptions/s/rg",
        "7",
        "app",
        "event-bus/default",
        "github-repository/r",
        "pre/${pa.x[0]}/${var.v.w}",
        "vm/web/one",
    ];
    assert_eq!(keys, expected);
}

#[test]
fn every_kind_of_reference_is_respected() {
    let needs = |a: Value, more: Value| {
        let mut config = kids(json!({ "a": a, "b": { "parent": "p" } }));
        config["resource"]["kid"]["a"]["parent"] = json!("p");
        config
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        chains(config, RULE) == ["b a"]
    };
    let b = "${kid.b.id}";
    assert!(needs(json!({ "x": [{ "y": b }] }), json!({})));
    assert!(needs(json!({ "x": { b: 1 } }), json!({})));
    assert!(needs(
        json!({ "x": "%{ for k in [kid.b] }${k.id}%{ endfor }" }),
        json!({})
    ));
    assert!(needs(
        json!({ "x": "${f({ k = \"${var.m[kid.b[0].id]}\" }, 1)}" }),
        json!({})
    ));
    assert!(needs(
        json!({ "x": "${kid.b.id +* unparsable}" }),
        json!({})
    ));
    assert!(needs(json!({ "depends_on": ["kid.b"] }), json!({})));
    assert!(needs(json!({ "depends_on": ["${kid.b}"] }), json!({})));
    assert!(needs(
        json!({ "lifecycle": { "replace_triggered_by": ["kid.b.id"] } }),
        json!({})
    ));
    assert!(needs(
        json!({ "x": "${local.l}" }),
        json!({ "locals": { "l": [b] } })
    ));
    assert!(needs(
        json!({ "x": "${module.m.out}" }),
        json!({ "module": { "m": { "in": b } } })
    ));
    assert!(needs(
        json!({ "x": "${data.t.d.id}" }),
        json!({ "data": { "t": { "d": { "in": b } } } })
    ));
    assert!(needs(
        json!({ "provider": "kid.far" }),
        json!({ "provider": { "kid": [{}, { "alias": "far", "url": b }] } })
    ));
    assert!(needs(
        json!({}),
        json!({ "import": [{ "to": "kid.a", "id": b }] })
    ));
    // These only look like references.
    assert!(!needs(
        json!({ "x": "kid.b.id $${kid.b.id} ${\"kid.b\"}", "//": b }),
        json!({})
    ));
}

#[test]
fn one_parent_is_one_key_however_it_is_reached() {
    let mut config = kids(json!({
        "a": { "parent": "${pa.x.id}" },
        "b": { "parent": "${local.ids.x}" },
        "c": { "parent": "${local.whole.name}" },
        "d": { "parent": "${kid.a.parent}" },
        "e": { "parent": ["${pa.x.id}", "${pa.y.id}"] },
        "f": { "parent": "${pa.y.id}" },
        "g": { "parent": "${module.m.one}" },
        "h": { "parent": "${module.m.two}" },
    }));
    config["resource"]["pa"] = json!({ "x": {}, "y": {} });
    config["module"] = json!({ "m": {} });
    config["locals"] = json!({ "ids": { "x": "${(pa.x.arn)}" }, "whole": "${pa.x}" });
    assert_eq!(chains(config, RULE), ["a b c d e", "e f", "g", "h"]);
}

#[test]
fn what_creates_first_goes_first() {
    let first = json!({ "create_before_destroy": true });
    let mut config = kids(
        json!({ "a": { "parent": "p" }, "b": { "parent": "p", "lifecycle": first }, "c": { "parent": "p" } }),
    );
    config["resource"]["other"] = json!({ "x": { "lifecycle": [first], "in": "${kid.c.id}" } });
    assert_eq!(chains(config.clone(), RULE), ["b c a"]);
    config["resource"]["kid"]["b"]["in"] = json!("${kid.a.id}");
    assert!(
        run(&config.to_string(), RULE)
            .unwrap_err()
            .starts_with("kid.b: it has create_before_destroy")
    );
}

#[test]
fn instances_of_one_block_cannot_be_ordered() {
    let one = |body: Value, rules| {
        run(&kids(json!({ "a": body })).to_string(), rules).map(|(ordering, _)| ordering)
    };
    assert!(
        one(json!({ "count": 3, "parent": "p" }), RULE)
            .unwrap_err()
            .contains("a loop in your own language")
    );
    let varying = one(
        json!({ "for_each": "${var.m}", "parent": "${pa.x[each.key].id}" }),
        RULE,
    )
    .unwrap();
    assert!(
        varying.chains.is_empty()
            && varying.warnings[0]
                .message
                .contains("differs between instances")
    );
    assert_eq!(
        one(json!({ "count": "${var.on ? 1 : 0}", "parent": "p" }), RULE)
            .unwrap()
            .chains
            .len(),
        1
    );
    let accepted = r#"[{"type": "kid", "key": "parent"}, {"unordered": "kid.a"}]"#;
    assert!(
        one(json!({ "count": 3, "parent": "p" }), accepted)
            .unwrap()
            .warnings
            .is_empty()
    );
}

#[test]
fn modules_may_feed_each_other() {
    let mut config =
        kids(json!({ "a": { "parent": "p", "in": "${module.m.out}" }, "b": { "parent": "p" } }));
    config["module"] =
        json!({ "m": { "in": "${module.n.out}" }, "n": { "in": "${module.m.out} ${kid.a.id}" } });
    assert_eq!(chains(config.clone(), RULE), ["a b"]);
    config["resource"]["kid"]["b"]["in"] = json!("${module.m.out}");
    config["module"]["m"]["also"] = json!("${kid.b.id}");
    assert!(
        run(&config.to_string(), RULE)
            .unwrap_err()
            .contains("could make a cycle")
    );
}

#[test]
fn built_in_rules_are_selective_and_can_be_switched_off() {
    let endpoint = |target: &str| json!({ "private_service_connection": [{ "private_connection_resource_id": target }] });
    let subnet =
        |kind: &str| json!({ "type": format!("Microsoft.Network/{kind}@2024"), "parent_id": "v" });
    let config = json!({ "resource": {
        "azurerm_private_endpoint": {
            "a": endpoint("/subscriptions/s/providers/Microsoft.Databricks/workspaces/W"),
            "b": endpoint("/subscriptions/s/providers/microsoft.databricks/workspaces/w"),
            "c": endpoint("${azurerm_storage_account.s.id}"),
        },
        "azapi_resource": { "d": subnet("virtualNetworks/subnets"), "e": subnet("publicIPAddresses") },
        "aws_security_group_rule": { "f": { "security_group_id": "sg" }, "g": { "security_group_id": "sg" } },
    }});
    assert_eq!(chains(config.clone(), "[]"), ["a b", "d"]);
    assert_eq!(
        chains(
            config.clone(),
            r#"[{"type": "azapi_resource", "enabled": false}]"#
        ),
        ["a b"]
    );
    assert_eq!(
        chains(
            config,
            r#"[{"type": "aws_security_group_rule", "key": "security_group_id"}]"#
        ),
        ["a b", "d", "f g"]
    );
}

#[test]
fn mistakes_are_named_with_their_place() {
    let error = |text: &str, rules| run(text, rules).unwrap_err();
    assert!(
        error("{\n  \"resource\": {,}\n}", RULE).starts_with("line 2, column 16: not valid JSON")
    );
    assert!(error(&"[".repeat(100_000), RULE).starts_with("line 1"));
    assert!(
        error("{\"resource\":\n{\"kid\": 3}}", RULE).starts_with("line 2: kid must be an object")
    );
    assert!(error(r#"{"resource": {"kid": {"a": {}, "a": {}}}}"#, RULE).contains("declared twice"));
    let circle = json!({ "locals": { "l": "${kid.a.id}${local.l}" }, "resource": { "kid": { "a": { "parent": "${local.l}" } } } });
    assert!(error(&circle.to_string(), RULE).contains("cycle, kid.a -> local.l -> kid.a"));
    for (rules, why) in [
        (r#"{"type": "kid"}"#, "must be a list"),
        (r#"[{"type": "kid"}]"#, "rule 1: key must be"),
        (
            r#"[{"type": "kid", "key": "p", "limit": 1.5}]"#,
            "rule 1: limit must be",
        ),
        (
            r#"[{"type": "kid", "key": "p", "limt": 2}]"#,
            "unknown field \"limt\"",
        ),
        (
            r#"[{"type": "kdi", "enabled": false}]"#,
            "no rule for \"kdi\"",
        ),
    ] {
        assert!(error("{}", rules).contains(why), "{rules}");
    }
    let warning = |config: Value| run(&config.to_string(), RULE).unwrap().0.warnings[0].to_string();
    assert!(warning(json!({})).contains("matches no resource"));
    assert!(warning(kids(json!({ "a": {} }))).starts_with("kid.a: \"parent\" is not set"));
    let deep = format!("${{{}1{}}}", "(".repeat(100_000), ")".repeat(100_000));
    assert!(warning(kids(json!({ "a": { "parent": deep } }))).contains("could not be parsed"));
}

#[test]
fn a_rewrite_keeps_everything_else_and_takes_back_only_its_own_edges() {
    let before = "[{\r\n\t\"//\": \"note\",\r\n\t\"resource\": [{\"other\": {\"x\": {}}}, {\"kid\": [{\"a\": [{\"parent\": \"p\", \"n\": 1.10e+400}]},\r\n\
                  {\"b\": {\"parent\": \"p\", \"s\": \"\\u00e9\", \"depends_on\": [\"other.x\"]}}]}]\r\n}]\r\n";
    let (ordering, after) = run(before, RULE).unwrap();
    assert!(after.contains(&format!(
        "\"n\": 1.10e+400, \"depends_on\": [\"{}\"]}}",
        ordering.chains[0].gate
    )));
    assert!(after.contains("\"s\": \"\\u00e9\", \"depends_on\": [\"other.x\",\"kid.a\"]"));
    assert_eq!(run(&after, RULE).unwrap().1, after);
    assert_eq!(run(&after, "[]").unwrap().1, before);
    let renamed = run(&after.replace("{\"a\":", "{\"z\":"), RULE).unwrap();
    assert_eq!(renamed.0.chains[0].members, ["kid.b", "kid.z"]);
    assert!(!renamed.1.contains("kid.a"));
}

/// Everything that each block depends on, directly or not. Panics on a cycle.
fn closure(config: &Value) -> BTreeMap<String, BTreeSet<String>> {
    let mut needs = BTreeMap::new();
    for (name, body) in config["resource"]["kid"].as_object().unwrap() {
        let listed = body["depends_on"]
            .as_array()
            .into_iter()
            .flatten()
            .chain(body["in"].as_array().unwrap());
        let address = |entry: &Value| {
            entry
                .as_str()
                .unwrap()
                .trim_matches(['$', '{', '}'])
                .to_owned()
        };
        needs.insert(
            format!("kid.{name}"),
            listed.map(address).collect::<BTreeSet<_>>(),
        );
    }
    for via in needs.clone().keys() {
        let further = needs[via].clone();
        for all in needs.values_mut().filter(|all| all.contains(via)) {
            all.extend(further.clone());
        }
    }
    assert!(
        needs.iter().all(|(name, all)| !all.contains(name)),
        "a cycle in {config}"
    );
    needs
}

#[test]
fn random_graphs_get_no_cycle_and_no_key_over_its_limit() {
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut names: Vec<_> = (0..rng.usize(1..11)).map(|n| format!("r{n}")).collect();
        rng.shuffle(&mut names);
        let mut blocks = Vec::new();
        for (index, name) in names.iter().enumerate() {
            let mut earlier = |form: fn(&String) -> String| {
                Vec::from_iter(names[..index].iter().filter(|_| rng.u8(..8) == 0).map(form))
            };
            let references = earlier(|n| format!("${{kid.{n}}}"));
            let listed = earlier(|n| format!("kid.{n}"));
            let parents = Vec::from_iter((0..rng.usize(1..3)).map(|_| rng.u8(..3)));
            blocks.push(format!(
                "{name:?}: {}",
                json!({ "parent": parents, "in": references, "depends_on": listed })
            ));
        }
        let limit = rng.usize(1..4);
        let rules = json!([{ "type": "kid", "key": "parent", "limit": limit }]).to_string();
        let text =
            |blocks: &[String]| format!(r#"{{"resource": {{"kid": {{{}}}}}}}"#, blocks.join(","));
        let before: Value = serde_json::from_str(&text(&blocks)).unwrap();
        let (ordering, written) = run(&text(&blocks), &rules).unwrap();
        let after: Value = serde_json::from_str(&written).unwrap();
        let needs = closure(&after);

        let block =
            |config: &Value, address: &str| config["resource"]["kid"][&address[4..]].clone();
        for key in 0..3 {
            let has_key = |address: &&String| {
                block(&before, address)["parent"]
                    .as_array()
                    .unwrap()
                    .contains(&json!(key))
            };
            let members: Vec<_> = needs.keys().filter(has_key).collect();
            for subset in (0u32..1 << members.len())
                .filter(|subset| subset.count_ones() as usize == limit + 1)
            {
                let chosen: Vec<_> = (0..members.len())
                    .filter(|i| subset >> i & 1 == 1)
                    .map(|i| members[i])
                    .collect();
                assert!(
                    chosen
                        .iter()
                        .any(|a| chosen.iter().any(|b| needs[*a].contains(*b))),
                    "seed {seed}: {chosen:?} can overlap"
                );
            }
        }
        for address in needs.keys() {
            let [old, new] = [&before, &after].map(|config| {
                block(config, address)["depends_on"]
                    .as_array()
                    .unwrap()
                    .clone()
            });
            assert!(new.starts_with(&old), "seed {seed}");
            for added in new[old.len()..]
                .iter()
                .filter_map(Value::as_str)
                .filter(|added| added.starts_with("kid."))
            {
                let [ours, theirs] = [address, added]
                    .map(|a| block(&before, a)["parent"].as_array().unwrap().clone());
                assert!(
                    ours.iter().any(|key| theirs.contains(key)),
                    "seed {seed}: unrelated edge"
                );
            }
        }
        assert_eq!(run(&written, &rules).unwrap().1, written, "seed {seed}");
        rng.shuffle(&mut blocks);
        assert_eq!(
            run(&text(&blocks), &rules).unwrap().0,
            ordering,
            "seed {seed}"
        );
    }
}
