//! Who a connection's client is, where a broker asks for tokens.

use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{
        ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
        SaslHandshakeResponse,
    },
};
use millrace_api::{Caller, Error, ErrorKind, Name, Result, Time};
use millrace_sidecar::Seat;

use crate::{
    session::Session,
    wire::{Frame, text},
};

const MECHANISMS: [(&str, Mechanism); 2] = [("OAUTHBEARER", Mechanism::Bearer), ("PLAIN", Mechanism::Plain)];

#[derive(Clone, Copy)]
enum Mechanism {
    Bearer,
    Plain,
}

/// A connection's authentication. It is open while the client has a valid token, or needs none.
pub struct Gate<'a> {
    session: &'a Session,
    seat: &'a Seat,
    /// The mechanism and the version of the last handshake. After version 0, the token comes in a frame without a header.
    agreed: Option<(Mechanism, i16)>,
    caller: Option<Caller>,
    refusal: Option<Error>,
}

impl<'a> Gate<'a> {
    pub fn new(session: &'a Session, seat: &'a Seat) -> Result<Self> {
        let caller = session.shared.settings.guard.is_none().then_some(Caller::Administrator);
        caller.iter().try_for_each(|caller| seat.claim(caller))?;
        Ok(Self { session, seat, agreed: None, caller, refusal: None })
    }

    pub fn is_open(&self) -> bool {
        self.caller
            .as_ref()
            .is_some_and(|caller| account(caller).is_none_or(|(_, expires)| Time::now() < expires))
    }

    pub fn expects_bare_token(&self) -> bool {
        matches!(self.agreed, Some((_, 0)))
    }

    /// Fails once a client has been told that it is refused.
    pub fn check_not_refused(&self) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), Err)
    }

    pub fn take_bare_token(&mut self, message: &[u8]) -> Result<Bytes> {
        self.authenticate(message).map(|_| Bytes::from_static(&[0; 4]))
    }

    /// Answers `SaslHandshake` and `SaslAuthenticate`. A client may repeat them with a new token of the same account.
    pub fn handle(&mut self, frame: &Frame) -> Result<Bytes> {
        if frame.key == ApiKey::SaslHandshake {
            return frame.answer(&self.agree(&frame.body()?, frame.version));
        }
        let answer = SaslAuthenticateResponse::default();
        frame.answer(&match self.authenticate(&frame.body::<SaslAuthenticateRequest>()?.auth_bytes) {
            Ok(lifetime_ms) => answer.with_error_message(None).with_session_lifetime_ms(lifetime_ms),
            Err(error) => answer
                .with_error_code(ResponseError::SaslAuthenticationFailed.code())
                .with_error_message(Some(text(&self.refusal.insert(error).message))),
        })
    }

    fn agree(&mut self, request: &SaslHandshakeRequest, version: i16) -> SaslHandshakeResponse {
        if self.session.shared.settings.guard.is_none() {
            self.refusal =
                Some(Error::invalid("this port asks for no token: take SASL out of security.protocol"));
            return SaslHandshakeResponse::default().with_error_code(ResponseError::IllegalSaslState.code());
        }
        let known = MECHANISMS.iter().find(|(name, _)| *name == request.mechanism.as_str());
        self.agreed = known.map(|(_, mechanism)| (*mechanism, version));
        SaslHandshakeResponse::default()
            .with_error_code(known.map_or(ResponseError::UnsupportedSaslMechanism.code(), |_| 0))
            .with_mechanisms(MECHANISMS.map(|(name, _)| text(name)).into())
    }

    /// Gives the milliseconds for which the token is good.
    fn authenticate(&mut self, message: &[u8]) -> Result<i64> {
        let (settings, refused) =
            (&self.session.shared.settings, |cause| ErrorKind::Unauthenticated.because(cause));
        let agreed = settings.guard.as_ref().zip(self.agreed.take());
        let (guard, (mechanism, _)) = agreed.ok_or_else(|| refused("SaslHandshake must come first"))?;
        let token = token(mechanism, message).ok_or_else(|| refused("the SASL message has no token"))?;
        let caller = guard.identify(Some(token), false)?;
        let name = |caller| account(caller).map(|(name, _)| name);
        if self.caller.as_ref().is_some_and(|earlier| name(earlier) != name(&caller)) {
            return Err(refused("a connection cannot change its account"));
        }
        self.seat.claim(&caller)?;
        self.session.act_as(millrace_client::kafka::acting_for(&settings.client, caller.clone(), token)?);
        Ok(account(self.caller.insert(caller))
            .map_or(0, |(_, expires)| expires.0.saturating_sub(Time::now().0).max(1) as i64))
    }
}

fn account(caller: &Caller) -> Option<(&Name, Time)> {
    match caller {
        Caller::Account(account) => Some((&account.name, account.expires)),
        Caller::Administrator => None,
    }
}

/// By RFC 7628 and RFC 4616. A password that was read from a file may end in a line break.
fn token(mechanism: Mechanism, message: &[u8]) -> Option<&str> {
    let message = str::from_utf8(message).ok()?;
    let token = match mechanism {
        Mechanism::Bearer => {
            let (scheme, token) =
                message.split('\x01').find_map(|pair| pair.strip_prefix("auth="))?.split_once(' ')?;
            scheme.eq_ignore_ascii_case("bearer").then_some(token)
        }
        Mechanism::Plain => message.splitn(3, '\0').nth(2),
    };
    token.map(str::trim)
}
