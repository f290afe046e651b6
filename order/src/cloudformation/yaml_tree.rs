//! YAML as a tree that knows where each node stands, and the same tree as JSON.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle, Span, Tag};
use serde_json::json;

use crate::diagnostic::Diagnostic;

const MOST_DEPTH: usize = 120;

/// Aliases can double a file at each step, so they may add only this many bytes to it.
const MOST_ALIASED_BYTES: usize = 16 << 20;

/// One value of a YAML file.
pub(super) struct Node {
    pub content: Content,
    /// In bytes. For a list or a mapping, only the start counts.
    pub place: Range<usize>,
    line: usize,
    /// CloudFormation's long name for its short tag, such as `Fn::Sub` for `!Sub`.
    function: Option<String>,
    /// About how many bytes it has, and how deep it is, with its aliases written out.
    size: usize,
    depth: usize,
}

/// What kind of value a node is, and what is in it.
pub(super) enum Content {
    Null,
    Text(String),
    List(Vec<Rc<Node>>),
    Mapping(Vec<Pair>),
    Alias(Rc<Node>),
}

/// A key of a mapping, and its value.
type Pair = (Rc<Node>, Rc<Node>);

/// The state of one reading.
struct Reader<'a> {
    events: std::vec::IntoIter<(Event<'a>, Span)>,
    /// The parser counts characters. This has the byte at which each starts.
    offsets: Vec<usize>,
    anchors: HashMap<usize, Rc<Node>>,
    aliased_bytes: usize,
}

/// Reads a file that has one document.
pub(super) fn parse(text: &str) -> Result<Rc<Node>, Diagnostic> {
    let mut events = Vec::new();
    for event in Parser::new_from_str(text) {
        let event = event.map_err(|error| {
            let marker = error.marker();
            let place = format!("line {}, column {}", marker.line(), marker.col() + 1);
            Diagnostic::new(place, format!("not valid YAML: {}", error.info()))
        })?;
        let is_frame = matches!(
            event.0,
            Event::StreamStart | Event::StreamEnd | Event::DocumentStart(_) | Event::DocumentEnd
        );
        if !is_frame {
            events.push(event);
        }
    }
    let offsets = text
        .char_indices()
        .map(|(offset, _)| offset)
        .chain([text.len()])
        .collect();
    let mut reader = Reader {
        events: events.into_iter(),
        offsets,
        anchors: HashMap::new(),
        aliased_bytes: 0,
    };
    let root = reader
        .next_node(0)?
        .ok_or_else(|| at_line(1, "it is empty"))?;
    while let Some(other) = reader.next_node(0)? {
        if !matches!(other.content, Content::Null) {
            return Err(at_line(
                other.line,
                "a template has one YAML document; remove this one",
            ));
        }
    }
    Ok(root)
}

fn at_line(line: usize, message: &str) -> Diagnostic {
    Diagnostic::new(format!("line {line}"), message)
}

impl Reader<'_> {
    /// `None` at the end of a list, a mapping or the file.
    fn next_node(&mut self, level: usize) -> Result<Option<Rc<Node>>, Diagnostic> {
        let Some((event, span)) = self.events.next() else {
            return Ok(None);
        };
        let line = span.start.line();
        let too_deep = || at_line(line, &format!("it is nested more than {MOST_DEPTH} deep"));
        if level > MOST_DEPTH {
            return Err(too_deep());
        }
        let (content, anchor, tag) = match event {
            Event::Scalar(text, style, anchor, tag) => (scalar(&text, style), anchor, tag),
            Event::SequenceStart(anchor, tag) => {
                (Content::List(self.children(level)?), anchor, tag)
            }
            Event::MappingStart(anchor, tag) => {
                let children = self.children(level)?;
                let pairs = children
                    .chunks_exact(2)
                    .map(|pair| (pair[0].clone(), pair[1].clone()));
                (Content::Mapping(pairs.collect()), anchor, tag)
            }
            Event::Alias(anchor) => (Content::Alias(self.aliased(anchor, line)?), 0, None),
            _ => return Ok(None),
        };
        let children = content.children();
        let own_size = if let Content::Text(text) = &content {
            text.len()
        } else {
            0
        };
        let size = 4 + own_size + children.iter().map(|child| child.size).sum::<usize>();
        let depth = 1 + children.iter().map(|child| child.depth).max().unwrap_or(0);
        if depth > MOST_DEPTH {
            return Err(too_deep());
        }
        let place = self.offset(span.start.index())..self.offset(span.end.index());
        let function = tag.as_deref().and_then(function_of);
        let node = Rc::new(Node {
            content,
            place,
            line,
            function,
            size,
            depth,
        });
        // The parser numbers anchors from 1.
        if anchor > 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn children(&mut self, level: usize) -> Result<Vec<Rc<Node>>, Diagnostic> {
        let mut children = Vec::new();
        while let Some(child) = self.next_node(level + 1)? {
            children.push(child);
        }
        Ok(children)
    }

    fn aliased(&mut self, anchor: usize, line: usize) -> Result<Rc<Node>, Diagnostic> {
        let node = self.anchors.get(&anchor);
        let node = node.ok_or_else(|| at_line(line, "this alias is inside its own anchor"))?;
        self.aliased_bytes += node.size;
        if self.aliased_bytes > MOST_ALIASED_BYTES {
            return Err(at_line(line, "its aliases stand for more than 16 MiB"));
        }
        Ok(node.clone())
    }

    fn offset(&self, character: usize) -> usize {
        self.offsets[character.min(self.offsets.len() - 1)]
    }
}

