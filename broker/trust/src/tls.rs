//! Both ends of a TLS connection. A new certificate counts from the next connection on.

use std::{io, path::Path, sync::Arc};

use millrace_api::{Error, Result, Time};
use parking_lot::Mutex;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    client::{verify_server_cert_signed_by_trust_anchor, verify_server_name},
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::{ParsedCertificate, WebPkiClientVerifier},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tokio_util::either::Either;
use x509_parser::extensions::GeneralName;

use crate::Followed;

pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// The authorities to trust, and perhaps a certificate to show. A cheap handle.
#[derive(Clone)]
pub struct Tls(Arc<Source>);

enum Source {
    Files(Followed<Configs>),
    Given(Mutex<Option<Arc<Configs>>>),
}

struct Configs {
    client: Arc<ClientConfig>,
    own: Option<(Certificate, Arc<ServerConfig>)>,
}

/// What matters here of a certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    /// Its first DNS name.
    pub name: String,
    pub valid_from: Time,
    pub expires: Time,
}

pub struct Accepted {
    pub stream: Stream,
    /// The other end has shown a certificate for this end's own name.
    pub is_broker: bool,
}

impl Tls {
    /// Follows PEM files. `own` has the paths of this end's certificate and of its key.
    pub fn from_files(authorities: &Path, own: Option<[&Path; 2]>) -> Result<Self> {
        let paths = [authorities].into_iter().chain(own.into_iter().flatten()).map(Path::to_owned);
        let parse = |files: &[Vec<u8>]| match files {
            [_, certificate, key] => Configs::new(roots(&files[0])?, Some([certificate, key])),
            _ => Configs::new(roots(&files[0])?, None),
        };
        Ok(Self(Source::Files(Followed::new(paths.collect(), parse)?).into()))
    }

    /// Trusts the authorities that this machine does.
    pub fn of_system() -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Ok(Self(Source::Given(Some(Configs::new(roots, None)?.into()).into()).into()))
    }

    /// It makes no connection until it is [given](Self::give) a certificate.
    pub fn pending() -> Self {
        Self(Source::Given(Mutex::default()).into())
    }

    /// Replaces the authorities, the certificate and its key, all in PEM. Does nothing if they come from files.
    pub fn give(&self, authorities: &[u8], own: [&[u8]; 2]) -> Result<()> {
        if let Source::Given(configs) = &*self.0 {
            *configs.lock() = Some(Configs::new(roots(authorities)?, Some(own))?.into());
        }
        Ok(())
    }

    pub fn certificate(&self) -> Option<Certificate> {
        Some(self.configs().ok()?.own.as_ref()?.0.clone())
    }

    /// The other end must go by this end's own name, or else by `name`.
    pub async fn connect(&self, stream: TcpStream, name: &str) -> io::Result<Stream> {
        let configs = self.configs()?;
        let name = configs.own.as_ref().map_or(name, |(own, _)| &own.name);
        let name =
            ServerName::try_from(name.trim_matches(['[', ']']).to_owned()).map_err(io::Error::other)?;
        let stream = TlsConnector::from(configs.client.clone()).connect(name, stream).await?;
        Ok(Either::Right(Box::new(stream.into())))
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<Accepted> {
        let configs = self.configs()?;
        let (own, config) =
            configs.own.as_ref().ok_or_else(|| io::Error::other("there is no certificate"))?;
        let stream = TlsAcceptor::from(config.clone()).accept(stream).await?;
        // The authority may vouch for other workloads too.
        let is_own = |shown| {
            let (shown, name) =
                (ParsedCertificate::try_from(shown).ok()?, own.name.as_str().try_into().ok()?);
            verify_server_name(&shown, &name).ok()
        };
        let is_broker =
            stream.get_ref().1.peer_certificates().and_then(|chain| is_own(chain.first()?)).is_some();
        Ok(Accepted { stream: Either::Right(Box::new(stream.into())), is_broker })
    }

    fn configs(&self) -> io::Result<Arc<Configs>> {
        match &*self.0 {
            Source::Files(followed) => Ok(followed.get()),
            Source::Given(configs) => {
                configs.lock().clone().ok_or_else(|| io::Error::other("there is no certificate yet"))
            }
        }
    }
}

