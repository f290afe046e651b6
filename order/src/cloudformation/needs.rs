//! What each resource of a template depends on, once its transforms have run.
//!
//! An edge too many only keeps two resources from being ordered, but one too few can let a cycle in. So a
//! doubtful reference counts.
//!
//! The nodes are the resources, then those inside an `Fn::ForEach`, then one for all that SAM generates
//! from each resource, and last one for what SAM generates from the whole template.

use std::collections::HashSet;

use jsonc_parser::ast::Value;

use super::references::References;
use super::template::{Resource, Template};
use crate::diagnostic::Diagnostic;
use crate::json::{all, each, properties, string, values_at};

/// The starts of the names of the transforms whose references are followed here.
const KNOWN_TRANSFORMS: [&str; 3] = [
    "AWS::Serverless-",
    "AWS::LanguageExtensions",
    "AWS::SecretsManager-",
];

/// For these events, SAM writes the function into the resource that this property names.
const WRITTEN_INTO: [(&str, &str); 4] = [
    ("S3", "Bucket"),
    ("Api", "RestApiId"),
    ("HttpApi", "ApiId"),
    ("Cognito", "UserPool"),
];

/// The properties of a SAM resource that pass to its main resource, and not to a generated one.
const PASSED_ON: [&str; 4] = ["Environment", "Layers", "Role", "VpcConfig"];

/// The graph, while it is being built.
struct Needs<'t, 'a> {
    template: &'t Template<'a>,
    parameters: HashSet<&'a str>,
    by_node: Vec<Vec<usize>>,
}

/// For each node, the nodes that it depends on.
pub(super) fn needs(template: &Template) -> Vec<Vec<usize>> {
    let declared = all(&template.json.root, "Parameters").flat_map(properties);
    let node_count = 2 * template.resources.len() + template.looped.len() + 1;
    let mut needs = Needs {
        template,
        parameters: declared.map(|parameter| parameter.name.as_str()).collect(),
        by_node: vec![Vec::new(); node_count],
    };
    for (node, resource) in template.all_resources().enumerate() {
        let mut references = References::default();
        references.names.extend(resource.depends_on());
        if resource.is_sam() && node < template.resources.len() {
            needs.add_sam(node, resource, &mut references);
        } else {
            references.scan(resource.body);
        }
        needs.add(node, &references);
    }
    needs.by_node
}

/// Whether `member` waits for `target` without a `DependsOn`, which cfn-lint would then reject.
pub(super) fn implies(member: &Resource, target: &str) -> bool {
    let mut references = References::certain();
    for property in all(member.body, "Properties").flat_map(properties) {
        if !member.is_sam() || PASSED_ON.contains(&property.name.as_str()) {
            references.scan(&property.value);
        }
    }
    // After a dot comes an attribute or, in SAM, a generated resource. Both wait for the main one.
    let names_target = |name: &&str| name.split('.').next() == Some(target);
    references.names.iter().any(names_target)
}

/// A refusal, if a macro or an included file could add references that cannot be seen here.
pub(super) fn hidden_references(template: &Template) -> Option<Diagnostic> {
    let root = &template.json.root;
    let is_known = |name: &str| KNOWN_TRANSFORMS.iter().any(|start| name.starts_with(start));
    let mut transforms = all(root, "Transform").flat_map(each);
    let unknown = transforms.find(|transform| !string(transform).is_some_and(is_known));
    let mut sections = all(root, "Resources").chain(all(root, "Globals"));
    let transform = unknown.or_else(|| sections.find_map(inner_transform))?;
    let name = string(transform).or_else(|| all(transform, "Name").find_map(string));
    let message = format!(
        "the transform {:?} can add references that keylatch cannot see, so a DependsOn could make a \
         cycle; order the processed template, or accept the resources as unordered",
        name.unwrap_or_default()
    );
    Some(template.json.blame(transform, message))
}

fn inner_transform<'a>(value: &'a Value<'a>) -> Option<&'a Value<'a>> {
    if let Value::Array(list) = value {
        return list.elements.iter().find_map(inner_transform);
    }
    let own = all(value, "Fn::Transform").next();
    own.or_else(|| properties(value).find_map(|property| inner_transform(&property.value)))
}

