//! The rules for `anyOf` and `oneOf`.

use jsonschema::json::cmp;
use serde_json::Value;

use super::{
    case::{Case, Types},
    proof::{Gap, Outcome, Proof},
};

impl<'a> Proof<'_, 'a> {
    /// Proves the goal for each branch of one of the writer's unions.
    pub fn covers_each_branch(&mut self, case: &Case<'a>, schema: &'a Value) -> Outcome<'a> {
        let mut rest = case.clone();
        for branch in rest.unions.pop().unwrap_or_default() {
            let narrowed = rest.clone().with(self.writer, &[branch]);
            self.covers(&narrowed, schema)?;
        }
        Ok(())
    }

    /// Proves that the reader's union accepts the case: whole, or else value by value or type by type.
    pub fn covers_union(&mut self, case: &Case<'a>, schema: &'a Value, keyword: &'a str) -> Outcome<'a> {
        if self.is_unchanged(case, schema, &[keyword])? {
            return Ok(());
        }
        let Err(gap) = self.covers_with_one_branch(case, schema, keyword) else { return Ok(()) };
        let draft = self.writer.draft;
        if let Some(values) = case.values.as_ref().filter(|values| values.len() > 1) {
            let unlisted = Case { values: None, ..case.clone() };
            return values.iter().try_for_each(|&value| {
                let one = Case { values: Some(vec![value]), ..unlisted.clone() }.of_types(case.types, draft);
                self.covers_with_one_branch(&one, schema, keyword)
            });
        }
        let types = case.types.each();
        if types.len() < 2 {
            return Err(gap);
        }
        types.into_iter().try_for_each(|one| {
            self.covers_with_one_branch(&case.clone().of_types(one, draft), schema, keyword)
        })
    }

    fn covers_with_one_branch(
        &mut self,
        case: &Case<'a>,
        schema: &'a Value,
        keyword: &'a str,
    ) -> Outcome<'a> {
        let mut possible = Vec::new();
        for branch in self.reader.list(schema, keyword) {
            if !self.excludes(case, branch)? {
                possible.push(branch);
            }
        }
        let reason = match possible.as_slice() {
            [] => return Err(Gap::new(schema, keyword, "has no branch for some values that were allowed")),
            &[only] => return self.covers(case, only),
            _ if keyword == "oneOf" => "has branches that neither a type nor a required `const` tells apart",
            _ if possible.iter().any(|&branch| self.covers(case, branch).is_ok()) => return Ok(()),
            _ => "has no one branch that accepts all that was allowed",
        };
        Err(Gap::outside_rules(schema, keyword, reason))
    }

    /// Whether no value of the case can satisfy the reader's `branch`.
    fn excludes(&mut self, case: &Case<'a>, branch: &'a Value) -> Outcome<'a, bool> {
        let (writer, reader) = (self.writer, self.reader);
        let other = Case::new(reader, &[branch]);
        if self.are_apart(case, &other)? {
            return Ok(true);
        }
        if case.types.and(other.types) != Types::OBJECT {
            return Ok(false);
        }
        // An object that satisfied both would have each property that either requires.
        for name in case.required(writer).into_iter().chain(other.required(reader)) {
            let written = Case::new(writer, &self.for_property(writer, case, name)?);
            let read = Case::new(reader, &self.for_property(reader, &other, name)?);
            if self.are_apart(&written, &read)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the types or the listed values show that two cases share no value.
    fn are_apart(&mut self, one: &Case<'a>, other: &Case<'a>) -> Outcome<'a, bool> {
        self.spend(one.size() + other.size())?;
        if !one.types.overlaps(other.types) {
            return Ok(true);
        }
        let (Some(these), Some(those)) = (&one.values, &other.values) else { return Ok(false) };
        self.spend(these.len() * those.len())?;
        Ok(!these.iter().any(|this| those.iter().any(|that| cmp::equal(this, that))))
    }
}
