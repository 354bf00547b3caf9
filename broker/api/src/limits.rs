//! The bounds on what users send and ask for.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// The highest `maxMessageBytes` that a topic may have.
pub const DATA_BYTES: usize = 16 * MIB;
/// The names and values of one message's attributes.
pub const ATTRIBUTE_BYTES: usize = 16 * KIB;
/// A key, and a tenant.
pub const KEY_BYTES: usize = 512;
/// The entries of any list in a request, such as messages, receipts or ids, and the messages in one answer.
pub const REQUEST_MESSAGES: usize = 10_000;
/// The entries of `attributes`, in all events of one gRPC request. Each takes about 100 bytes once decoded,
/// however short it is.
pub const REQUEST_ATTRIBUTES: usize = 500_000;
pub const REQUEST_BYTES: usize = 32 * MIB;
/// One gRPC message: a full request, and room for framing and for what is batched with it.
pub const FRAME_BYTES: usize = 48 * MIB;
/// An answer takes no further message once it holds this much. It stays within the 4 MiB that gRPC
/// clients accept by default, as long as messages keep to the default size.
pub const ANSWER_BYTES: usize = 2 * MIB;
/// A longer reason for a failure is cut.
pub const REASON_BYTES: usize = 512;
/// A longer wait is shortened.
pub const WAIT: Duration = Duration::from_secs(300);
/// How many tenants a subscription's status names.
pub const LISTED_TENANTS: usize = 10;
/// How many tenants each broker reports, from which the listed ones are chosen. Also the longest page of tenants.
pub const MEASURED_TENANTS: usize = 1000;

/// The tenants that one subscription may have paused, and the bytes of their names. Every partition holds the list.
pub const PAUSED_TENANTS: usize = 1000;
pub const PAUSED_TENANT_BYTES: usize = 64 * KIB;
/// For how long after a subject is forgotten some node may still use its key.
pub const KEYS_LINGER: Duration = Duration::from_millis(1100);

/// The partitions of a topic that take messages.
pub const OPEN_PARTITIONS: usize = 1024;
/// All partitions of a topic, the sealed ones included.
pub const PARTITIONS: usize = 4096;

/// How far ahead a message may be due.
pub const DELAY: Duration = Duration::from_secs(366 * 86_400);
/// One version's `jsonSchema`, as JSON without spaces.
pub const SCHEMA_BYTES: usize = 64 * KIB;
/// How many places in an event's data one refusal names.
pub const VIOLATIONS: usize = 10;
