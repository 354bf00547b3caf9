//! Who may use the console, and for what.
//!
//! A port on loopback is within reach of every local user, and of every site that the browser visits. The secret keeps
//! both out. It is in the path and not in a cookie, since a browser sends a host's cookies to all of its ports.

use std::net::IpAddr;

use aws_lc_rs::{constant_time::verify_slices_are_equal, rand};
use axum::{
    extract::Request,
    http::{
        HeaderMap, HeaderValue, Method,
        header::{HOST, ORIGIN},
        uri::Authority,
    },
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use millrace_api::{Error, ErrorKind, Result};

const FETCH_SITE: &str = "sec-fetch-site";

/// On every answer. The page loads nothing from elsewhere, and no text can become markup or a script.
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

pub struct Guard {
    secret: String,
    read_only: bool,
}

impl Guard {
    pub fn new(read_only: bool) -> Result<Self> {
        let mut secret = [0; 24];
        rand::fill(&mut secret)
            .map_err(|_| ErrorKind::Internal.because("this machine gives no random numbers"))?;
        Ok(Self { secret: URL_SAFE_NO_PAD.encode(secret), read_only })
    }

    pub fn path(&self) -> String {
        format!("/{}/", self.secret)
    }

    /// Takes the secret off the path of a request that may go on, and the marks of a web page off its headers.
    pub fn admit(&self, request: &mut Request) -> Result<()> {
        let (own, target) =
            (self.path(), request.uri().path_and_query().map_or("", |target| target.as_str()));
        let rest = match target.split_at_checked(own.len()) {
            Some((given, _)) if verify_slices_are_equal(given.as_bytes(), own.as_bytes()).is_ok() => {
                &target[own.len() - 1..]
            }
            _ => return Err(forbidden("open the whole URL that `millrace console` has printed")),
        };
        *request.uri_mut() = rest.parse().map_err(|_| Error::invalid("the path is not valid"))?;
        check_site(request.headers(), request.uri().path() == "/")?;
        if request.method() != Method::GET {
            self.check_action(request.uri().path())?;
        }
        request.headers_mut().remove(ORIGIN);
        request.headers_mut().remove(FETCH_SITE);
        Ok(())
    }

    fn check_action(&self, path: &str) -> Result<()> {
        let segments = Vec::from_iter(path.split('/'));
        let (["", "v1", "namespaces", _, route @ ..] | ["", "v1", route @ ..] | route) = &segments[..];
        match route {
            ["subscriptions", _, "seek", "preview"] => Ok(()),
            _ if self.read_only => Err(forbidden("this console was started with --read-only")),
            ["topics", _, "messages"]
            | ["topics", _, "delayed", "cancel"]
            | ["subscriptions", _, "seek"]
            | ["subscriptions", _, "tenants" | "dead-letters" | "failing", _] => Ok(()),
            _ => Err(forbidden("the console does not offer that: use the command")),
        }
    }
}

pub fn confine(headers: &mut HeaderMap) {
    for (name, value) in HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
}

/// A link on another site may open the page, but only the page itself may call anything. Any port counts, since one
/// may have been forwarded here.
fn check_site(headers: &HeaderMap, is_page: bool) -> Result<()> {
    let host =
        headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok()).filter(is_loopback);
    let host =
        host.ok_or_else(|| forbidden("the console answers only as localhost, or at a loopback address"))?;
    let is_foreign = headers.get(ORIGIN).is_some_and(|origin| *origin != format!("http://{host}"))
        || headers.get(FETCH_SITE).is_some_and(|site| !is_page && site != "same-origin" && site != "none");
    if is_foreign { Err(forbidden("requests from other web pages are refused")) } else { Ok(()) }
}

fn is_loopback(authority: &Authority) -> bool {
    let host = authority.host().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn forbidden(cause: &str) -> Error {
    ErrorKind::Forbidden.because(cause)
}
