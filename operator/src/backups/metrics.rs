//! The plans' metrics. They are read from the resources at each scrape, so a plan's series go with it.

use std::sync::Arc;

use kube::{ResourceExt, api::DynamicObject};
use millrace_crds::{BackupPlanSpec, BackupPlanStatus};
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use serde::Deserialize;

const GAUGES: [(&str, &str); 4] = [
    ("backup_last_success_timestamp_seconds", "The time of a plan's last backup, or 0 if it has none"),
    ("backup_plan_creation_timestamp_seconds", "When a plan was created"),
    ("backup_interval_seconds", "The time that a plan asks for between backups"),
    ("backup_failures", "A plan's Jobs that have failed since the last one that succeeded"),
];

pub fn register(registry: &mut Registry, plans: &[Arc<DynamicObject>]) {
    let families = GAUGES.map(|(name, help)| {
        let family = Family::<Vec<(&'static str, String)>, Gauge>::default();
        registry.register(name, help, family.clone());
        family
    });
    for plan in plans {
        let labels = vec![("plan", plan.name_any())];
        for (family, value) in families.iter().zip(values(plan).into_iter().flatten()) {
            family.get_or_create(&labels).set(value);
        }
    }
}

/// In the order of [`GAUGES`]. `None` if the spec does not decode.
fn values(plan: &DynamicObject) -> Option<[i64; 4]> {
    let spec = BackupPlanSpec::deserialize(&plan.data["spec"]).ok()?;
    let status = BackupPlanStatus::deserialize(&plan.data["status"]).unwrap_or_default();
    Some([
        status.last_backup.map_or(0, |backup| backup.time.0.as_second()),
        plan.metadata.creation_timestamp.as_ref()?.0.as_second(),
        spec.interval().as_secs().try_into().unwrap_or(i64::MAX),
        status.failures.unwrap_or(0).into(),
    ])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_gauge_shows_its_own_part_of_a_plan() {
        let plan = json!({
            "metadata": {"name": "hourly", "creationTimestamp": "1970-01-01T00:01:00Z"},
            "spec": {"to": {"url": "s3://backups"}},
            "status": {"lastBackup": {"time": "1970-01-01T00:02:00Z"}, "failures": 2},
        });
        let (mut registry, mut page) = (Registry::default(), String::new());
        register(&mut registry, &[Arc::new(serde_json::from_value(plan).unwrap())]);
        prometheus_client::encoding::text::encode(&mut page, &registry).unwrap();
        assert_eq!(
            Vec::from_iter(page.lines().filter(|line| !line.starts_with('#'))),
            [
                r#"backup_last_success_timestamp_seconds{plan="hourly"} 120"#,
                r#"backup_plan_creation_timestamp_seconds{plan="hourly"} 60"#,
                r#"backup_interval_seconds{plan="hourly"} 3600"#,
                r#"backup_failures{plan="hourly"} 2"#,
            ]
        );
    }
}
