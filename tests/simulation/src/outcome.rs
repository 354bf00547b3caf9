//! What one seed has done and found, and the sum over several.

use std::collections::BTreeMap;

use millrace_probes::RarePath;
use millrace_workload::{Finding, Wrong};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const FINDINGS_SHOWN: usize = 3;

type Counts = BTreeMap<String, u64>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// A hash of what the clients saw and when, and of the row keys that the replicas hold at the end.
    pub digest: u64,
    pub seconds: u64,
    pub messages: u64,
    pub faults: Counts,
    pub rare_paths: Counts,
    pub findings: Vec<String>,
}

#[derive(Default)]
pub struct Summary {
    total: Outcome,
    digests: BTreeMap<u64, u64>,
    failed: Vec<u64>,
}

impl Outcome {
    pub fn crashed(cause: String) -> Self {
        let mut outcome = Self::default();
        outcome.find([(Wrong::Crashed, cause)]);
        outcome
    }

    pub fn find(&mut self, findings: impl IntoIterator<Item = Finding>) {
        self.findings.extend(findings.into_iter().map(|(wrong, detail)| format!("{wrong:?}: {detail}")));
    }

    pub fn digest(&mut self, bytes: &[u8]) {
        self.digest = xxh3_64_with_seed(bytes, self.digest);
    }

    /// Prints the outcome as JSON for the parent process, and exits.
    pub fn print_and_exit(self) -> ! {
        println!("{}", serde_json::to_string(&self).unwrap());
        std::process::exit(0)
    }
}

impl Summary {
    /// Adds a seed's outcome to the totals, and prints its first findings at once.
    pub fn add(&mut self, seed: u64, outcome: Outcome) {
        outcome.findings.iter().take(FINDINGS_SHOWN).for_each(|finding| println!("seed {seed}: {finding}"));
        self.failed.extend((!outcome.findings.is_empty()).then_some(seed));
        self.digests.insert(seed, outcome.digest);
        self.total.seconds += outcome.seconds;
        self.total.messages += outcome.messages;
        for (sums, counts) in
            [(&mut self.total.faults, outcome.faults), (&mut self.total.rare_paths, outcome.rare_paths)]
        {
            counts.into_iter().for_each(|(name, count)| *sums.entry(name).or_default() += count);
        }
    }

    /// Prints the summary. Returns whether no seed failed and, with `needs_every_path`, every rare path was reached.
    pub fn print(mut self, needs_every_path: bool) -> bool {
        self.digests.values().for_each(|digest| self.total.digest(&digest.to_le_bytes()));
        let Outcome { digest, seconds, messages, faults, rare_paths, .. } = &self.total;
        println!("seeds: {}, with {seconds} simulated seconds", self.digests.len());
        println!("faults struck: {}", faults.values().sum::<u64>());
        faults.iter().for_each(|(name, count)| println!("{count:>10}  {name}"));
        println!("rare paths reached:");
        let count = |path: &RarePath| rare_paths.get(path.name()).copied().unwrap_or(0);
        RarePath::ALL.iter().for_each(|path| println!("{:>10}  {}", count(path), path.name()));
        println!("messages checked: {messages}");
        println!("digest: {digest:016x}");

        let missed = Vec::from_iter(RarePath::ALL.iter().filter(|path| needs_every_path && count(path) == 0));
        missed.iter().for_each(|path| println!("never reached: {}", path.name()));
        self.failed.sort_unstable();
        if let Some(first) = self.failed.first() {
            println!(
                "failed seeds: {:?}. Replay one with `MILLRACE_LOG=info make simulate SEED={first}`",
                self.failed
            );
        }
        self.failed.is_empty() && missed.is_empty()
    }
}
