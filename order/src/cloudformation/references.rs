//! The names that a value of a template refers to, through CloudFormation's intrinsic functions.

use jsonc_parser::ast::Value;

use crate::json::{all, each, properties, string};

/// The names that some values refer to.
#[derive(Default)]
pub(super) struct References<'a> {
    pub names: Vec<&'a str>,
    /// Names that are put together at deployment, each as the text that it is known to start with.
    pub starts: Vec<&'a str>,
    /// Whether to leave out what an `Fn::If` may not choose.
    only_certain: bool,
}

/// A stretch of an `Fn::Sub`: literal text, and the name of the variable that follows it.
pub(super) struct Piece<'a> {
    pub text: &'a str,
    pub variable: Option<&'a str>,
}

/// The argument of an `Fn::Sub`.
#[derive(Default)]
pub(super) struct Substitution<'a> {
    pub pieces: Vec<Piece<'a>>,
    own_variables: Option<&'a Value<'a>>,
}

impl<'a> References<'a> {
    /// Finds only the references that hold under every condition.
    pub fn certain() -> Self {
        Self {
            only_certain: true,
            ..Self::default()
        }
    }

    pub fn scan(&mut self, value: &'a Value<'a>) {
        match intrinsic(value) {
            Some(("Fn::If", _)) if self.only_certain => return,
            Some(("Ref", name)) => self.add_name(name),
            Some(("Fn::GetAtt", target)) => match attribute_of(target) {
                Some((name, _)) => self.add_text(name),
                None => self.add_name(each(target).next().unwrap_or(target)),
            },
            Some(("Fn::Sub", arguments)) => self.add_variables(arguments),
            _ => {}
        }
        if let Value::Array(list) = value {
            for element in &list.elements {
                self.scan(element);
            }
        } else {
            for property in properties(value) {
                self.scan(&property.value);
            }
        }
    }

    /// Adds a logical ID. With `AWS::LanguageExtensions`, a function may compute it.
    fn add_name(&mut self, name: &'a Value<'a>) {
        if let Some(text) = string(name) {
            return self.add_text(text);
        }
        let start = match intrinsic(name) {
            Some(("Fn::Sub", arguments)) => {
                Substitution::read(arguments).map(|sub| sub.pieces[0].text)
            }
            _ => None,
        };
        self.starts.push(start.unwrap_or_default());
    }

    fn add_text(&mut self, name: &'a str) {
        match name.split_once(['$', '&']) {
            Some((start, _)) => self.starts.push(start),
            None => self.names.push(name),
        }
    }

    fn add_variables(&mut self, arguments: &'a Value<'a>) {
        let substitution = Substitution::read(arguments).unwrap_or_default();
        for piece in &substitution.pieces {
            if let Some(name) = piece.variable
                && substitution.own_value(name).is_none()
            {
                self.add_text(name);
            }
        }
    }
}

impl<'a> Substitution<'a> {
    /// `None` if its text is no string. It has at least one piece.
    pub fn read(arguments: &'a Value<'a>) -> Option<Self> {
        let mut arguments = each(arguments);
        let mut rest = string(arguments.next()?)?;
        let mut pieces = Vec::new();
        while let Some((text, tail)) = rest.split_once("${")
            && let Some((name, after)) = tail.split_once('}')
        {
            // `${!Name}` is literal.
            if name.starts_with('!') {
                pieces.push(Piece {
                    text: &rest[..rest.len() - after.len()],
                    variable: None,
                });
            } else {
                pieces.push(Piece {
                    text,
                    variable: Some(name.trim()),
                });
            }
            rest = after;
        }
        pieces.push(Piece {
            text: rest,
            variable: None,
        });
        Some(Self {
            pieces,
            own_variables: arguments.next(),
        })
    }

    /// The value that the `Fn::Sub` itself gives a variable.
    pub fn own_value(&self, name: &str) -> Option<&'a Value<'a>> {
        all(self.own_variables?, name).next()
    }
}

/// The name and the argument of a function, if the value is a call of one.
pub(super) fn intrinsic<'a>(value: &'a Value<'a>) -> Option<(&'a str, &'a Value<'a>)> {
    let [only] = &value.as_object()?.properties[..] else {
        return None;
    };
    let name = only.name.as_str();
    let is_function = name == "Ref" || name.starts_with("Fn::");
    is_function.then_some((name, &only.value))
}

/// The argument of `Fn::GetAtt`: `["Name", "Attribute"]`, or `"Name.Attribute"`.
pub(super) fn attribute_of<'a>(target: &'a Value<'a>) -> Option<(&'a str, &'a str)> {
    let mut parts = each(target);
    let first = string(parts.next()?)?;
    let second = parts.next().and_then(string).unwrap_or_default();
    Some(first.split_once('.').unwrap_or((first, second)))
}
