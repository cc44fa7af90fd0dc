//! The migrations are embedded by a macro, which cannot tell Cargo about a new one.

fn main() {
    println!("cargo::rerun-if-changed=migrations");
}
