//! The keys with which brokers verify ServiceAccount tokens.
//!
//! The API server publishes a key set, but on some platforms it signs with keys that only the issuer publishes. So the
//! operator tries a fresh token of its own on a set, and hands the brokers none that fails.

use std::time::Duration;

use anyhow::{Context as _, bail};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    core::v1::ServiceAccount,
};
use kube::{Api, api::PostParams};
use millrace_api::Time;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::{context::Context, names, pacing, state::State};

/// How often the issuer is asked, where the keys come from it.
const ASK_ISSUER_EVERY: Duration = Duration::from_secs(60);
/// A set that has not changed is trusted for this long, so that one failed call stalls no pool.
const PROOF_LASTS: Duration = Duration::from_secs(300);
const ISSUER_ANSWERS_WITHIN: Duration = Duration::from_secs(10);
const DOCUMENT_BYTES: usize = 256 << 10;
const HAND_IN_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// A key set that has verified a token.
struct Proven {
    /// The API server's or the chart's set, at the time of the proof.
    first: String,
    /// What the brokers get: `first`, with the issuer's keys if it needs them.
    set: String,
    at: Instant,
}

/// Keeps the brokers' keys current, whether or not any pool is ready. Notes the outcome in `context.token_keys`.
pub async fn keep_handed_in<T>(context: &Context) -> T {
    let hand_in =
        async |set: String| context.ask("", async |brokers| brokers.trust_token_keys(&set).await).await;
    follow(context, hand_in).await
}

/// Calls `hand_in` with the newest key set that has verified a token, again and again.
async fn follow<T>(context: &Context, hand_in: impl AsyncFn(String) -> millrace_api::Result<()>) -> T {
    let mut proven: Option<Proven> = None;
    loop {
        let found = refresh(context, &mut proven).await;
        let next_look = Instant::now() + pacing::RESYNC_AFTER;
        while Instant::now() < next_look {
            let outcome = match (&found, &proven) {
                (Err(error), _) => Err(State::stalled(
                    "TokensRefused",
                    format!("the brokers may refuse every token: {error:#}"),
                )),
                (Ok(()), proven) => {
                    let set = proven.as_ref().map(|proven| proven.set.clone()).unwrap_or_default();
                    hand_in(set).await.map_err(State::brokers_down)
                }
            };
            let is_done = outcome.is_ok();
            *context.token_keys.lock() = outcome;
            sleep(if is_done { pacing::RESYNC_AFTER } else { HAND_IN_AGAIN_AFTER }).await;
        }
    }
}

