//! A real S3 server: SeaweedFS, with one empty bucket.

use std::{
    net::SocketAddr,
    path::Path,
    process::{Child, Command},
    time::{Duration, Instant},
};

use serde_json::json;
use tempfile::TempDir;

use crate::{PATIENCE, free_address};

pub const ACCESS_KEY: &str = "test-access-key";
pub const SECRET_KEY: &str = "test-secret-key";

/// Killed when it is dropped.
pub struct S3 {
    pub address: SocketAddr,
    process: Child,
    dir: TempDir,
}

impl S3 {
    pub fn start() -> Self {
        Self::start_with(|weed| Command::new(weed), &free_address().ip().to_string())
    }

    /// `command` runs the program that it is given, perhaps in another network namespace, where `ip` is local. Returns
    /// once the bucket `backups` takes writes.
    pub fn start_with(command: impl Fn(&Path) -> Command, ip: &str) -> Self {
        let (dir, port) = (TempDir::new().unwrap(), || free_address().port());
        let credentials = json!([{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]);
        let identity = json!({"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]});
        std::fs::write(dir.path().join("s3.json"), json!({"identities": [identity]}).to_string()).unwrap();
        let (s3, filer, folder) = (port(), port(), dir.path().display());
        let mut server = command(Path::new("weed"));
        server.args(["server", "-s3", "-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0"]);
        server.args(["-volume.minFreeSpace=0", "-volume.max=100", "-master.volumeSizeLimitMB=256"]);
        server.args([format!("-ip={ip}"), format!("-dir={folder}"), format!("-s3.config={folder}/s3.json")]);
        server.args(["s3", "filer"].map(|part| format!("-{part}.localSocket={folder}/{part}.sock")));
        for (part, http) in [("s3", s3), ("filer", filer), ("master", port()), ("volume", port())] {
            server.args([format!("-{part}.port={http}"), format!("-{part}.port.grpc={}", port())]);
        }
        let log = std::fs::File::create(dir.path().join("log")).unwrap();
        let process =
            server.stdout(log.try_clone().unwrap()).stderr(log).spawn().expect("run `scripts/setup test`");
        let this = Self { address: format!("{ip}:{s3}").parse().unwrap(), process, dir };

        let deadline = Instant::now() + PATIENCE;
        for (method, path) in [("PUT", "backups"), ("PUT", "backups/probe"), ("DELETE", "backups/probe")] {
            let mut curl = command(Path::new("curl"));
            curl.args([
                "--fail",
                "--silent",
                "--max-time",
                "5",
                "--noproxy",
                "*",
                "--aws-sigv4",
                "aws:amz:us-east-1:s3",
            ]);
            curl.args([
                "--user",
                &format!("{ACCESS_KEY}:{SECRET_KEY}"),
                "--header",
                "x-amz-content-sha256: UNSIGNED-PAYLOAD",
            ]);
            curl.args(["--request", method, &format!("http://{}/{path}", this.address)]);
            curl.args(["--data", "probe"].iter().filter(|_| (method, path) == ("PUT", "backups/probe")));
            while !curl.output().unwrap().status.success() {
                let log = || std::fs::read_to_string(this.dir.path().join("log")).unwrap();
                assert!(Instant::now() < deadline, "SeaweedFS does not start: {}", log());
                std::thread::sleep(Duration::from_millis(100));
            }
        }
        this
    }

    /// With static credentials, so that no client asks a cloud's metadata address.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        vec![
            ("AWS_ENDPOINT", format!("http://{}", self.address)),
            ("AWS_ALLOW_HTTP", "true".into()),
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY.into()),
            ("AWS_SECRET_ACCESS_KEY", SECRET_KEY.into()),
        ]
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
