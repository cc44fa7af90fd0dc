//! Rules for the source itself.

use std::fs;
use std::path::Path;

#[test]
fn no_source_file_has_a_thousand_lines() {
    let (mut paths, mut seen) = (vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("..")], 0);
    while let Some(path) = paths.pop() {
        let is_ours = |name: &str| {
            !name.starts_with('.') && !["target", "node_modules", "vendor"].contains(&name)
        };
        let entries = fs::read_dir(&path).into_iter().flatten().flatten();
        paths.extend(
            entries.filter(|it| it.file_name().to_str().is_some_and(is_ours)).map(|it| it.path()),
        );
        if path
            .extension()
            .is_some_and(|extension| ["rs", "js", "css"].iter().any(|it| extension == *it))
        {
            seen += 1;
            let lines = fs::read_to_string(&path).unwrap().lines().count();
            assert!(lines < 1000, "{} has {lines} lines; split it by job", path.display());
        }
    }
    assert!(seen > 50, "the sources were not found");
}
