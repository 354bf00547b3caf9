use millrace_api::proto::admin::resource::Config;
use millrace_crds::manifest::Manifests;

const CLEAN: &str = "\
apiVersion: millrace.dev/v1
kind: Topic
metadata:
  name: orders
spec:
  partitions: 3
  maxMessageBytes: 1000000
---
apiVersion: millrace.dev/v1
kind: Subscription
metadata:
  name: shipping
spec:
  topicRef:
    name: orders
  paused: true
";

const TOPIC_JSON: &str = r#"{"apiVersion": "millrace.dev/v1", "kind": "Topic", "metadata": {"name": "orders"},
	"spec": {"partitions": 3, "maxMessageBytes": "1M"}}"#;
const SUBSCRIPTION_JSON: &str = r#"{"apiVersion": "millrace.dev/v1", "kind": "Subscription",
	"metadata": {"name": "shipping"}, "spec": {"topicRef": {"name": "orders"}, "paused": true}}"#;

fn read(bytes: impl AsRef<[u8]>) -> Result<Manifests, String> {
    let mut manifests = Manifests::default();
    manifests.add("shop.yaml", bytes.as_ref()).map(|()| manifests).map_err(|error| error.to_string())
}

#[test]
fn manifests_as_people_save_them_mean_the_same() {
    let utf16 = |order: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(order).collect::<Vec<_>>()
    };
    let texts = [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "  \n").trim_end().to_owned(),
        format!("\u{feff}{}", CLEAN.replace("---\n", "---\n\u{feff}")),
        format!("---\n# Source: chart/empty.yaml\n---\n{CLEAN}---\n...\n"),
        CLEAN.replace(
            "name: orders\nspec",
            "name: orders\n  creationTimestamp: null\nstatus: {observedGeneration: 1}\nspec",
        ),
        CLEAN.replace("paused: true", "paused: yes\n  filter:"),
        CLEAN.replace("1000000", "1e6").replace("partitions: 3", "<<: {partitions: 3}"),
        CLEAN
            .replace("name: shipping", "name: shipping\n  labels: {topic: &topic orders}")
            .replace("    name: orders", "    name: *topic"),
        format!("{TOPIC_JSON}{SUBSCRIPTION_JSON}"),
        format!(r#"{{"apiVersion": "v1", "kind": "List", "items": [{TOPIC_JSON}, {SUBSCRIPTION_JSON}]}}"#),
    ];
    let expected = read(CLEAN).unwrap().resources();
    assert_eq!(expected.len(), 2);
    for bytes in
        texts.map(String::into_bytes).into_iter().chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)])
    {
        assert_eq!(
            read(&bytes).map(|read| read.resources()),
            Ok(expected.clone()),
            "{:?}",
            String::from_utf8_lossy(&bytes)
        );
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (right, wrong, expected) in [
        ("partitions: 3", "partitons: 3", "shop.yaml:6: spec.partitons: there is no such field"),
        ("partitions: 3", "partitions: 300", "shop.yaml:6: spec.partitions: must be from 1 to 256"),
        ("partitions: 3", "partitions: three", "shop.yaml:6: spec.partitions: invalid type"),
        ("partitions: 3", "partitions: 3\n  partitions: 4", "shop.yaml:7: this is not valid YAML"),
        ("  partitions: 3", "\tpartitions: 3", "shop.yaml:6: this is not valid YAML"),
        (
            "partitions: 3",
            "tiers:\n  - name: gold\n    wieght: 2",
            "shop.yaml:8: spec.tiers.0.wieght: there is no such field",
        ),
        ("1000000", "17Mi", "shop.yaml:7: spec.maxMessageBytes: must be from 1 byte to 16Mi"),
        ("name: shipping", "name: Shipping", "shop.yaml:12: metadata.name: \"Shipping\" is not a valid name"),
        ("kind: Subscription", "kind: Subscriptoin", "shop.yaml:10: kind must be"),
        ("millrace.dev/v1", "millrace.io/v1", "shop.yaml:1: apiVersion must be millrace.dev/v1"),
        ("topicRef", "topic", "shop.yaml:14: spec.topic: there is no such field"),
        (
            "paused: true",
            "delivery: keyed",
            "shop.yaml:16: spec.delivery: unknown value `keyed`, expected one of",
        ),
        ("paused: true", "start: yesterday", "shop.yaml:16: spec.start: \"yesterday\" is not"),
    ] {
        let error = read(CLEAN.replace(right, wrong)).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
    assert!(read(b"# fine\n# Z\xfcrich\n").unwrap_err().starts_with("shop.yaml:2: this is not UTF-8"));
    let second = read(format!("{TOPIC_JSON}\n{}", SUBSCRIPTION_JSON.replace("paused", "pause"))).unwrap_err();
    assert!(second.starts_with("shop.yaml:4: spec.pause:"), "{second}");
}

#[test]
fn durations_need_a_unit() {
    let with = |deadline| read(CLEAN.replace("paused: true", &format!("ackDeadline: {deadline}")));
    for (text, millis) in [("7d", 604_800_000), ("1.5h", 5_400_000), ("60m", 3_600_000)] {
        let config = with(text).unwrap().resources().pop().unwrap().config;
        assert!(matches!(config, Some(Config::Subscription(config)) if config.ack_deadline_ms == millis));
    }
    for text in ["7", "-1s", "7 days"] {
        assert!(
            with(text)
                .unwrap_err()
                .starts_with(&format!("shop.yaml:16: spec.ackDeadline: \"{text}\" is not a duration"))
        );
    }
}

#[test]
fn what_is_passed_over_is_said() {
    let manifests = read(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\n---\n\
         apiVersion: pubsub.example.com/v1\nkind: Topic\nmetadata: {name: theirs}\n---\n\
         apiVersion: millrace.dev/v1\nkind: ConsumerGroup\nmetadata: {name: shipping}\n\
         spec:\n  subscriptionRef: {name: shipping}\n  template: {spec: {containers: []}}\n",
    )
    .unwrap();
    assert_eq!(manifests.resources().len(), 1);
    let notes: Vec<_> = manifests.notes.iter().map(ToString::to_string).collect();
    let expected = [
        "shop.yaml:1: passing over ConfigMap \"settings\": it is not a Millrace resource, with the apiVersion \"v1\"",
        "shop.yaml:5: passing over Topic \"theirs\": it is not a Millrace resource, with the apiVersion \"pubsub.example.com/v1\"",
        "shop.yaml:14: spec.template: passed over, since it needs Kubernetes",
    ];
    assert_eq!(notes, expected);
}

#[test]
fn a_backup_plan_is_checked_and_passed_over() {
    let plan = "apiVersion: millrace.dev/v1\nkind: BackupPlan\nmetadata: {name: hourly}\n\
                spec: {to: {url: 's3://backups'}, every: 1h}\n";
    let manifests = read(plan).unwrap();
    assert!(manifests.resources().is_empty());
    assert!(manifests.notes[0].text.starts_with("passing over BackupPlan \"hourly\": only Kubernetes"));
    let error = read(plan.replace("every", "evry")).unwrap_err();
    assert_eq!(error, "shop.yaml:4: spec.evry: there is no such field");
}

#[test]
fn a_brokers_complaint_is_traced_to_its_line() {
    let remark = read(CLEAN).unwrap().locate("topic default/orders: partitions: cannot change").unwrap();
    assert_eq!(remark.line, Some(6));
}

#[test]
fn documents_that_would_exhaust_memory_or_stack_are_refused() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        bomb += &format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 8].join(", "));
    }
    for text in [bomb, "[".repeat(100_000), "{\"a\":".repeat(100_000)] {
        assert!(read(text).unwrap_err().contains("this is not valid YAML"));
    }
}

