//! The compiler knows only of the files that were embedded last time, and not of new ones.

fn main() {
    println!("cargo::rerun-if-changed=migrations");
    // A debug build embeds no console, and need not be made again when that changes.
    if std::env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").is_none() {
        println!("cargo::rerun-if-changed=../web-ui/src");
    }
}