async fn refresh(context: &Context, proven: &mut Option<Proven>) -> anyhow::Result<()> {
    let given = context.settings.token_keys.as_ref();
    let first = match (given, context.kube.request_text(get("/openid/v1/jwks")?).await) {
        (Some(given), _) => given.clone(),
        (None, Ok(published)) => published,
        // Some platforms do not serve it at all.
        (None, Err(kube::Error::Api(status))) if matches!(status.code, 403 | 404) => {
            json!({"keys": []}).to_string()
        }
        // The keys that were found last stay in force through an outage of the API server.
        (None, Err(_)) if proven.is_some() => return Ok(()),
        (None, Err(error)) => return Err(error).context("cannot read /openid/v1/jwks"),
    };
    if proven.as_ref().is_some_and(|known| known.first == first && known.at.elapsed() < ASK_ISSUER_EVERY) {
        return Ok(());
    }
    match prove(context, &first).await {
        Ok(set) => *proven = Some(Proven { first, set, at: Instant::now() }),
        Err(_)
            if proven
                .as_ref()
                .is_some_and(|known| known.first == first && known.at.elapsed() < PROOF_LASTS) => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

/// A key set that verifies a fresh token: `first`, with the issuer's keys if it needs them.
async fn prove(context: &Context, first: &str) -> anyhow::Result<String> {
    let token = own_token(context).await.context("the operator cannot get a token to try them with")?;
    match context.settings.token_keys {
        Some(_) => verify(first, &token)
            .map(|()| first.to_owned())
            .context("correct or remove the chart's tokens.keys"),
        None => complete(first, &token).await.context("put the issuer's key set in the chart's tokens.keys"),
    }
}

/// The API server's `set` if it verifies `token`, and otherwise that with the keys of the token's issuer.
async fn complete(set: &str, token: &str) -> anyhow::Result<String> {
    if verify(set, token).is_ok() {
        return Ok(set.to_owned());
    }
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap_or_default())?;
    let claims: Value = serde_json::from_slice(&claims)?;
    let issuer = claims["iss"].as_str().unwrap_or_default().trim_end_matches('/');
    let ask = async {
        let configuration = fetch(&format!("{issuer}/.well-known/openid-configuration")).await?;
        fetch(configuration["jwks_uri"].as_str().context("it names no jwks_uri")?).await
    };
    let published = timeout(ISSUER_ANSWERS_WITHIN, ask).await.unwrap_or_else(|late| Err(late.into()));
    let published = published.with_context(|| {
        format!("the API server's keys do not verify its tokens, and the issuer {issuer} gives none")
    })?;
    let mut keys = Vec::new();
    for key in [published, serde_json::from_str(set)?].iter().flat_map(|set| set["keys"].as_array()).flatten()
    {
        if !keys.contains(key) {
            keys.push(key.clone());
        }
    }
    let set = json!({"keys": keys}).to_string();
    verify(&set, token).map(|()| set).with_context(|| format!("nor do the keys of the issuer {issuer}"))
}

fn verify(set: &str, token: &str) -> millrace_api::Result<()> {
    millrace_trust::Keys::parse(set.as_bytes(), None)?.verify(token, Time::now()).map(drop)
}

async fn own_token(context: &Context) -> anyhow::Result<String> {
    let spec = TokenRequestSpec {
        audiences: vec![millrace_trust::AUDIENCE.into()],
        expiration_seconds: Some(600),
        ..Default::default()
    };
    let accounts: Api<ServiceAccount> = context.api(&context.settings.namespace);
    let request = TokenRequest { spec, ..Default::default() };
    let granted =
        json!(accounts.create_token_request(names::OPERATOR, &PostParams::default(), &request).await?);
    Ok(granted["status"]["token"].as_str().unwrap_or_default().to_owned())
}

/// A public JSON document, from a server that this machine's authorities vouch for.
async fn fetch(url: &str) -> anyhow::Result<Value> {
    let url: http::Uri = url.parse()?;
    let (Some(scheme), Some(host), Some(path)) = (url.scheme_str(), url.authority(), url.path_and_query())
    else {
        bail!("{url} is no URL")
    };
    anyhow::ensure!(scheme == "https" || host.host() == "127.0.0.1", "{url} is not an https URL");
    let client = kube::Client::try_from(kube::Config::new(format!("{scheme}://{host}").parse()?))?;
    let response = client.send(get(path.as_str())?.map(Into::into)).await?;
    anyhow::ensure!(response.status().is_success(), "{url} answers {}", response.status());
    let body = Limited::new(response.into_body(), DOCUMENT_BYTES)
        .collect()
        .await
        .map_err(anyhow::Error::from_boxed)?;
    Ok(serde_json::from_slice(&body.to_bytes())?)
}

fn get(path: &str) -> http::Result<http::Request<Vec<u8>>> {
    http::Request::get(path).body(Vec::new())
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use axum::{Json, Router, body::Body, routing};
    use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};
    use millrace_api::ErrorKind;
    use parking_lot::Mutex;
    use tokio::net::TcpListener;

    use super::*;
    use crate::settings::Settings;

    fn signer() -> (EncodingKey, Value) {
        let key = EncodingKey::from_ec_der(
            &rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_der(),
        );
        let set = json!({"keys": [Jwk::from_encoding_key(&key, Algorithm::ES256).unwrap()]});
        (key, set)
    }

    fn token(key: &EncodingKey, issuer: &str) -> String {
        let claims =
            json!({"iss": issuer, "aud": ["millrace"], "sub": "system:serviceaccount:a:b", "exp": u32::MAX});
        jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, key).unwrap()
    }

    #[tokio::test]
    async fn a_set_that_lacks_the_signing_key_is_completed_from_the_issuer() {
        let [(own, served), (signing, published), (stranger, _)] = [(); 3].map(|()| signer());
        let (served, socket) = (served.to_string(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let issuer = format!("http://{}/id/cluster", socket.local_addr().unwrap());
        let configuration = Json(json!({"jwks_uri": format!("{issuer}/keys")}));
        let routes = Router::new()
            .route("/id/cluster/.well-known/openid-configuration", routing::get(configuration))
            .route("/id/cluster/keys", routing::get(Json(published)));
        tokio::spawn(axum::serve(socket, routes).into_future());

        assert_eq!(complete(&served, &token(&own, "no URL")).await.unwrap(), served);
        let both = complete(&served, &token(&signing, &issuer)).await.unwrap();
        assert_eq!([&own, &signing].map(|key| verify(&both, &token(key, &issuer))), [Ok(()), Ok(())]);
        for (key, issuer, cause) in
            [(&stranger, issuer.clone(), "nor do the keys"), (&signing, issuer + "/wrong", "404")]
        {
            let error = format!("{:#}", complete(&served, &token(key, &issuer)).await.unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn keys_that_rotate_are_handed_in_though_no_pool_is_ready() {
        let (signers, start) = ([signer(), signer()], Instant::now());
        let sets = signers.each_ref().map(|(_, set)| set.to_string());
        // This API server has no pool at all. Its keys rotate in second 25.
        let server = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            let (key, set) = &signers[usize::from(start.elapsed().as_secs() >= 25)];
            let answer = match request.uri().path() {
                "/openid/v1/jwks" => set.clone(),
                path if path.ends_with("/token") => {
                    let status =
                        json!({"token": token(key, "no URL"), "expirationTimestamp": "2100-01-01T00:00:00Z"});
                    json!({"metadata": {}, "spec": {"audiences": []}, "status": status})
                }
                path => panic!("the keys must not depend on {path}"),
            };
            std::future::ready(Ok::<_, Infallible>(http::Response::new(Body::from(answer.to_string()))))
        });
        let context = Context::new(kube::Client::new(server, "default"), Settings::example()).unwrap();

        // The brokers are down from before the rotation until after it.
        let (taken, refused) = (Mutex::new(Vec::<String>::new()), Mutex::new(Vec::<String>::new()));
        let hand_in = async |set: String| {
            if (15..45).contains(&start.elapsed().as_secs()) {
                refused.lock().push(set);
                return Err(ErrorKind::Unavailable.because("they do not answer"));
            }
            taken.lock().push(set);
            Ok(())
        };
        assert!(timeout(Duration::from_secs(50), follow::<()>(&context, hand_in)).await.is_err());

        for mut offered in [taken.into_inner(), refused.into_inner()] {
            offered.dedup();
            assert_eq!(offered, sets);
        }
        assert!(context.token_keys.lock().is_ok());
    }
}
