//! Dividing the command line between `kubectl` and `millrace`.

use std::ffi::OsString;

/// The flags of `kubectl` that choose the cluster and the user. Each takes a value.
const OF_KUBECTL: [&str; 6] = ["--kubeconfig", "--context", "--cluster", "--user", "--as", "--as-group"];
const ABOUT_ITSELF: [&str; 4] = ["-h", "--help", "-V", "--version"];

#[derive(Debug, Default, PartialEq)]
pub struct Arguments {
    pub for_kubectl: Vec<OsString>,
    pub for_millrace: Vec<OsString>,
    /// The value of `-n` or `--namespace`. That flag also stays in `for_millrace`.
    pub namespace: Option<String>,
    pub needs_cluster: bool,
}

impl Arguments {
    pub fn parse(mut words: impl Iterator<Item = OsString>) -> Self {
        let (mut parsed, mut asks_about_itself) = (Self::default(), false);
        while let Some(word) = words.next() {
            let text = word.to_string_lossy().into_owned();
            let (flag, value) =
                text.split_once('=').map_or((&*text, None), |(flag, value)| (flag, Some(value)));
            let renames_topic = flag == "--as" && restores_a_topic(&parsed.for_millrace);
            let for_kubectl = OF_KUBECTL.contains(&flag) && !renames_topic;
            let list = if for_kubectl { &mut parsed.for_kubectl } else { &mut parsed.for_millrace };
            list.push(word);
            match (flag, value) {
                ("--", None) => list.extend(&mut words),
                (_, None) if for_kubectl => list.extend(words.next()),
                ("-n" | "--namespace", Some(value)) => parsed.namespace = Some(value.into()),
                ("-n" | "--namespace", None) => {
                    let value = words.next();
                    parsed.namespace = value.as_ref().map(|value| value.to_string_lossy().into());
                    list.extend(value);
                }
                (_, None) if flag.starts_with("-n") => parsed.namespace = Some(flag[2..].into()),
                _ => asks_about_itself |= ABOUT_ITSELF.contains(&flag),
            }
        }
        let first = parsed.for_millrace.first();
        parsed.needs_cluster =
            !asks_about_itself && first.is_some_and(|first| first != "help" && first != "completions");
        parsed
    }
}

/// Whether `words` have come to a `--topic` of `restore`. From there on, `--as` gives a topic's new name.
fn restores_a_topic(words: &[OsString]) -> bool {
    words
        .iter()
        .map(|word| word.to_string_lossy())
        .skip_while(|word| word != "restore")
        .any(|word| word == "--topic" || word.starts_with("--topic="))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Arguments {
        Arguments::parse(line.split_whitespace().map(Into::into))
    }

    #[test]
    fn the_namespace_is_found_however_it_is_written() {
        for flag in ["-n shop", "-nshop", "-n=shop", "--namespace shop", "--namespace=shop"] {
            let parsed = parse(&format!("status {flag}"));
            assert_eq!(parsed.namespace.as_deref(), Some("shop"), "{flag}");
            assert_eq!(parsed.for_millrace.join(" ".as_ref()), *format!("status {flag}"));
        }
    }

    #[test]
    fn kubectl_gets_its_own_flags_but_nothing_after_two_dashes() {
        let parsed = parse("--context prod publish t --as=ada -- --user -nx --help");
        assert_eq!(parsed.for_kubectl, ["--context", "prod", "--as=ada"]);
        assert_eq!(parsed.for_millrace, ["publish", "t", "--", "--user", "-nx", "--help"]);
        assert_eq!((parsed.namespace, parsed.needs_cluster), (None, true));
    }

    #[test]
    fn the_new_name_of_a_restored_topic_is_not_taken_for_a_user() {
        for topics in ["--topic shop/orders --as copy", "--topic=shop/orders --as=copy"] {
            let parsed = parse(&format!("restore --as ada {topics}"));
            assert_eq!(parsed.for_kubectl, ["--as", "ada"]);
            assert_eq!(parsed.for_millrace.join(" ".as_ref()), *format!("restore {topics}"));
        }
        assert_eq!(parse("backup create --topic shop/orders --as ada").for_kubectl, ["--as", "ada"]);
    }

    #[test]
    fn help_needs_no_cluster() {
        for line in ["", "help status", "status --help", "--version", "completions bash"] {
            assert!(!parse(line).needs_cluster, "{line}");
        }
    }
}