fn scalar(text: &str, style: ScalarStyle) -> Content {
    if style == ScalarStyle::Plain && ["", "~", "null", "Null", "NULL"].contains(&text) {
        Content::Null
    } else {
        Content::Text(text.into())
    }
}

fn function_of(tag: &Tag) -> Option<String> {
    match (tag.handle.as_str(), tag.suffix.as_str()) {
        ("!", name @ ("Ref" | "Condition")) => Some(name.into()),
        ("!", name) if !name.is_empty() => Some(format!("Fn::{name}")),
        _ => None,
    }
}

impl Content {
    fn children(&self) -> Vec<&Rc<Node>> {
        match self {
            Self::Null | Self::Text(_) => Vec::new(),
            Self::List(elements) => elements.iter().collect(),
            Self::Mapping(pairs) => pairs.iter().flat_map(|(key, value)| [key, value]).collect(),
            Self::Alias(target) => vec![target],
        }
    }
}

impl Node {
    /// The pairs that are written in this mapping itself.
    pub fn own_pairs(&self) -> &[Pair] {
        if let Content::Mapping(pairs) = &self.content {
            pairs
        } else {
            &[]
        }
    }

    /// Its text, if it is a scalar.
    pub fn text(&self) -> &str {
        match &self.content {
            Content::Text(text) => text,
            Content::Alias(target) => target.text(),
            _ => "",
        }
    }

    /// The pairs of this mapping, and those that a `<<` merges into it. Of those, the first wins.
    fn merged_pairs(&self) -> Vec<&Pair> {
        if let Content::Alias(_) | Content::List(_) = self.content {
            let sources = self.content.children().into_iter();
            return sources.flat_map(|each| each.merged_pairs()).collect();
        }
        let is_merge = |(key, _): &&Pair| key.text() == "<<";
        let (merges, mut pairs): (Vec<_>, Vec<_>) = self.own_pairs().iter().partition(is_merge);
        let mut seen: HashSet<&str> = pairs.iter().map(|(key, _)| key.text()).collect();
        for (_, source) in merges {
            for pair @ (key, _) in source.merged_pairs() {
                if seen.insert(key.text()) {
                    pairs.push(pair);
                }
            }
        }
        pairs
    }

    /// The node as JSON. Each value is on the line that it has in the YAML, so that messages name that.
    pub fn to_json(&self) -> String {
        let mut writer = JsonWriter {
            text: String::new(),
            line: 1,
        };
        writer.node(self);
        writer.text
    }
}

/// JSON text, and the line that it has reached.
struct JsonWriter {
    text: String,
    line: usize,
}

impl JsonWriter {
    fn node(&mut self, node: &Node) {
        while self.line < node.line {
            self.text.push('\n');
            self.line += 1;
        }
        if let Some(function) = &node.function {
            self.text.push('{');
            self.name(function);
        }
        match &node.content {
            Content::Null => self.text.push_str("null"),
            Content::Text(text) => self.text.push_str(&json!(text).to_string()),
            Content::Alias(target) => self.node(target),
            Content::List(elements) => {
                self.text.push('[');
                for (index, element) in elements.iter().enumerate() {
                    self.comma_before(index);
                    self.node(element);
                }
                self.text.push(']');
            }
            Content::Mapping(_) => {
                self.text.push('{');
                for (index, (key, value)) in node.merged_pairs().into_iter().enumerate() {
                    self.comma_before(index);
                    self.name(key.text());
                    self.node(value);
                }
                self.text.push('}');
            }
        }
        if node.function.is_some() {
            self.text.push('}');
        }
    }

    fn name(&mut self, name: &str) {
        self.text.push_str(&json!(name).to_string());
        self.text.push(':');
    }

    fn comma_before(&mut self, index: usize) {
        if index > 0 {
            self.text.push(',');
        }
    }
}
