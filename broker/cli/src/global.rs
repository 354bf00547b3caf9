//! The flags that every command takes.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use millrace_api::Name;
use millrace_client::{Client, ConnectOptions};

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// A broker or a sidecar
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "MILLRACE_SERVER",
        default_value = "http://127.0.0.1:7070"
    )]
    pub server: String,
    /// [default: the sidecar's or the token's own, or "default"]
    #[arg(short, long, global = true, value_parser = namespace)]
    pub namespace: Option<String>,
    /// For `kubectl millrace`. Unlike --namespace, it does not contradict a manifest that names another
    #[arg(long, global = true, hide = true, env = "MILLRACE_DEFAULT_NAMESPACE", value_parser = namespace)]
    default_namespace: Option<String>,
    #[arg(short = 'o', long = "output", global = true, value_name = "FORMAT", default_value = "text")]
    pub asked_output: Output,
    /// Set from `asked_output`, for the commands that print no manifests.
    #[arg(skip = Format::Text)]
    pub output: Format,
    /// A ServiceAccount token with the audience millrace, for brokers that ask for one
    #[arg(long, global = true, value_name = "FILE", env = "MILLRACE_TOKEN_FILE")]
    token_file: Option<PathBuf>,
    /// The authorities that vouch for the brokers [default: those that this machine trusts]
    #[arg(long, global = true, value_name = "FILE", env = "MILLRACE_CA_FILE")]
    ca_file: Option<PathBuf>,
    /// The name that the brokers' certificate must have [default: the host of --server]
    #[arg(long, global = true, value_name = "NAME", env = "MILLRACE_TLS_SERVER_NAME")]
    tls_server_name: Option<String>,
    /// The brokers' own certificate: what `serve` shows, and what administering them takes
    #[arg(long, global = true, value_name = "FILE", env = "MILLRACE_CERT_FILE", requires_all = ["key_file", "ca_file"])]
    cert_file: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, global = true, value_name = "FILE", env = "MILLRACE_KEY_FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
    #[arg(long, global = true, value_name = "FORMAT", env = "MILLRACE_LOG_FORMAT", default_value = "text")]
    pub log_format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Output {
    Text,
    Json,
    /// Manifests, from `get`
    Yaml,
}

impl Global {
    pub fn client(&self) -> millrace_api::Result<Client> {
        Ok(self.scoped(&Client::connect_with(self.server.trim(), &self.connect_options())?))
    }

    pub fn connect_options(&self) -> ConnectOptions {
        let mut options = ConnectOptions::default();
        (options.token_file, options.ca_file) = (self.token_file.clone(), self.ca_file.clone());
        options.tls_server_name.clone_from(&self.tls_server_name);
        options.certificate_files = self.cert_file.clone().zip(self.key_file.clone()).map(Into::into);
        options
    }

    /// `client`, in the namespace that was asked for.
    pub fn scoped(&self, client: &Client) -> Client {
        client.in_namespace(self.namespace().unwrap_or_default())
    }

    /// `None`: the caller's own.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref().or(self.default_namespace.as_deref())
    }
}

fn namespace(text: &str) -> millrace_api::Result<String> {
    Name::check_namespace(text).map(|()| text.to_owned())
}
