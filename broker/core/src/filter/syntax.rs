//! Reading the tree of a parsed expression, in which `event` is the only variable.

use cel::{
    Program,
    common::ast::{EntryExpr, Expr, IdedExpr, LiteralValue, operators},
};

/// What is wrong with one part of an expression.
pub struct Fault<'a> {
    pub part: &'a IdedExpr,
    pub cause: String,
}

impl Fault<'_> {
    /// The cause, after the line and column of the part's first token.
    pub fn describe(&self, program: &Program) -> String {
        let info = program.source_info();
        let starts = parts(self.part).into_iter().filter_map(|part| info.offset_for(part.id));
        let start = starts.map(|(start, _)| start as usize).min().unwrap_or(0);
        let before = info.source.get(..start).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|character| *character != '\n').count() + 1;
        format!("at {line}:{column}: {}", self.cause)
    }
}

/// The expression's direct parts. A call's target comes before its arguments.
pub fn children(expression: &IdedExpr) -> Vec<&IdedExpr> {
    match &expression.expr {
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Select(select) => vec![select.operand.as_ref()],
        Expr::Map(map) => {
            let entries = map.entries.iter().flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                EntryExpr::StructField(field) => vec![&field.value],
            });
            entries.collect()
        }
        _ => Vec::new(),
    }
}

/// All parts of the expression, each after its own parts, so the last is the whole expression.
pub fn parts(expression: &IdedExpr) -> Vec<&IdedExpr> {
    children(expression).into_iter().flat_map(parts).chain([expression]).collect()
}

/// The function or operator that the expression calls. Empty if it is no call.
pub fn function(expression: &IdedExpr) -> &str {
    match &expression.expr {
        Expr::Call(call) => &call.func_name,
        _ => "",
    }
}

pub fn is_event(expression: &IdedExpr) -> bool {
    matches!(&expression.expr, Expr::Ident(_))
}

pub fn is_constant(expression: &IdedExpr) -> bool {
    !parts(expression).into_iter().any(is_event)
}

pub fn string_literal(expression: &IdedExpr) -> Option<&str> {
    match &expression.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

/// The name in `event.name` or `event["name"]`.
pub fn attribute_read(expression: &IdedExpr) -> Option<&str> {
    match (&expression.expr, children(expression).as_slice()) {
        (Expr::Select(select), &[event]) if !select.test && is_event(event) => Some(select.field.as_str()),
        (_, &[event, name]) if function(expression) == operators::INDEX && is_event(event) => {
            string_literal(name)
        }
        _ => None,
    }
}

/// The name in `has(event.name)` or `"name" in event`.
pub fn attribute_tested(expression: &IdedExpr) -> Option<&str> {
    match (&expression.expr, children(expression).as_slice()) {
        (Expr::Select(select), &[event]) if select.test && is_event(event) => Some(select.field.as_str()),
        (_, &[name, event]) if function(expression) == operators::IN && is_event(event) => {
            string_literal(name)
        }
        _ => None,
    }
}

pub fn attribute_named(expression: &IdedExpr) -> Option<&str> {
    attribute_read(expression).or_else(|| attribute_tested(expression))
}

/// Whether nothing of an event but this attribute can change the expression's value.
pub fn depends_only_on(expression: &IdedExpr, attribute: &str) -> bool {
    match attribute_named(expression) {
        Some(name) => name == attribute,
        None => {
            !is_event(expression)
                && children(expression).into_iter().all(|child| depends_only_on(child, attribute))
        }
    }
}
