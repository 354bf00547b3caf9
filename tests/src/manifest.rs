//! Manifests, each with its `spec` given as the inside of a YAML flow mapping.

pub fn topic(name: &str, spec: &str) -> String {
    resource("Topic", name, spec)
}

pub fn subscription(name: &str, topic: &str, spec: &str) -> String {
    resource("Subscription", name, &format!("topicRef: {{name: {topic}}}, {spec}"))
}

pub fn group(name: &str, subscription: &str, spec: &str) -> String {
    resource("ConsumerGroup", name, &format!("subscriptionRef: {{name: {subscription}}}, {spec}"))
}

pub fn schema(name: &str, topic: &str, spec: &str) -> String {
    resource("Schema", name, &format!("topicRef: {{name: {topic}}}, {spec}"))
}

/// The topic `t` and its subscription `s`.
pub fn pair(topic_spec: &str, subscription_spec: &str) -> String {
    topic("t", topic_spec) + &subscription("s", "t", subscription_spec)
}

pub fn resource(kind: &str, name: &str, spec: &str) -> String {
    format!("---\napiVersion: millrace.dev/v1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n")
}
