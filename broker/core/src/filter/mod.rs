//! A subscription's filter: a list of types, a CEL expression, or both.
//!
//! The CEL library has no cost limit, so an expression is bounded in length and depth and may not loop.
//! [`Filter::new`] takes all that any release has stored. [`check_expression`] is stricter, and is only for
//! expressions that are not in force yet.

mod admission;
mod contradictions;
mod faults;
mod syntax;

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

pub use admission::check_expression;
use cel::{
    Context, Env, ExecutionError, Program, Value,
    common::ast::{Expr, IdedExpr, LiteralValue, operators},
};
use millrace_api::{Attributes, Error, Result, excerpt, proto::admin::SubscriptionConfig};

const EXPRESSION_BYTES: usize = 2048;
/// The deepest nesting of an expression. Parsing and evaluation recurse, on stacks of a fixed size.
const DEPTH: usize = 32;
const PARSER_STACK_BYTES: usize = 64 << 20;
const TYPES: usize = 256;

const STRINGS_ONLY: &str = "every attribute is a string: compare it with \"5\", or write int(event.x)";
const NO_DATA: &str = "filters see attributes only, not the data: publish the value as an attribute too";

#[derive(Debug)]
pub struct Filter {
    types: Vec<String>,
    program: Option<Program>,
    reads: Option<Vec<String>>,
}

impl Filter {
    pub fn new(config: &SubscriptionConfig) -> Result<Self> {
        if config.filter_types.len() > TYPES {
            return Err(Error::invalid(format!("filter.types may list at most {TYPES} types")));
        }
        let program = match config.filter_expression.trim() {
            "" => None,
            source => {
                Some(compile(source).map_err(|cause| Error::invalid(cause).about("filter.expression"))?)
            }
        };
        let mut reads = Vec::from_iter((!config.filter_types.is_empty()).then(|| "type".to_owned()));
        let is_known = program.as_ref().is_none_or(|program| collect_reads(program.expression(), &mut reads));
        Ok(Self { types: config.filter_types.clone(), program, reads: is_known.then_some(reads) })
    }

    pub fn has_expression(&self) -> bool {
        self.program.is_some()
    }

    /// The attributes on which [`Self::matches`] depends. `None` if it may depend on any.
    pub fn reads(&self) -> Option<&[String]> {
        self.reads.as_deref()
    }

    /// A missing attribute is no match. Any other fault is an error, worded as a dead letter's reason.
    pub fn matches(&self, attributes: Attributes<'_>) -> Result<bool, String> {
        if !self.types.is_empty()
            && !attributes.get("type").is_some_and(|given| is_listed(&self.types, given))
        {
            return Ok(false);
        }
        let Some(program) = &self.program else { return Ok(true) };
        let texts = attributes.iter().map(|(name, value)| (name, value.text()));
        match program.execute(&context(texts.chain([("specversion", "1.0")]).collect())) {
            Ok(Value::Bool(matches)) => Ok(matches),
            Ok(other) => Err(format!("the filter gave a {}, not true or false", other.type_of())),
            Err(ExecutionError::NoSuchKey(_)) => Ok(false),
            Err(error) => Err(format!("the filter failed: {error}")),
        }
    }
}

/// Whether `filter.types` lists the type `given`. An entry that ends in `*` is a prefix.
fn is_listed(types: &[String], given: &str) -> bool {
    types
        .iter()
        .any(|listed| listed.strip_suffix('*').map_or(listed == given, |prefix| given.starts_with(prefix)))
}

fn context(event: HashMap<&str, &str>) -> Context<'static, 'static> {
    static STANDARD: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));
    let mut context = Context::with_env(STANDARD.clone());
    context.add_variable_from_value("event", event);
    context
}

