//! Clients that real generators make of `docs/openapi.yaml` publish, receive and ack.
//!
//! `scripts/setup clients` installs the generators, in the versions that `python/` and `typescript/` pin.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use millrace_tests::{Broker, manifest::pair, repository, run, skip};
use tempfile::TempDir;
use tokio::process::Command;

/// Where the generator for this language is installed. Without it, the test is skipped.
fn installed(language: &str) -> Option<PathBuf> {
    let default = || PathBuf::from(env::var_os("HOME").unwrap()).join(".cache/millrace");
    let folder =
        env::var_os("MILLRACE_CACHE").map_or_else(default, PathBuf::from).join("clients").join(language);
    if !folder.join("installed").exists() {
        skip(&format!("the generator of {language} clients is not installed: run `scripts/setup clients`"));
        return None;
    }
    Some(folder)
}

/// A folder with `openapi.yaml` and the app.
fn project(language: &str, app: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::copy(repository().join("docs/openapi.yaml"), folder.path().join("openapi.yaml")).unwrap();
    fs::copy(repository().join("tests/tests/clients").join(language).join(app), folder.path().join(app))
        .unwrap();
    folder
}

/// `arguments` are split at spaces.
fn command(program: impl AsRef<Path>, arguments: &str, project: &TempDir) -> Command {
    let mut command = Command::new(program.as_ref());
    command.args(arguments.split(' ')).current_dir(project);
    command
}

/// The app publishes two messages to `t`, and acks them in `s`.
async fn assert_publishes_and_acks(mut app: Command) {
    let broker = Broker::start(&pair("", "")).await;
    run(app.env("MILLRACE_SERVER", &broker.url), "").await.ok();
    assert_eq!(broker.topic("t").await["messages"], 2);
    assert_eq!(broker.subscription("s").await["backlog"], 0);
}

#[tokio::test]
async fn a_generated_python_client_publishes_receives_and_acks() {
    let Some(tools) = installed("python").map(|folder| folder.join("bin")) else { return };
    let project = project("python", "app.py");
    let arguments = "generate --path openapi.yaml --meta none --output-path millrace";
    let mut generate = command(tools.join("openapi-python-client"), arguments, &project);
    // It formats its output with the ruff on PATH.
    let generated = run(generate.env("PATH", &tools), "").await;
    let warnings = generated.stderr.clone() + &generated.ok();
    assert!(!warnings.contains("will not be generated"), "{warnings}");
    assert_publishes_and_acks(command(tools.join("python"), "app.py", &project)).await;
}

#[tokio::test]
async fn a_generated_typescript_client_compiles_and_publishes_receives_and_acks() {
    let Some(modules) = installed("typescript").map(|folder| folder.join("node_modules")) else { return };
    let project = project("typescript", "app.mts");
    symlink(&modules, project.path().join("node_modules")).unwrap();
    for (program, arguments) in [
        ("openapi-typescript", "openapi.yaml --output millrace.d.ts"),
        ("tsc", "--strict --module nodenext --target es2022 app.mts"),
    ] {
        run(&mut command(modules.join(".bin").join(program), arguments, &project), "").await.ok();
    }
    assert_publishes_and_acks(command("node", "app.mjs", &project)).await;
}
