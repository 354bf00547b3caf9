//! Refusing what a broker of 0.1 cannot do.

use millrace_api::{Error, ErrorKind};

/// The error for a request, described by `what`, that a broker of 0.1 has answered without understanding it.
pub fn too_old(what: &str) -> Error {
    ErrorKind::NotFinalized.because(format!("{what} needs release 0.2 on every broker: finish the upgrade"))
}

/// Turns a broker's "no such call" into advice to finish the upgrade. Leaves other errors as they are.
pub fn unknown_call(error: Error) -> Error {
    if error == Error::unknown_call() { too_old("this call") } else { error }
}
