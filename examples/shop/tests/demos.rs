//! How the demos are started.

const MAKEFILE: &str = include_str!("../../../Makefile");

/// The demos report how long tenants wait, which is many times as long on an unoptimised broker.
#[test]
fn both_demos_run_an_optimised_build() {
    for target in ["demo", "demo-kubernetes"] {
        let (_, rest) = MAKEFILE.split_once(&format!("\n{target}:")).unwrap();
        let (recipe, _) = rest.split_once("\n\n").unwrap();
        assert!(recipe.contains("cargo build --release"), "{recipe}");
        assert!(
            recipe.contains(&format!(r#"examples/shop/{target} "$$CARGO_TARGET_DIR/release""#)),
            "{recipe}"
        );
    }
}
