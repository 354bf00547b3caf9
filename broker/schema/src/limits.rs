//! The bounds on schemas and on the data that they check. `docs/recipes/schemas.md` lists them.
//!
//! A schema in force is compiled again at every start, so a bound on schemas may be raised but not lowered.

/// Levels of objects and arrays in a schema's JSON.
pub const SCHEMA_DEPTH: usize = 64;
/// Subschemas that apply to one value, each counted as often as it is reached, and the names they require.
pub const WEIGHT: usize = 5_000;
/// Subschemas that lead to one another, by `$ref` or a combinator, without going into the value.
pub const CHAIN: usize = 32;
/// The library compiles a subschema again for each combination of these that is in scope.
pub const DYNAMIC_ANCHORS: usize = 8;
/// Different patterns in one version.
pub const PATTERNS: usize = 64;
pub const PATTERN_BYTES: usize = 1024;
pub const COMPILED_PATTERN_BYTES: usize = 1 << 20;
/// For each pattern, on each thread that matches it.
pub const PATTERN_CACHE_BYTES: usize = 256 << 10;
/// Compiling and comparing recurse, and run on a stack of this size whatever the caller's is.
pub const STACK_BYTES: usize = 64 << 20;

/// Values and property names in one event's data. Each takes 24 bytes while the event is checked.
pub const DATA_VALUES: usize = 1_000_000;
pub const DATA_DEPTH: usize = 64;
/// Subschemas being evaluated at once, on the caller's stack: the data's depth times the longest chain.
pub const NESTED_SUBSCHEMAS: usize = 512;

/// The steps in which one version must decide on data of this size. A step is about one look at a value.
pub fn steps(data_bytes: usize) -> usize {
    data_bytes.saturating_mul(64).saturating_add(100_000).min(50_000_000)
}

/// Errors that the library may build for one refusal. Most are the branches of `anyOf` and `oneOf`.
pub const ERRORS: usize = 256;
/// If those errors could take more memory than this, the refusal names no place.
pub const ERROR_BYTES: usize = 64 << 20;
pub const DETAIL_BYTES: usize = 200;
pub const POINTER_BYTES: usize = 256;
pub const WARNINGS: usize = 20;

/// The steps for all comparisons of one change. A step is about one look at a subschema.
pub const COMPARISON_STEPS: usize = 10_000_000;
pub const COMPARISON_DEPTH: usize = 512;
