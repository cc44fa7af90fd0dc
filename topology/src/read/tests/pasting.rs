//! Text as people paste it reads the same as the clean file.

use super::*;

fn each_line(text: &str, change: impl Fn(&str) -> String) -> String {
    text.lines().map(|line| change(line) + "\n").collect()
}

fn ways(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let collapse = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut ways = vec![
        ("UTF-16LE", marked.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", marked.encode_utf16().flat_map(u16::to_be_bytes).collect()),
    ];
    let texts = [
        ("BOM and CRLF", marked),
        ("CR", text.replace('\n', "\r")),
        ("a recorded terminal", text.replace('\n', "\r\r\n")),
        ("double spacing", text.replace('\n', "\n\n")),
        ("no last line end", text.trim_end().to_owned()),
        ("spaces for tabs", text.replace('\t', "        ")),
        ("no-break spaces", text.replace(' ', "\u{a0}")),
        ("collapsed spaces", each_line(text, collapse)),
        ("indented", each_line(text, |line| format!("    {line}  "))),
        ("quoted", each_line(text, |line| format!("> > {line}"))),
        ("colours", each_line(text, |line| format!("\x1b[01;31m\x1b[K{line}\x1b[m"))),
        ("prompts", format!("\x1b]0;title\x07me@gpu-1:~$ sudo lspci\n{text}me@gpu-1:~$ ")),
        ("Markdown", format!("# Help\n\nMine says:\n\n```console\n$ run\n{text}```\nAny ideas?")),
    ];
    ways.extend(texts.map(|(way, text)| (way, text.into_bytes())));
    ways
}

#[test]
fn every_way_of_saving_gives_the_same_machine() {
    assert_eq!(read(dump(256).replace('\n', "\r")), read(dump(256)));
    for text in [LISTING, TREE, HWLOC, NCCL, &dump(4096), &format!("{TREE}{GDSCHECK}")] {
        let clean = read(text);
        for (way, bytes) in ways(text) {
            assert_eq!(read_capture(&bytes).as_ref(), Ok(&clean), "{way}");
        }
    }
}

#[test]
fn a_tree_keeps_its_columns_when_spaces_become_tabs() {
    let margin = format!(" |{}", " ".repeat(43));
    assert!(TREE.contains(&margin));
    assert_eq!(read(TREE.replace(&margin, " |\t\t\t\t\t     ")), read(TREE));
}

#[test]
fn a_page_of_several_commands_is_one_machine() {
    let stray = lines_where(LISTING, |line| line.contains("ACSCtl"));
    let switch = selection(&["16:00.0"]);
    let page = format!(
        "## Tree\n```\n{TREE}```\n## Details\n```\n{}```\n```\n{}\n```\n```\n{stray}```\n",
        selection(&[GPU, FAR_GPU]),
        switch.trim_end(),
    );
    let machine = read(page).machine;
    assert_eq!(function(&machine, GPU), function(&super::machine(LISTING), GPU));
    assert_eq!(classes(&machine, [DRIVE, FAR_GPU]), [PathClass::Pix, PathClass::Sys]);
    assert_eq!(function(&machine, "16:00.0").acs, None, "the ACS lines are another command's");
}

#[test]
fn names_cannot_drive_a_terminal() {
    let listing = "19:00.0 3D controller: Evil\x1b[2J\x07\u{9b}\u{202e} GPU\n";
    let xml = HWLOC.replace("GH100 [H100 PCIe]", "Evil&#27;&#7;&#x9b;&#x202e; GPU");
    for text in [listing, &xml] {
        assert_eq!(function(&read(text).machine, GPU).name.as_deref(), Some("Evil GPU"));
    }
}
