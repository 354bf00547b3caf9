//! Conditions that no message can meet, although each of their parts works.
//!
//! The search takes one attribute at a time, and tries each case that the condition tells apart: the attribute
//! is missing, is one of the strings that it is compared with, or is any other. A number made of it is tried
//! around each bound. Whatever else the condition reads may be true or false, so the search can miss a
//! contradiction, but reports none that is not there.

use std::{
    cell::Cell,
    collections::{BTreeSet, HashMap},
};

use cel::{
    Value,
    common::ast::{Expr, IdedExpr, LiteralValue, operators},
};
use millrace_api::{AttributesBuilder, Message, excerpt};

use super::{
    context, is_listed,
    syntax::{self, Fault},
};

/// The most evaluations in one search, since each may compile a regular expression. Once they are used up,
/// every test counts as possibly true and possibly false.
const EVALUATIONS: usize = 1000;
const REQUIRED: [&str; 4] = ["id", "source", "specversion", "type"];
const PRIORITIES: [&str; 10] = ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"];
/// Up to here, a `f64` holds every integer and its neighbours exactly.
const LARGEST_BOUND: f64 = 1e15;

/// Returns the smallest part that is never true and keeps `whole` from being true. `types` is `filter.types`.
pub fn find<'a>(whole: &'a IdedExpr, types: &[String]) -> Option<Fault<'a>> {
    Search { types, evaluations_left: Cell::new(EVALUATIONS) }.find(whole)
}

/// The values that a condition can have. A condition that fails has neither.
#[derive(Clone, Copy)]
struct Outcomes {
    can_be_true: bool,
    can_be_false: bool,
}

impl Outcomes {
    const EITHER: Self = Self { can_be_true: true, can_be_false: true };
    const NEITHER: Self = Self { can_be_true: false, can_be_false: false };

    fn only(value: bool) -> Self {
        Self { can_be_true: value, can_be_false: !value }
    }

    fn negated(self) -> Self {
        Self { can_be_true: self.can_be_false, can_be_false: self.can_be_true }
    }

    fn and(self, other: Self) -> Self {
        Self {
            can_be_true: self.can_be_true && other.can_be_true,
            can_be_false: self.can_be_false || other.can_be_false,
        }
    }

    fn or(self, other: Self) -> Self {
        self.negated().and(other.negated()).negated()
    }

    fn choose(self, then: Self, otherwise: Self) -> Self {
        let (then, otherwise) = (
            if self.can_be_true { then } else { Self::NEITHER },
            if self.can_be_false { otherwise } else { Self::NEITHER },
        );
        Self {
            can_be_true: then.can_be_true || otherwise.can_be_true,
            can_be_false: then.can_be_false || otherwise.can_be_false,
        }
    }
}

/// What is supposed of an event.
#[derive(Clone, Copy)]
enum Case<'a> {
    Any,
    Missing {
        name: &'a str,
    },
    Equal {
        name: &'a str,
        text: &'a str,
    },
    /// The attribute is none of the strings that it is compared with.
    Other {
        name: &'a str,
    },
    Number {
        measure: Measure<'a>,
        number: f64,
    },
}

struct Search<'a> {
    types: &'a [String],
    evaluations_left: Cell<usize>,
}

