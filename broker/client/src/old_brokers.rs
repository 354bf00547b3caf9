//! Refusing what a broker of 0.1 cannot do.

use millrace_api::{Error, ErrorKind};

/// The refusal of `what` a broker of 0.1 has answered without understanding it.
pub fn too_old(what: &str) -> Error {
    ErrorKind::NotFinalized.because(format!("{what} needs release 0.2 on every broker: finish the upgrade"))
}

/// Says what it means that a broker does not know a call.
pub fn unknown_call(error: Error) -> Error {
    if error == Error::unknown_call() { too_old("this call") } else { error }
}
