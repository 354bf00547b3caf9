//! The brokers' certificate, which is also the operator's client certificate, and the authorities that clients trust.
//!
//! Every replica of the operator renews them. A write names the Secret's version that it has read, so if two
//! replicas renew at once, only one succeeds.

use std::time::Duration;

use anyhow::Context as _;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use millrace_api::Time;
use millrace_trust::Certificate;
use serde_json::json;

use crate::{
    authority::Authority,
    context::Context,
    names,
    secret::{AUTHORITIES, CERTIFICATE, KEY, text},
};

/// The authority that has signed the certificate, and when the Secret was last written.
const ISSUER: &str = "issuer.crt";
const WRITTEN: &str = "written";
/// The external hosts that the certificate is for, with commas between them.
const HOSTS: &str = "hosts";

/// Longer than a kubelet takes to bring a changed Secret or ConfigMap into its pods.
const SPREADS_WITHIN: Duration = Duration::from_secs(300);

/// What the operator's own Secret holds, in PEM.
#[derive(Clone, Debug, PartialEq)]
struct Issued {
    authorities: String,
    issuer: String,
    certificate: String,
    key: String,
    hosts: String,
    written: Time,
}

#[derive(Debug, PartialEq)]
enum Step {
    /// Makes a new certificate, with these authorities.
    Issue(String),
    /// Keeps the certificate, and replaces the authorities with these.
    Trust(String),
}

/// Renews the brokers' certificate if that is due, and loads it. Notes the authorities, or the failure, in `context`.
pub async fn renew(context: &Context, authority: &Authority) -> anyhow::Result<()> {
    let renewed = async {
        let secret = match &context.settings.tls_secret {
            Some(name) => context.api::<Secret>(&context.settings.namespace).get(name).await?,
            None => renew_own(context, authority).await?,
        };
        let [authorities, certificate, key] = [AUTHORITIES, CERTIFICATE, KEY].map(|key| text(&secret, key));
        let (authorities, certificate) = (authorities?, certificate?);
        let (name, wanted) = (
            Certificate::parse(certificate.as_bytes())?.name,
            names::broker_host(&context.settings.namespace),
        );
        anyhow::ensure!(
            name == wanted,
            "the first DNS name of its certificate is {name}, and must be {wanted}"
        );
        context.tls.give(authorities.as_bytes(), [certificate.as_bytes(), key?.as_bytes()])?;
        anyhow::Ok(authorities)
    };
    let outcome = renewed.await.with_context(|| format!("the Secret {}", context.settings.tls_secret()));
    {
        let mut known = context.authorities.lock();
        match &outcome {
            Ok(authorities) => *known = Ok(authorities.clone()),
            Err(error) if known.is_err() => *known = Err(format!("{error:#}")),
            Err(_) => {}
        }
    }
    outcome?;
    Ok(share(context, &context.settings.namespace).await?)
}

/// Has the namespace's ConfigMap `millrace-ca` hold the authorities, once they are known. A pod can mount
/// only what is in its own namespace.
pub async fn share(context: &Context, namespace: &str) -> kube::Result<()> {
    let found = context.api::<ConfigMap>(namespace).get_opt(names::AUTHORITY).await?;
    share_over(context, namespace, found).await
}

/// Brings the copies that [`share`] has made up to date.
pub async fn refresh_copies(context: &Context) -> kube::Result<()> {
    let ours = ListParams::default()
        .labels(&format!("{}={}", names::MANAGED_BY_LABEL, names::OPERATOR))
        .fields(&format!("metadata.name={}", names::AUTHORITY));
    let mut outcome = Ok(());
    for scope in context.settings.scopes() {
        let maps =
            scope.map_or_else(|| kube::Api::all(context.kube.clone()), |own| context.api::<ConfigMap>(own));
        for copy in maps.list(&ours).await.into_iter().flatten() {
            outcome =
                outcome.and(share_over(context, &copy.namespace().unwrap_or_default(), Some(copy)).await);
        }
    }
    outcome
}

async fn share_over(context: &Context, namespace: &str, found: Option<ConfigMap>) -> kube::Result<()> {
    let Ok(authorities) = context.authorities.lock().clone() else { return Ok(()) };
    if found.and_then(|map| map.data?.remove(AUTHORITIES)).as_ref() != Some(&authorities) {
        let metadata =
            json!({"name": names::AUTHORITY, "labels": {names::MANAGED_BY_LABEL: names::OPERATOR}});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {AUTHORITIES: authorities}});
        let params = PatchParams::apply(names::OPERATOR).force();
        context.api::<ConfigMap>(namespace).patch(names::AUTHORITY, &params, &Patch::Apply(map)).await?;
    }
    Ok(())
}