impl Search<'_> {
    fn find<'a>(&self, part: &'a IdedExpr) -> Option<Fault<'a>> {
        let cause = self.why_never_true(part)?;
        let is_conjunction = syntax::function(part) == operators::LOGICAL_AND;
        let settings = if is_conjunction { syntax::children(part) } else { Vec::new() };
        settings.into_iter().find_map(|term| self.find(term)).or(Some(Fault { part, cause }))
    }

    fn why_never_true(&self, condition: &IdedExpr) -> Option<String> {
        let never_true =
            |cases: &[Case<'_>]| !cases.iter().any(|case| self.outcomes(condition, *case).can_be_true);
        if never_true(&[Case::Any]) {
            return Some("it is never true".to_owned());
        }
        let parts = syntax::parts(condition);
        let names: BTreeSet<_> = parts.iter().copied().filter_map(syntax::attribute_named).collect();
        // The broker's own attributes do not follow the rules of a publisher's.
        let mut names = names.into_iter().filter(|name| !name.starts_with("millrace"));
        if let Some(name) = names.find(|name| never_true(&self.cases_of(name, &parts))) {
            let scope = if name == "type" && !self.types.is_empty() { " under filter.types" } else { "" };
            return Some(format!(
                "it is never true, for any value that event.{} can have{scope}",
                excerpt(name)
            ));
        }
        let comparisons: Vec<_> = parts.iter().copied().filter_map(Comparison::of).collect();
        let measures: BTreeSet<_> = comparisons.iter().map(|comparison| comparison.measure).collect();
        let Measure { function, name } =
            measures.into_iter().find(|measure| never_true(&measure.cases(&comparisons)))?;
        Some(format!("it is never true, for any value that {function}(event.{}) can have", excerpt(name)))
    }

    /// Cases of the attribute `name` that together cover every event which a publisher can send and the
    /// filter's types let through.
    fn cases_of<'a>(&'a self, name: &'a str, parts: &[&'a IdedExpr]) -> Vec<Case<'a>> {
        let mut cases = Vec::new();
        let texts: BTreeSet<&str> = match name {
            "specversion" => BTreeSet::from(["1.0"]),
            "priority" => BTreeSet::from(PRIORITIES),
            "type" if !self.types.is_empty() && !self.types.iter().any(|listed| listed.ends_with('*')) => {
                self.types.iter().map(String::as_str).collect()
            }
            _ => {
                cases.push(Case::Other { name });
                let compared =
                    parts.iter().copied().filter_map(|part| compared_strings(part, name)).flatten();
                compared.filter(|text| self.can_have(name, text)).collect()
            }
        };
        cases.extend(texts.into_iter().map(|text| Case::Equal { name, text }));
        if !REQUIRED.contains(&name) {
            cases.push(Case::Missing { name });
        }
        cases
    }

    fn can_have(&self, name: &str, text: &str) -> bool {
        (name != "type" || self.types.is_empty() || is_listed(self.types, text))
            && Message::new(AttributesBuilder::default().with(name, text).fill_in(), "").is_ok()
    }

    fn outcomes(&self, condition: &IdedExpr, case: Case<'_>) -> Outcomes {
        let of = |operand: &IdedExpr| self.outcomes(operand, case);
        let operands = syntax::children(condition);
        match (syntax::function(condition), operands.as_slice()) {
            (operators::LOGICAL_NOT, &[operand]) => of(operand).negated(),
            (operators::LOGICAL_AND, &[left, right]) => of(left).and(of(right)),
            (operators::LOGICAL_OR, &[left, right]) => of(left).or(of(right)),
            (operators::CONDITIONAL, &[choice, then, otherwise]) => {
                of(choice).choose(of(then), of(otherwise))
            }
            _ => self.outcomes_of_test(condition, case),
        }
    }

    /// The outcomes of a condition that is not made of other conditions.
    fn outcomes_of_test(&self, test: &IdedExpr, case: Case<'_>) -> Outcomes {
        match case {
            _ if syntax::is_constant(test) => self.evaluate(test, HashMap::new()),
            Case::Missing { name } if syntax::depends_only_on(test, name) => {
                self.evaluate(test, HashMap::new())
            }
            Case::Equal { name, text } if syntax::depends_only_on(test, name) => {
                self.evaluate(test, HashMap::from([(name, text)]))
            }
            Case::Other { name } if syntax::attribute_tested(test) == Some(name) => Outcomes::only(true),
            Case::Other { name } if compared_strings(test, name).is_some() => {
                Outcomes::only(syntax::function(test) == operators::NOT_EQUALS)
            }
            Case::Number { measure, number } => match Comparison::of(test) {
                Some(comparison) if comparison.measure == measure => {
                    Outcomes::only(comparison.holds_for(number))
                }
                _ => Outcomes::EITHER,
            },
            _ => Outcomes::EITHER,
        }
    }

    fn evaluate(&self, test: &IdedExpr, event: HashMap<&str, &str>) -> Outcomes {
        let Some(left) = self.evaluations_left.get().checked_sub(1) else { return Outcomes::EITHER };
        self.evaluations_left.set(left);
        match context(event).resolve(test) {
            Ok(Value::Bool(value)) => Outcomes::only(value),
            _ => Outcomes::NEITHER,
        }
    }
}

