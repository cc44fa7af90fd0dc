//! Stage-in by itself.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use super::{Lab, assert_same, write_noise};

const MIB: usize = 1 << 20;

fn stage(lab: &Lab, mount: &str) -> Value {
    lab.job("stage", json!("lake/set"), mount, (0, 1))
}

#[test]
#[ignore = "needs SeaweedFS; run scripts/lab storage"]
fn many_keys_empty_objects_and_odd_names_arrive_and_only_changes_are_fetched_again() {
    let lab = Lab::start();
    // None has a backslash, which SeaweedFS would store as a slash.
    let odd = [
        "a b",
        "a+b",
        "100%",
        "%2F",
        "q?x=1&y#z",
        "データ/é",
        "-rf",
        "'\"$(x)",
        "<&>",
        "..a",
        "a:b",
        "[1]*",
    ];
    let names = (0..1100).map(|it| format!("class-{}/{it}", it % 7)).chain(odd.map(str::to_owned));
    names.zip(0..).for_each(|(name, size)| write_noise(&lab.site, &format!("set/{name}"), size));
    write_noise(&lab.site, "set/in-parts", 12 * MIB);
    write_noise(&lab.site, "set/in-one", 70 * MIB);
    lab.site.sh("rclone copy --transfers 16 set s3:lake/set --exclude in-parts
        rclone copy --s3-upload-cutoff 0 --s3-disable-checksum set/in-parts s3:lake/set
        rclone copy set/in-parts s3:lake/settled");

    let first = lab.succeed(&stage(&lab, "mount"));
    assert_same(&lab.site, "set", "mount");
    assert_eq!([&first["objects"], &first["skipped"], &first["unchecked"]], [1114, 0, 0]);

    lab.site
        .sh("echo new >set/new; echo x >set/class-2/2; rclone copy set s3:lake/set --max-size 2B
        rclone copy set/new s3:lake/set; echo y >mount/class-3/3; rm mount/100%");
    let before = lab.wire.bytes();
    let second = lab.succeed(&stage(&lab, "mount"));
    assert_same(&lab.site, "set", "mount");
    let fetched = second["bytes"].as_u64().unwrap() - second["reused_bytes"].as_u64().unwrap();
    assert_eq!(fetched, 4 + 2 + 3 + 1102);
    assert!(lab.wire.bytes() - before < MIB);

    let shards = [0, 1, 2].map(|index| {
        let mount = format!("shard{index}");
        lab.succeed(&lab.job(
            "stage",
            json!({"from": "lake/set", "shard": true, "into": "in"}),
            &mount,
            (index, 3),
        ));
        lab.site.sh(&format!("cd {mount}/in && find . -type f"))
    });
    let all = Vec::from_iter(shards.iter().flat_map(|it| it.lines()));
    assert_eq!((all.len(), BTreeSet::from_iter(&all).len()), (1115, 1115));
    assert!(shards.iter().all(|it| it.lines().count() > 300));
}

#[test]
#[ignore = "needs SeaweedFS; run scripts/lab storage"]
fn what_is_wrong_is_said_and_nothing_spoilt_gets_its_name() {
    let lab = Lab::start();
    let mut job = stage(&lab, "mount");
    lab.fail(&job, "there is nothing in lake/set");
    lab.site.sh("mkdir set; yes sound | head -c 6000000 >set/large; echo sound >set/small");
    for flags in ["set/small", "set/large", "set/large --s3-upload-cutoff 0 --s3-disable-checksum"]
    {
        lab.site.sh(&format!("rclone delete s3:lake/set; rclone copy {flags} s3:lake/set"));
        lab.wire.swap(&[("sound\n", "wrong\n")]);
        lab.fail(&job, "does not match its checksum");
        lab.wire.swap(&[]);
        assert_eq!(lab.site.sh("ls mount"), "");
    }
    // Parts of a size that will not be guessed.
    lab.site.sh("rclone delete s3:lake/set; rclone copy set/large s3:lake/set \
        --s3-upload-cutoff 0 --s3-disable-checksum --s3-chunk-size 5500K");
    assert_eq!(lab.succeed(&stage(&lab, "odd"))["unchecked"], 0);
    lab.site.sh("cmp set/large odd/large");
    job["secret"] = "wrong".into();
    lab.fail(&job, "(SignatureDoesNotMatch); check its secret");
    job["errand"]["stage"]["source"]["spec"]["options"]["access_key"] = "nobody".into();
    lab.fail(&job, "(InvalidAccessKeyId); check its access_key");

    let (before, mut small) = (lab.wire.bytes(), Command::new("unshare"));
    let script = r#"mount -t tmpfs -o size=4m none "$1" && exec "$0" transfer"#;
    small.args(["--map-root-user", "--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_laneyard")]);
    small.arg(lab.site.path("mount"));
    let refusal = lab.begin_with(small, &stage(&lab, "mount")).end()["trouble"].to_string();
    assert!(
        refusal.contains("it needs 6 MB more") && refusal.contains("nothing was fetched"),
        "{refusal}"
    );
    assert!(lab.wire.bytes() - before < 10_000);
}

#[test]
#[ignore = "needs SeaweedFS; run scripts/lab storage"]
fn no_key_and_no_link_leads_outside_the_mount() {
    let lab = Lab::start();
    lab.site.sh("mkdir -p set/linked set/1234567890 mount outside; cd set
        for it in 123456789 ABCDEFGHI 1234567890/x fine linked/file link; do echo data >$it; done
        cd ..; rclone copy set s3:lake/set; echo kept >outside/file
        ln -s ../outside mount/linked; ln -s ../outside/file mount/link");
    // SeaweedFS will not hold such keys, though AWS will.
    lab.wire.swap(&[
        ("123456789<", "../escape<"),
        ("ABCDEFGHI<", "/etc/evil<"),
        ("1234567890/x<", ".laneyard/xx<"),
    ]);
    let progress = lab.succeed(&stage(&lab, "mount"));
    assert_eq!([&progress["objects"], &progress["skipped"]], [2, 4], "{progress}");
    assert_eq!(
        lab.site.sh("cat outside/* mount/fine mount/link; ls | grep -c escape || true"),
        "kept\ndata\ndata\n0"
    );
}