async fn renew_own(context: &Context, authority: &Authority) -> anyhow::Result<Secret> {
    let (settings, now) = (&context.settings, Time::now());
    let secrets = context.api::<Secret>(&settings.namespace);
    let found = secrets.get_opt(names::TLS).await?;
    let issued = found.as_ref().and_then(Issued::read);
    let hosts = settings.external_hosts.join(",");
    let step = next_step(issued.as_ref(), &authority.certificate, settings.tls_lifetime, now);
    // While the authority is being replaced, the next certificate comes within minutes anyway.
    let renamed =
        issued.as_ref().filter(|issued| issued.hosts != hosts && issued.issuer == authority.certificate);
    let step = step.or(renamed.map(|issued| Step::Issue(issued.authorities.clone())));
    let next = match (step, issued, found.clone()) {
        (None, _, Some(found)) => return Ok(found),
        (Some(Step::Trust(authorities)), Some(issued), _) => Issued { authorities, written: now, ..issued },
        (step, ..) => {
            let (certificate, key) = authority.issue(
                names::broker_hosts(&settings.namespace, &settings.external_hosts),
                Some(settings.tls_lifetime),
            )?;
            let issuer = authority.certificate.clone();
            let authorities =
                if let Some(Step::Issue(authorities)) = step { authorities } else { issuer.clone() };
            Issued {
                authorities,
                issuer,
                certificate: certificate.pem(),
                key: key.serialize_pem(),
                hosts,
                written: now,
            }
        }
    };
    let Issued { authorities, issuer, certificate, key, hosts, written } = next;
    let version = found.and_then(|found| found.resource_version());
    let secret = json!({
        "metadata": {"name": names::TLS, "labels": {names::MANAGED_BY_LABEL: names::OPERATOR}, "resourceVersion": version},
        "stringData": {AUTHORITIES: authorities, ISSUER: issuer, CERTIFICATE: certificate, KEY: key, HOSTS: hosts, WRITTEN: written.to_string()},
    });
    let written = match version {
        Some(_) => secrets.patch(names::TLS, &crate::context::patch_params(), &Patch::Merge(secret)).await,
        None => secrets.create(&Default::default(), &serde_json::from_value(secret)?).await,
    };
    match written {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(secrets.get(names::TLS).await?),
        written => Ok(written.inspect(|_| tracing::info!("wrote the Secret {}", names::TLS))?),
    }
}

/// A new `authority` is trusted everywhere before it signs, and the old one until none of its certificates
/// is in use.
fn next_step(issued: Option<&Issued>, authority: &str, lifetime: Duration, now: Time) -> Option<Step> {
    let parsed =
        issued.and_then(|issued| Some((issued, Certificate::parse(issued.certificate.as_bytes()).ok()?)));
    let Some((issued, certificate)) = parsed else { return Some(Step::Issue(authority.into())) };
    let has_spread = now.since(issued.written) >= SPREADS_WITHIN;
    let left = certificate.expires.since(now);
    if !issued.authorities.contains(authority) {
        Some(Step::Trust(format!("{authority}{}", issued.issuer)))
    } else if issued.issuer != authority {
        (has_spread || left < SPREADS_WITHIN).then(|| Step::Issue(issued.authorities.clone()))
    } else if left < lifetime * 2 / 3 || left > lifetime + SPREADS_WITHIN {
        let authorities = if has_spread { authority } else { &issued.authorities };
        Some(Step::Issue(authorities.into()))
    } else {
        (has_spread && issued.authorities != authority).then(|| Step::Trust(authority.into()))
    }
}

impl Issued {
    fn read(secret: &Secret) -> Option<Self> {
        let text = |key| text(secret, key).ok();
        Some(Self {
            authorities: text(AUTHORITIES)?,
            issuer: text(ISSUER)?,
            certificate: text(CERTIFICATE)?,
            key: text(KEY)?,
            hosts: text(HOSTS).unwrap_or_default(),
            written: Time(text(WRITTEN)?.parse().ok()?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    fn issued(authority: &Authority) -> Issued {
        let (certificate, key) = authority.issue(names::broker_hosts("system", &[]), Some(90 * DAY)).unwrap();
        let (issuer, certificate, key) =
            (authority.certificate.clone(), certificate.pem(), key.serialize_pem());
        Issued {
            authorities: issuer.clone(),
            issuer,
            certificate,
            key,
            hosts: String::new(),
            written: Time::now(),
        }
    }

    #[test]
    fn a_certificate_is_renewed_after_a_third_of_its_life_or_for_a_shorter_one() {
        let authority = Authority::generate().unwrap();
        let (issued, renewal) = (issued(&authority), Some(Step::Issue(authority.certificate.clone())));
        let step =
            |lifetime, later| next_step(Some(&issued), &authority.certificate, lifetime, Time::now() + later);
        assert_eq!(step(90 * DAY, 29 * DAY), None);
        assert_eq!(step(90 * DAY, 31 * DAY), renewal);
        assert_eq!(step(7 * DAY, Duration::ZERO), renewal);
    }

    #[test]
    fn a_new_authority_is_trusted_before_it_signs_and_the_old_one_until_after() {
        let [old, new] = [(); 2].map(|()| Authority::generate().unwrap());
        let both = format!("{}{}", new.certificate, old.certificate);
        let steps = |issued: &Issued| {
            [Duration::ZERO, SPREADS_WITHIN]
                .map(|later| next_step(Some(issued), &new.certificate, 90 * DAY, issued.written + later))
        };
        assert_eq!(steps(&issued(&old))[0], Some(Step::Trust(both.clone())));
        assert_eq!(
            steps(&Issued { authorities: both.clone(), ..issued(&old) }),
            [None, Some(Step::Issue(both.clone()))]
        );
        assert_eq!(
            steps(&Issued { authorities: both, ..issued(&new) }),
            [None, Some(Step::Trust(new.certificate.clone()))]
        );
        assert_eq!(steps(&issued(&new)), [None, None]);
    }
}
