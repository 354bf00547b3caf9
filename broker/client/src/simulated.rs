//! Clients on a simulated network. They are no part of the public API.

use millrace_api::Result;
use tonic::service::Routes;

pub use crate::dialer::{Dial, Io};
use crate::{Client, connection::Connection, dialer::Dialer};

/// Like [`Client::connect`].
pub fn connect(url: &str, dial: Dial) -> Result<Client> {
    let dialer = Dialer::simulated(dial);
    Ok(Client::with_seed(url, Connection::lazy(url, &dialer)?, dialer))
}

/// Like [`Client::embedded`].
pub fn embedded(routes: Routes, dial: Dial) -> Client {
    Client::with_seed("this broker", Connection::local(routes), Dialer::simulated(dial))
}