impl std::fmt::Debug for Tls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Tls").field(&self.certificate()).finish()
    }
}

impl Certificate {
    /// Of the first certificate in `pem`.
    pub fn parse(pem: &[u8]) -> Result<Self> {
        let chain = chain(pem, "the certificate")?;
        let (_, parsed) = x509_parser::parse_x509_certificate(&chain[0]).map_err(fault("the certificate"))?;
        let names = parsed.subject_alternative_name().ok().flatten();
        let name = names.iter().flat_map(|names| &names.value.general_names).find_map(|name| match name {
            GeneralName::DNSName(name) => Some(name).filter(|name| ServerName::try_from(**name).is_ok()),
            _ => None,
        });
        let name = name.ok_or_else(|| {
            Error::invalid("the certificate has no DNS name, by which brokers know each other")
        })?;
        let validity = parsed.validity();
        let [valid_from, expires] = [validity.not_before, validity.not_after]
            .map(|time| Time(u64::try_from(time.timestamp()).unwrap_or(0) * 1000));
        Ok(Self { name: (*name).to_owned(), valid_from, expires })
    }
}

impl Configs {
    fn new(roots: RootCertStore, own: Option<[&[u8]; 2]>) -> Result<Self> {
        let (roots, provider) = (Arc::new(roots), Arc::new(aws_lc_rs::default_provider()));
        let client =
            ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
        let client = client.map_err(fault("TLS"))?.with_root_certificates(roots.clone());
        let (mut client, own) = match own {
            None => (client.with_no_client_auth(), None),
            Some([certificate, key]) => {
                let chain = chain(certificate, "the certificate")?;
                // The parser's own error could quote the key.
                let key = PrivateKeyDer::from_pem_slice(key)
                    .map_err(|_| Error::invalid("the key is not a private key in PEM"))?;
                let callers = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
                let callers = callers.allow_unauthenticated().build().map_err(fault("the CA"))?;
                // Every other broker would refuse it, with far less to say about why.
                let (now, unfit) = (
                    UnixTime::now(),
                    fault(
                        "the certificate must be from the CA, valid now, and for both server and client use",
                    ),
                );
                let algorithms = provider.signature_verification_algorithms.all;
                ParsedCertificate::try_from(&chain[0])
                    .and_then(|own| {
                        verify_server_cert_signed_by_trust_anchor(&own, &roots, &chain[1..], now, algorithms)
                    })
                    .and_then(|()| callers.verify_client_cert(&chain[0], &chain[1..], now))
                    .map_err(unfit)?;
                let mut server = ServerConfig::builder_with_provider(provider)
                    .with_safe_default_protocol_versions()
                    .map_err(fault("TLS"))?
                    .with_client_cert_verifier(callers)
                    .with_single_cert(chain.clone(), key.clone_key())
                    .map_err(fault("the key does not fit the certificate"))?;
                server.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
                let client = client.with_client_auth_cert(chain, key).map_err(fault("the key"))?;
                (client, Some((Certificate::parse(certificate)?, server.into())))
            }
        };
        client.alpn_protocols = vec![b"h2".into()];
        Ok(Self { client: client.into(), own })
    }
}

fn roots(pem: &[u8]) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    chain(pem, "the CA")?.into_iter().try_for_each(|root| roots.add(root)).map_err(fault("the CA"))?;
    Ok(roots)
}

/// The certificates in `pem`. Fails if there is none.
fn chain(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    chain
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| Error::invalid(format!("{what} is not a certificate in PEM")))
}

fn fault<E: std::fmt::Display>(what: &str) -> impl Fn(E) -> Error {
    move |error| Error::invalid(error.to_string()).about(what)
}
