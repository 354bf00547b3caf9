//! The parts of an expression that cannot work, whatever a message says.
//!
//! Every attribute is a string, so one made-up event shows the type of each part.

use cel::{
    Context, ExecutionError, Value,
    common::ast::{CallExpr, Expr, IdedExpr, LiteralValue, operators},
};
use millrace_api::excerpt;

use super::{
    NO_DATA, STRINGS_ONLY, context,
    syntax::{self, Fault},
};

/// Gives the innermost fault, and of several the first.
pub fn find(whole: &IdedExpr) -> Option<Fault<'_>> {
    let parts = syntax::parts(whole);
    let names = parts.iter().copied().filter_map(syntax::attribute_named);
    let sample = Sample(context(names.map(|name| (name, "1")).collect()));
    let in_part = parts.into_iter().find_map(|part| {
        wrong_name(part).or_else(|| sample.wrong_operand(part)).or_else(|| sample.failure(part))
    });
    in_part.or_else(|| sample.not_a_condition(whole))
}

fn wrong_name(part: &IdedExpr) -> Option<Fault<'_>> {
    let name = syntax::attribute_named(part)?;
    let lowered = name.to_ascii_lowercase();
    let cause = if lowered == "data" || lowered == "data_base64" {
        NO_DATA.to_owned()
    } else if name.is_empty() || !name.bytes().all(|b| b.is_ascii_alphanumeric()) {
        format!("no attribute can be called {:?}: their names have only a-z and 0-9", excerpt(name))
    } else if lowered != name {
        format!(
            "attribute names have only a-z and 0-9, and are taken in lower case: write event.{}",
            excerpt(&lowered)
        )
    } else {
        return None;
    };
    Some(Fault { part, cause })
}

/// An event in which every attribute that the expression names is `"1"`.
struct Sample(Context<'static, 'static>);

impl Sample {
    fn wrong_operand<'a>(&self, part: &'a IdedExpr) -> Option<Fault<'a>> {
        let operands = syntax::children(part);
        let is_select = matches!(&part.expr, Expr::Select(_));
        match (syntax::function(part), operands.as_slice()) {
            (function, &[outer, ..]) if is_select || function == operators::INDEX => {
                let name = excerpt(syntax::attribute_read(outer)?);
                Some(Fault { part, cause: format!("event.{name} is a string, which has no fields or items") })
            }
            (operators::LOGICAL_AND | operators::LOGICAL_OR, &[left, right]) => {
                self.not_a_condition(left).or_else(|| self.not_a_condition(right))
            }
            (operators::LOGICAL_NOT | operators::CONDITIONAL, &[condition, ..]) => {
                self.not_a_condition(condition)
            }
            (operators::EQUALS, &[left, right]) => self.never_equal(part, left, &[right]),
            (operators::IN, &[left, list]) if matches!(&list.expr, Expr::List(_)) => {
                self.never_equal(part, left, &syntax::children(list))
            }
            (operators::DIVIDE | operators::MODULO, &[_, divisor]) if syntax::is_constant(divisor) => {
                let is_zero = matches!(self.0.resolve(divisor), Ok(Value::Int(0) | Value::UInt(0)));
                is_zero.then(|| Fault { part: divisor, cause: "it divides by zero".to_owned() })
            }
            ("matches", &[_, pattern]) if syntax::is_constant(pattern) => self.wrong_pattern(pattern),
            _ => None,
        }
    }

    /// An error that does not come from the made-up values.
    fn failure<'a>(&self, part: &'a IdedExpr) -> Option<Fault<'a>> {
        let cause = match self.0.resolve(part).err()? {
            ExecutionError::UndeclaredReference(name) => format!("there is no function `{}`", excerpt(&name)),
            ExecutionError::NoSuchOverload(_)
            | ExecutionError::UnsupportedBinaryOperator(..)
            | ExecutionError::ValuesNotComparable(..)
                if has_one_type(part) =>
            {
                format!("its types do not fit; {STRINGS_ONLY}")
            }
            error if syntax::is_constant(part) => format!("it always fails: {}", excerpt(&error.to_string())),
            _ => return None,
        };
        Some(Fault { part, cause })
    }

    fn wrong_pattern<'a>(&self, pattern: &'a IdedExpr) -> Option<Fault<'a>> {
        let empty = IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::String(String::new().into())) };
        let call =
            CallExpr { func_name: "matches".to_owned(), target: None, args: vec![empty, pattern.clone()] };
        let Err(ExecutionError::FunctionError { message, .. }) =
            self.0.resolve(&IdedExpr { id: 0, expr: Expr::Call(call) })
        else {
            return None;
        };
        // Only the error's last line gives the reason. The lines before it draw the pattern.
        let reason = message.lines().next_back().unwrap_or_default().trim_start_matches("error: ");
        Some(Fault {
            part: pattern,
            cause: format!("it is not a valid regular expression: {}", excerpt(reason)),
        })
    }

    /// Finds a comparison of different types, which is always false without being an error.
    fn never_equal<'a>(
        &self,
        part: &'a IdedExpr,
        left: &IdedExpr,
        others: &[&IdedExpr],
    ) -> Option<Fault<'a>> {
        let (own, first) = (self.type_of(left)?, self.type_of(others.first()?)?);
        let all_differ = others.iter().all(|other| self.type_of(other).is_some_and(|other| other != own));
        all_differ.then(|| Fault { part, cause: format!("a {own} never equals a {first}; {STRINGS_ONLY}") })
    }

    fn not_a_condition<'a>(&self, part: &'a IdedExpr) -> Option<Fault<'a>> {
        let given = self.type_of(part).filter(|given| given != "bool")?;
        Some(Fault { part, cause: format!("it gives a {given}, not true or false") })
    }

    /// The type's name, if it is the same for every event. All numbers compare, so they are one type.
    fn type_of(&self, part: &IdedExpr) -> Option<String> {
        match self.0.resolve(part).ok().filter(|_| has_one_type(part))? {
            Value::Int(_) | Value::UInt(_) | Value::Float(_) => Some("number".to_owned()),
            other => Some(other.type_of().to_string()),
        }
    }
}

/// Whether the expression has the same type for every event. A conditional, or an item of a list or a map, may not.
fn has_one_type(expression: &IdedExpr) -> bool {
    syntax::parts(expression).into_iter().all(|part| match syntax::function(part) {
        operators::CONDITIONAL => false,
        operators::INDEX => syntax::attribute_read(part).is_some(),
        _ => true,
    })
}
