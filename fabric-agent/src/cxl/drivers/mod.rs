//! Checks against what others have written: recorded exchanges, QEMU, and the kernel's headers.

mod qemu;
mod vectors;

use std::fmt::Write;
use std::process::Command;

#[test]
#[ignore = "run by scripts/lab drivers"]
fn socket_and_ioctl_layouts_match_the_kernels_headers() {
    let headers = ["stddef.h", "sys/ioctl.h", "sys/socket.h", "linux/mctp.h", "linux/cxl_mem.h"];
    let mut source = headers.map(|it| format!("#include <{it}>\n")).concat();
    let assumptions = laneyard_cxl_sys::assumptions();
    assert_eq!(assumptions.len(), 19);
    for (expression, value) in assumptions {
        writeln!(source, "_Static_assert({expression} == {value}u, \"{expression}\");").unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("layouts.c");
    std::fs::write(&file, source).unwrap();
    let output = Command::new("cc").arg("-fsyntax-only").arg(file).output();
    let output = output.expect("this needs a C compiler, and linux-libc-dev");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
