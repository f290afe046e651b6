//! The references in Terraform expressions.

use hcl_edit::expr::{Expression, TraversalOperator};
use hcl_edit::parser::{parse_expr, parse_template};
use hcl_edit::template::ForTemplateExpr;
use hcl_edit::visit::{Visit, visit_expr};

/// Whether this may be one expression with an object of thousands of keys, as `Fn.merge` makes. The
/// parser's time would grow with the square of their number.
pub(super) fn is_large_object(text: &str) -> bool {
    text.starts_with("${") && text.bytes().filter(|byte| b":=".contains(byte)).count() > 2048
}

/// A reference that needs no `${}` but may have it, as in `depends_on`, without that.
pub(super) fn without_braces(reference: &str) -> &str {
    reference.trim_start_matches("${").trim_end_matches('}')
}

/// The expression of a template that is one `${}` and nothing else.
pub(super) fn sole_expression(text: &str) -> Option<Expression> {
    let template = parse_template(text).ok()?;
    let interpolation = template.as_single_element()?.as_interpolation()?;
    Some(interpolation.expr.clone())
}

/// A name followed by attributes and indexes, as in `aws_vpc.main[0].id`.
pub(super) struct Path(pub Vec<Step>);

/// One attribute or index of a path.
#[derive(Clone, PartialEq)]
pub(super) enum Step {
    Name(String),
    /// The index, as text: a number, a quoted string, `*` or any expression.
    Index(String),
}

/// An expression as text, without the spacing that does not change its meaning.
pub(super) fn canonical(expression: &Expression) -> String {
    match expression {
        Expression::String(text) => format!("{:?}", text.as_str()),
        other => other.to_string().split_whitespace().collect(),
    }
}

impl Path {
    pub fn of(expression: &Expression) -> Option<Self> {
        match expression {
            Expression::Variable(name) => Some(Self(vec![Step::Name(name.as_str().into())])),
            Expression::Parenthesis(inner) => Self::of(inner.inner()),
            Expression::Traversal(traversal) => {
                let mut path = Self::of(&traversal.expr)?;
                for operator in &traversal.operators {
                    path.0.push(Step::of(operator.value()));
                }
                Some(path)
            }
            _ => None,
        }
    }

    /// The address of the block that it starts with, and the steps after that.
    pub fn split(&self) -> Option<(String, &[Step])> {
        // `resource.TYPE.NAME` is another way to write `TYPE.NAME`.
        let steps = match &self.0[..] {
            [Step::Name(root), rest @ ..] if root == "resource" => rest,
            steps => steps,
        };
        let length = match steps.first()? {
            Step::Name(root) if root == "data" || root == "ephemeral" => 3,
            _ => 2,
        };
        let (head, rest) = steps.split_at_checked(length)?;
        let labels: Vec<&str> = head.iter().map(Step::label).collect();
        Some((labels.join("."), rest))
    }
}

impl Step {
    fn of(operator: &TraversalOperator) -> Self {
        match operator {
            TraversalOperator::GetAttr(name) => Self::Name(name.as_str().into()),
            TraversalOperator::Index(index) => Self::Index(canonical(index)),
            TraversalOperator::LegacyIndex(index) => Self::Index(index.value().to_string()),
            _ => Self::Index("*".into()),
        }
    }

    /// The name or index without quotes: `a.b` and `a["b"]` are one thing.
    pub fn label(&self) -> &str {
        match self {
            Self::Name(name) => name,
            Self::Index(index) => index.trim_matches('"'),
        }
    }
}

impl std::fmt::Display for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Name(name) => write!(f, ".{name}"),
            Self::Index(index) => write!(f, "[{index}]"),
        }
    }
}

/// Collects the addresses that expressions mention.
#[derive(Default)]
pub(super) struct References {
    pub addresses: Vec<String>,
    /// Some text could not be parsed, so everything in it that looks like an address was taken.
    pub guessed: bool,
}

impl Visit for References {
    fn visit_expr(&mut self, expression: &Expression) {
        if let Some(path) = Path::of(expression) {
            self.add(path);
        }
        visit_expr(self, expression);
    }

    /// The library's own walk skips the collection.
    fn visit_for_template_expr(&mut self, directive: &ForTemplateExpr) {
        self.visit_expr(&directive.collection_expr);
        self.visit_template(&directive.template);
    }
}

impl References {
    /// Reads a JSON string, which Terraform takes for a template.
    pub fn in_template(&mut self, text: &str) {
        if is_large_object(text) {
            self.take_every_word(text);
        } else if text.contains("${") || text.contains("%{") {
            match parse_template(text) {
                Ok(template) => self.visit_template(&template),
                Err(_) => self.guess(text),
            }
        }
    }

    /// Reads an entry of `depends_on` or the like, which needs no `${}` but may have it.
    pub fn in_bare(&mut self, text: &str) {
        match parse_expr(text) {
            Ok(expression) => self.visit_expr(&expression),
            Err(_) => self.in_template(text),
        }
    }

    fn add(&mut self, path: Path) {
        if let Some((address, _)) = path.split() {
            self.addresses.push(address);
        }
    }

    fn guess(&mut self, text: &str) {
        self.guessed = true;
        self.take_every_word(text);
    }

    /// An edge too many is safe; a missing one could let the pass close a cycle.
    fn take_every_word(&mut self, text: &str) {
        for word in text.split(|c: char| !(c.is_alphanumeric() || "_-.".contains(c))) {
            let steps = word.split('.').map(|name| Step::Name(name.into()));
            self.add(Path(steps.collect()));
        }
    }
}