/// The strings in `event.name == "a"`, `event.name != "a"` or `event.name in ["a", "b"]`.
fn compared_strings<'a>(test: &'a IdedExpr, name: &str) -> Option<Vec<&'a str>> {
    let reads = |side: &IdedExpr| syntax::attribute_read(side) == Some(name);
    let operands = syntax::children(test);
    let others = match (syntax::function(test), operands.as_slice()) {
        (operators::EQUALS | operators::NOT_EQUALS, &[left, right]) if reads(left) => vec![right],
        (operators::EQUALS | operators::NOT_EQUALS, &[left, right]) if reads(right) => vec![left],
        (operators::IN, &[left, list]) if reads(left) && matches!(&list.expr, Expr::List(_)) => {
            syntax::children(list)
        }
        _ => return None,
    };
    others.into_iter().map(syntax::string_literal).collect()
}

/// A number that is made of an attribute, such as `int(event.name)`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Measure<'a> {
    function: &'a str,
    name: &'a str,
}

impl<'a> Measure<'a> {
    fn of(expression: &'a IdedExpr) -> Option<Self> {
        let operands = syntax::children(expression);
        match (syntax::function(expression), operands.as_slice()) {
            (function @ ("int" | "uint" | "double" | "size"), &[operand]) => {
                Some(Self { function, name: syntax::attribute_read(operand)? })
            }
            _ => None,
        }
    }

    /// One number at each bound, and one in each range between and beyond them.
    fn cases(self, comparisons: &[Comparison<'a>]) -> Vec<Case<'a>> {
        let bounds = comparisons.iter().filter(|other| other.measure == self).map(|other| other.bound);
        let around = |bound: f64| match self.function {
            "double" => [bound.next_down(), bound, bound.next_up(), f64::NAN],
            _ => [bound.floor() - 1.0, bound.floor(), bound.ceil(), bound.ceil() + 1.0],
        };
        let is_signed = matches!(self.function, "int" | "double");
        let numbers = bounds.chain([0.0]).flat_map(around).filter(|number| is_signed || *number >= 0.0);
        numbers.map(|number| Case::Number { measure: self, number }).collect()
    }
}

/// A measure against a number, such as `int(event.name) > 5`.
struct Comparison<'a> {
    measure: Measure<'a>,
    bound: f64,
    /// Takes the measure's value, then the bound.
    compare: fn(&f64, &f64) -> bool,
}

impl<'a> Comparison<'a> {
    fn of(test: &'a IdedExpr) -> Option<Self> {
        let operands = syntax::children(test);
        let &[left, right] = operands.as_slice() else { return None };
        let is_reversed = number_literal(left).is_some();
        let (measure, bound) = if is_reversed { (right, left) } else { (left, right) };
        let compare: fn(&f64, &f64) -> bool = match (syntax::function(test), is_reversed) {
            (operators::EQUALS, _) => |value, bound| value == bound,
            (operators::NOT_EQUALS, _) => |value, bound| value != bound,
            (operators::LESS, false) | (operators::GREATER, true) => |value, bound| value < bound,
            (operators::GREATER, false) | (operators::LESS, true) => |value, bound| value > bound,
            (operators::LESS_EQUALS, false) | (operators::GREATER_EQUALS, true) => {
                |value, bound| value <= bound
            }
            (operators::GREATER_EQUALS, false) | (operators::LESS_EQUALS, true) => {
                |value, bound| value >= bound
            }
            _ => return None,
        };
        let bound = number_literal(bound).filter(|bound| bound.abs() <= LARGEST_BOUND)?;
        Some(Self { measure: Measure::of(measure)?, bound, compare })
    }

    fn holds_for(&self, value: f64) -> bool {
        (self.compare)(&value, &self.bound)
    }
}

fn number_literal(expression: &IdedExpr) -> Option<f64> {
    match &expression.expr {
        Expr::Literal(LiteralValue::Int(number)) => Some(*number.inner() as f64),
        Expr::Literal(LiteralValue::UInt(number)) => Some(*number.inner() as f64),
        Expr::Literal(LiteralValue::Double(number)) => Some(*number.inner()),
        _ => None,
    }
}