fn compile(source: &str) -> Result<Program, String> {
    if source.len() > EXPRESSION_BYTES {
        return Err(format!("it has {} bytes, over the limit of {EXPRESSION_BYTES}", source.len()));
    }
    let parse = || {
        let program = Program::compile(source).map_err(|errors| match errors.errors.first() {
            Some(error) => {
                format!("it is not valid CEL at {}:{}: {}", error.pos.0, error.pos.1, excerpt(&error.msg))
            }
            None => "it is not valid CEL".to_owned(),
        })?;
        let mut parts = Vec::new();
        check(program.expression(), 0, &mut parts)?;
        // `faults` only words the refusal. It finds more than `rehearse`, and stored filters must load.
        rehearse(&parts).map_err(|cause| {
            faults::find(program.expression()).map_or(cause, |fault| fault.describe(&program))
        })?;
        Ok(program)
    };
    std::thread::scope(|scope| {
        let parser = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES).spawn_scoped(scope, parse);
        let parser = parser.map_err(|error| format!("the parser could not start: {error}"))?;
        parser.join().unwrap_or_else(|_| Err("it is not valid CEL".into()))
    })
}

/// Finds what would fail, or never match, whatever a message says. Every attribute is a string, so one
/// made-up event shows every fault of type. `parts` ends with the whole expression.
fn rehearse(parts: &[&IdedExpr]) -> Result<(), String> {
    let names = || parts.iter().filter_map(|part| attribute(part));
    if let Some(name) =
        names().find(|name| !name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit()))
    {
        return Err(format!(
            "no attribute can be called {:?}: their names have only a-z and 0-9",
            excerpt(name)
        ));
    }
    let context = context(names().map(|name| (name, "1")).collect());
    for part in parts {
        let Expr::Call(call) = &part.expr else { continue };
        let not_text =
            |side: &IdedExpr| matches!(&side.expr, Expr::Literal(l) if !matches!(l, LiteralValue::String(_)));
        let compares = [operators::EQUALS, operators::NOT_EQUALS].contains(&call.func_name.as_str());
        match context.resolve(part) {
            _ if compares
                && call.args.iter().any(|side| attribute(side).is_some())
                && call.args.iter().any(not_text) =>
            {
                return Err(STRINGS_ONLY.into());
            }
            Err(ExecutionError::UndeclaredReference(name)) => {
                return Err(format!("there is no function `{}`", excerpt(&name)));
            }
            Err(ExecutionError::NoSuchOverload { .. }) => {
                return Err(format!("its types do not fit; {STRINGS_ONLY}"));
            }
            _ => {}
        }
    }
    match parts.last().map(|whole| context.resolve(whole)) {
        Some(Ok(value)) if !matches!(value, Value::Bool(_)) => {
            Err(format!("it gives a {}, not true or false", value.type_of()))
        }
        _ => Ok(()),
    }
}

/// The name in `event.name`.
fn attribute(expression: &IdedExpr) -> Option<&str> {
    match &expression.expr {
        Expr::Select(select) if !select.test && matches!(select.operand.expr, Expr::Ident(_)) => {
            Some(&select.field)
        }
        _ => None,
    }
}

/// Adds each `name` of an `event.name` to `names`. Returns `false` if the expression uses `event` in another way too.
fn collect_reads(expression: &IdedExpr, names: &mut Vec<String>) -> bool {
    match &expression.expr {
        Expr::Select(select) if matches!(select.operand.expr, Expr::Ident(_)) => {
            names.push(select.field.clone());
            true
        }
        Expr::Ident(_) => false,
        _ => syntax::children(expression).into_iter().all(|child| collect_reads(child, names)),
    }
}

/// Collects the expression's parts, each after its own.
fn check<'a>(expression: &'a IdedExpr, depth: usize, parts: &mut Vec<&'a IdedExpr>) -> Result<(), String> {
    if depth > DEPTH {
        return Err(format!("it nests deeper than {DEPTH}"));
    }
    match &expression.expr {
        Expr::Comprehension(_) => {
            return Err("all, exists, exists_one, map and filter are not allowed; use `in`".into());
        }
        Expr::Ident(name) if name == "data" => return Err(NO_DATA.into()),
        Expr::Ident(name) if name != "event" => {
            return Err(format!("`{0}` is not known; an attribute is written as event.{0}", excerpt(name)));
        }
        Expr::Struct(_) => return Err("it may not build messages".into()),
        _ => {}
    }
    syntax::children(expression).into_iter().try_for_each(|child| check(child, depth + 1, parts))?;
    parts.push(expression);
    Ok(())
}