#[test]
fn an_erasure_without_a_value_does_not_pass_for_one_that_is_on() {
    let error = read(CLEAN.replace("  partitions: 3\n", "  erasure:\n")).unwrap_err();
    assert!(error.starts_with("shop.yaml:6: spec.erasure"), "{error}");
}

#[test]
fn a_no_break_space_that_breaks_the_syntax_is_named() {
    let error = read(CLEAN.replacen("kind: ", "kind:\u{a0}", 1)).map(drop).unwrap_err();
    assert!(error.contains("has a no-break space"), "{error}");
}

#[test]
fn a_comment_in_json_is_named() {
    let json =
        "{\n\"apiVersion\": \"millrace.dev/v1\",\n\"kind\": \"Topic\",\n\"metadata\": {\"name\": \"a\"}\n}";
    read(json).unwrap();
    read(json.replace("\"a\"", "\"a\", \"annotations\": {\"source\": //shop/orders}")).unwrap();
    for (line, commented) in [
        (1, format!("// The shop\n{json}")),
        (3, json.replace("\"Topic\",", "\"Topic\", // for now")),
        (4, json.replace("\"a\"", "\"é\" /* for now */").replace('\n', "\r\n")),
    ] {
        let error = read(commented).map(drop).unwrap_err();
        assert!(error.starts_with(&format!("shop.yaml:{line}: JSON has no comments")), "{error}");
    }
}

#[test]
fn unknown_types_are_allowed_and_expired_messages_dropped_unless_a_manifest_says_otherwise() {
    let with = |unknown_types: &str, on_expired: &str| {
        let text = CLEAN
            .replace("partitions: 3", &format!("partitions: 3\n  unknownTypes: {unknown_types}"))
            .replace("paused: true", &format!("paused: true\n  onExpired: {on_expired}"));
        read(text).unwrap().resources()
    };
    assert_eq!(with("Allow", "Drop"), read(CLEAN).unwrap().resources());
    let strict = with("Refuse", "DeadLetter");
    assert!(matches!(&strict[0].config, Some(Config::Topic(config)) if config.refuse_unknown_types));
    assert!(matches!(&strict[1].config, Some(Config::Subscription(config)) if config.dead_letter_expired));
}