impl<'a> Needs<'_, 'a> {
    fn generated_from(&self, resource: usize) -> usize {
        self.template.resources.len() + self.template.looped.len() + resource
    }

    fn generated_from_all(&self) -> usize {
        self.by_node.len() - 1
    }

    /// Adds the nodes around a SAM resource, and puts the references of its main resource into `main`.
    fn add_sam(&mut self, node: usize, resource: &Resource<'a>, main: &mut References<'a>) {
        let kind = resource.type_name.rsplit("::").next().unwrap_or_default();
        for globals in values_at(&self.template.json.root, &format!("Globals.{kind}")) {
            main.scan(globals);
        }
        for property in all(resource.body, "Properties").flat_map(properties) {
            match property.name.as_str() {
                "Events" => {
                    for event in properties(&property.value) {
                        self.add_event(node, &event.value, main);
                    }
                }
                // A connector names its two ends by their logical IDs.
                "Source" | "Destination" => {
                    main.names
                        .extend(all(&property.value, "Id").filter_map(string));
                    main.scan(&property.value);
                }
                _ => main.scan(&property.value),
            }
        }

        let mut of_generated = References::default();
        of_generated.scan(resource.body);
        for connector in all(resource.body, "Connectors").flat_map(properties) {
            let ends = values_at(&connector.value, "Properties.Destination.Id");
            of_generated
                .names
                .extend(ends.into_iter().filter_map(string));
        }
        let generated = self.generated_from(node);
        self.add(generated, &of_generated);
        self.by_node[generated].push(node);
        let from_all = self.generated_from_all();
        self.by_node[from_all].push(generated);
    }

    fn add_event(&mut self, function: usize, event: &'a Value<'a>, main: &mut References<'a>) {
        let kind = all(event, "Type").find_map(string).unwrap_or_default();
        for property in all(event, "Properties").flat_map(properties) {
            if !WRITTEN_INTO.contains(&(kind, property.name.as_str())) {
                main.scan(&property.value);
                continue;
            }
            let mut sources = References::default();
            sources.names.extend(string(&property.value));
            sources.scan(&property.value);
            for name in sources.names {
                let Some(source) = self.template.find(name) else {
                    continue;
                };
                self.by_node[source].push(function);
                let generated = self.generated_from(function);
                self.by_node[generated].push(source);
            }
        }
    }

    fn add(&mut self, node: usize, references: &References) {
        let mut targets = Vec::new();
        for name in &references.names {
            targets.extend(self.resolve(name));
        }
        for start in &references.starts {
            let resources = self.template.resources.iter().enumerate();
            let matching = resources.filter(|(_, resource)| resource.id.starts_with(start));
            targets.extend(matching.map(|(index, _)| index));
            targets.extend(self.looped_like(start));
        }
        targets.retain(|target| *target != node);
        self.by_node[node].extend(targets);
    }

    /// The nodes that a name may stand for.
    fn resolve(&self, name: &str) -> Vec<usize> {
        let (id, property) = name.split_once('.').unwrap_or((name, ""));
        if id.starts_with("AWS::") || self.parameters.contains(id) {
            return Vec::new();
        }
        let resources = &self.template.resources;
        if let Some(index) = self.template.find(id) {
            // `Function.Alias` is generated, and `Function.Arn` is an attribute of the main resource.
            let is_generated = resources[index].is_sam() && !["", "Arn"].contains(&property);
            if is_generated {
                return vec![self.generated_from(index)];
            }
            return vec![index];
        }
        // SAM names most of what it generates after its resource, as in `FunctionRole`.
        let mut nodes = self.looped_like(id);
        for (end, _) in id.char_indices() {
            if let Some(index) = self.template.find(&id[..end])
                && resources[index].is_sam()
            {
                nodes.push(self.generated_from(index));
            }
        }
        if nodes.is_empty() || id.starts_with("Serverless") {
            nodes.push(self.generated_from_all());
        }
        nodes
    }

    /// A looped resource's ID is a pattern, such as `Route${Name}`. Any ID that starts so may be its own.
    fn looped_like(&self, name: &str) -> Vec<usize> {
        let mut nodes = Vec::new();
        for (node, looped) in (self.template.resources.len()..).zip(&self.template.looped) {
            let start = looped.id.split(['$', '&']).next().unwrap_or_default();
            if name.starts_with(start) || start.starts_with(name) {
                nodes.push(node);
            }
        }
        nodes
    }
}