#[cfg(test)]
mod tests {
    use millrace_api::{AttributesBuilder, Message};

    use super::*;

    fn filter(types: &[&str], expression: &str) -> Result<Filter> {
        let filter_types = types.iter().map(ToString::to_string).collect();
        Filter::new(&SubscriptionConfig {
            filter_types,
            filter_expression: expression.into(),
            ..Default::default()
        })
    }

    #[test]
    fn a_filter_names_what_it_reads_unless_it_takes_the_event_whole() {
        let reads = |types, expression| Some(filter(types, expression).unwrap().reads()?.join(" "));
        assert_eq!(reads(&[], "").unwrap(), "");
        assert_eq!(reads(&["a"], "has(event.x) && event.y.startsWith(event.z)").unwrap(), "type x y z");
        assert_eq!(reads(&[], "event.x == '1' && 'y' in event"), None);
        assert_eq!(reads(&[], "event[event.x] == '1'"), None);
    }

    fn verdict(types: &[&str], expression: &str) -> Result<bool, String> {
        let attributes =
            AttributesBuilder::default().with("type", "order.paid").with("region", "eu").with("total", "12");
        filter(types, expression)
            .unwrap()
            .matches(Message::new(attributes.fill_in(), "").unwrap().attributes())
    }

    #[test]
    fn types_and_expression_must_both_hold() {
        assert_eq!(verdict(&["order.paid"], r#"event.region == "eu""#), Ok(true));
        assert_eq!(verdict(&["order.placed"], r#"event.region == "eu""#), Ok(false));
        assert_eq!(verdict(&["order.paid"], r#"event.region == "us""#), Ok(false));
    }

    #[test]
    fn the_standard_functions_work() {
        for expression in [
            "int(event.total) > 10",
            r#"event.type.startsWith("order.") && event["region"] in ["eu", "uk"]"#,
            r#"event.type.matches("^order\\.(paid|placed)$")"#,
            "has(event.region) && !has(event.coupon)",
            r#"event.coupon == "x" || event.region == "eu""#,
        ] {
            assert_eq!(verdict(&[], expression), Ok(true), "{expression}");
        }
    }

    #[test]
    fn a_missing_attribute_is_no_match_and_other_faults_are_errors() {
        assert_eq!(verdict(&[], r#"event.coupon != "x""#), Ok(false));
        assert_eq!(verdict(&[], r#"event["coupon"] != "x""#), Ok(false));
        assert!(verdict(&[], "int(event.region) > 1").is_err());
    }

    #[test]
    fn costly_or_mistaken_expressions_are_refused() {
        let nested = format!("{}true{}", "(".repeat(1000), ")".repeat(1000));
        let chained = format!("1{} > 0", "+1".repeat(1000));
        for (expression, cause) in [
            ("[1].all(x, x > 0)", "not allowed"),
            (r#"region == "eu""#, "event.region"),
            ("event.region ==", "not valid CEL"),
            ("event.region", "not true or false"),
            (r#"event.type.startswith("a")"#, "no function `startswith`"),
            ("event.priority > 3", "every attribute is a string"),
            ("event.priority == 5", "every attribute is a string"),
            (r#"event.partitionKey == "k""#, "a-z and 0-9"),
            (&nested, "not valid CEL"),
            (&chained, "filter.expression"),
            (&"1".repeat(3000), "over the limit"),
        ] {
            let error = filter(&[], expression).unwrap_err();
            assert!(error.message.contains(cause), "{error}");
        }
    }
}
