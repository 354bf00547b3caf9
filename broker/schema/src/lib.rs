//! Checks events against JSON Schemas, and new versions of a schema against earlier ones. It does no I/O.
//!
//! ```text
//! a version's text -> document -> cost -> validator      `Schema::compile`
//!                        |                    |
//!                        |     an event -> data -> violations    `Schema::check`
//!                        +-> compatibility                       `check_change`
//!                        +-> warnings                            `warnings`
//! ```
//!
//! The `jsonschema` library decides what is valid. It bounds neither its time nor its memory, so this crate
//! does: `cost` bounds the work on one value when a schema is compiled, and `data` meters visits to values.

mod compatibility;
mod cost;
mod data;
mod document;
mod keywords;
mod limits;
mod pointer;
mod schema;
mod validator;
mod violations;
mod warnings;

pub use compatibility::check_change;
pub use schema::Schema;
pub use warnings::warnings;
