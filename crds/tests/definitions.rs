use std::fs;

use serde_json::Value;

#[test]
fn the_committed_files_are_what_the_types_give() {
    for (path, text) in millrace_crds::generated() {
        let committed = fs::read_to_string(format!("../{path}")).unwrap_or_default();
        assert!(committed == text, "{path} is out of date: run `make crds`");
    }
}

#[test]
fn the_api_server_adds_no_default_to_the_spec_of_a_schema_or_a_backup_plan() {
    let files = millrace_crds::generated();
    for path in ["crds/schemas.yaml", "crds/backupplans.yaml"] {
        let (_, text) = files.iter().find(|(name, _)| name == path).unwrap();
        let definition: Value = serde_saphyr::from_str(text).unwrap();
        let spec = &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        assert!(spec["properties"].is_object(), "{path}");
        assert!(!spec.to_string().contains(r#""default":"#), "{path}: {spec}");
    }
}
