//! Running `simulate`.

use std::process::Command;

use millrace_probes::BUG_VARIABLE;

pub struct Run {
    pub is_clean: bool,
    pub printed: String,
}

pub fn simulate(args: &str, log: Option<&str>) -> Run {
    // `make test-simulation` names an optimised build.
    let binary = std::env::var_os("MILLRACE_SIMULATE").unwrap_or(env!("CARGO_BIN_EXE_simulate").into());
    let mut command = Command::new(binary);
    command.args(args.split(' ')).env_remove("MILLRACE_LOG").env_remove(BUG_VARIABLE);
    let output = command.envs(log.map(|level| ("MILLRACE_LOG", level))).output().unwrap();
    assert_eq!(output.stderr.is_empty(), log.is_none(), "{}", output.stderr.escape_ascii());
    Run { is_clean: output.status.success(), printed: String::from_utf8(output.stdout).unwrap() }
}

impl Run {
    /// What follows `label` on its line.
    pub fn value(&self, label: &str) -> &str {
        let found = self.printed.lines().find_map(|line| line.strip_prefix(label));
        found.unwrap_or_else(|| panic!("no {label:?} in\n{}", self.printed))
    }
}
