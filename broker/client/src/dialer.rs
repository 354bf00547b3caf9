//! How a client proves who it is, and whom it trusts.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::future::BoxFuture;
use http::{HeaderValue, Uri};
use millrace_api::{Error, Result, excerpt};
use millrace_trust::{Followed, Stream, Tls};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

const CONNECT_WITHIN: Duration = Duration::from_secs(2);

/// TLS and a token, for [`Client::connect_with`](crate::Client::connect_with). Each file is read again when it changes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ConnectOptions {
    /// The certificate authorities that vouch for the brokers, in PEM. Default: those that the machine trusts.
    pub ca_file: Option<PathBuf>,
    /// A file with a ServiceAccount token whose audience is `millrace`.
    pub token_file: Option<PathBuf>,
    /// The name that the brokers' certificate must have. Default: the host of the URL.
    pub tls_server_name: Option<String>,
    /// The brokers' own certificate and its key, which the admin API asks for.
    #[doc(hidden)]
    pub certificate_files: Option<[PathBuf; 2]>,
}

/// Opens a connection on a simulated network.
pub type Dial = fn(Uri) -> BoxFuture<'static, io::Result<Box<dyn Io>>>;

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// Opens connections, and holds the credentials that they use. Cloning is cheap.
#[derive(Clone, Default)]
pub struct Dialer {
    /// With the name that every broker must go by, wherever it is dialled.
    tls: Option<(Tls, Arc<str>)>,
    token: Option<Arc<Followed<HeaderValue>>>,
    /// Takes the place of TCP.
    pub simulated: Option<Dial>,
}

impl ConnectOptions {
    #[doc(hidden)]
    pub fn tls(&self) -> Result<Option<Tls>> {
        let own = self.certificate_files.as_ref().map(|files| files.each_ref().map(PathBuf::as_path));
        match &self.ca_file {
            None if own.is_some() => Err(Error::invalid("a certificate needs the file of its CA too")),
            file => file.as_ref().map(|file| Tls::from_files(file, own)).transpose(),
        }
    }
}

impl Dialer {
    pub fn new(seed: &Uri, options: &ConnectOptions) -> Result<Self> {
        let token = options.token_file.as_deref().map(follow_token).transpose()?.map(Arc::new);
        if seed.scheme_str() != Some("https") {
            return Ok(Self { tls: None, token, simulated: None });
        }
        let tls = options.tls()?.map_or_else(Tls::of_system, Ok)?;
        let name = options.tls_server_name.as_deref().or(seed.host()).unwrap_or_default();
        Ok(Self { tls: Some((tls, name.trim_matches(['[', ']']).into())), token, simulated: None })
    }

    /// For whoever has the brokers' own certificate, if they have one.
    pub fn of_broker(tls: Option<Tls>) -> Self {
        Self { tls: tls.map(|tls| (tls, "".into())), ..Self::default() }
    }

    pub fn simulated(dial: Dial) -> Self {
        Self { simulated: Some(dial), ..Self::default() }
    }

    /// The `Authorization` header.
    pub fn token(&self) -> Option<HeaderValue> {
        Some(HeaderValue::clone(&self.token.as_ref()?.get()))
    }

    pub async fn dial(self, to: Uri) -> io::Result<Stream> {
        let port = to.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 });
        let dial = async {
            let stream =
                TcpStream::connect((to.host().unwrap_or_default().trim_matches(['[', ']']), port)).await?;
            stream.set_nodelay(true)?;
            match &self.tls {
                Some((tls, name)) => tls.connect(stream, name).await,
                None if self.token.is_some() && !stream.peer_addr()?.ip().to_canonical().is_loopback() => {
                    Err(io::Error::other("a token goes beyond loopback only over TLS: use an https:// URL"))
                }
                None => Ok(Stream::Left(stream)),
            }
        };
        tokio::time::timeout(CONNECT_WITHIN, dial).await?
    }
}

/// Parses a server's URL. One without a scheme means plain HTTP.
pub fn parse_url(url: &str) -> Result<Uri> {
    let full = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
    let is_server = |uri: &Uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.host().is_some_and(|host| !host.is_empty())
            && uri.path() == "/"
    };
    full.parse().ok().filter(is_server).ok_or_else(|| {
        Error::invalid(format!("{:?} is not a server's URL, such as http://127.0.0.1:7070", excerpt(url)))
    })
}

fn follow_token(file: &Path) -> Result<Followed<HeaderValue>> {
    Followed::new(vec![file.to_owned()], |files| {
        let token = Some(files[0].trim_ascii())
            .filter(|token| !token.is_empty() && token.iter().all(u8::is_ascii_graphic));
        let header = token.and_then(|token| HeaderValue::from_bytes(&[b"Bearer ", token].concat()).ok());
        let mut header =
            header.ok_or_else(|| Error::invalid("the file must hold a token, and nothing else"))?;
        header.set_sensitive(true);
        Ok(header)
    })
}
