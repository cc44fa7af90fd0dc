//! Sending and restoring by themselves, for hosts that are only folders.

use std::time::Instant;

use laneyard_lab::eventually;
use serde_json::{Value, json};

use super::{Errand, Lab, assert_same, write_noise};

const MIB: usize = 1 << 20;

impl Lab {
    fn sender(&self, mount: &str, rank: (u32, u32)) -> Errand {
        self.begin(&self.job("send", json!({"to": "lake/run", "keep": 1}), mount, rank))
    }

    fn restoring(&self, mount: &str, rank: (u32, u32)) -> Value {
        self.job("restore", json!({"to": "lake/run", "restore": true}), mount, rank)
    }

    /// The name of what a new job gets.
    fn restored(&self, mount: &str, rank: (u32, u32)) -> Value {
        self.succeed(&self.restoring(mount, rank))["checkpoint"].take()
    }

    fn finish(&self, folder: &str, file: &str, size: usize) {
        write_noise(&self.site, &format!("{folder}/{file}"), size);
        self.site.write(&format!("{folder}/DONE"), "");
    }
}

fn await_sent(sender: &Errand, name: &str) {
    sender.until("newest_sent", |it| it == format!("{name:?}"));
}

#[test]
#[ignore = "needs SeaweedFS; run scripts/lab storage"]
fn one_that_is_half_written_or_half_sent_is_never_restored() {
    let lab = Lab::start();
    assert_eq!(lab.restored("none", (0, 1)), Value::Null);
    let senders = [0, 1].map(|host| lab.sender(&format!("job{host}"), (host, 2)));
    lab.site.sh("mkdir -p job0/one/empty; ln -s /etc/passwd job0/one/link; install -m 750 /dev/null job0/one/run");
    lab.finish("job0/one", "rank 0/a+b.pt", 40 * MIB);
    lab.finish("job1/one", "rank 1/a+b.pt", 100);
    senders.iter().for_each(|it| await_sent(it, "one"));
    lab.site.sh("cp -a job0/one first0; cp -a job1/one first1; mkdir both; cp -a first0/* first1/* both 2>&1 || true");

    // The second host has not finished `two`, and is killed while it sends `three`.
    write_noise(&lab.site, "job1/two/state", 100);
    for name in ["two", "three"] {
        lab.finish(&format!("job0/{name}"), "state", 100);
        await_sent(&senders[0], name);
    }
    lab.wire.allow(Some(20 * MIB));
    lab.finish("job1/three", "state", 40 * MIB);
    lab.wire.await_stall();
    drop(senders);
    lab.wire.allow(None);
    for host in [0, 1] {
        assert_eq!(lab.restored(&format!("next{host}"), (host, 2)), "one");
        assert_same(&lab.site, &format!("first{host}"), &format!("next{host}/one"));
    }
    assert_eq!(lab.site.sh("stat -c %a next0/one/run; ls job1"), "750\nthree\ntwo");
    assert_eq!(lab.restored("alone", (0, 1)), "one");
    assert_same(&lab.site, "both", "alone/one");

    await_sent(&lab.sender("job1", (1, 2)), "three");
    assert_eq!(lab.restored("next1", (1, 2)), "one", "its job has chosen already");
    assert_eq!(lab.restored("later1", (1, 2)), "three");
    assert_same(&lab.site, "job1/three", "later1/three");
    lab.fail(&lab.restoring("single", (0, 1)), "restore it on 2 hosts");
    lab.site.sh("rclone check job1/three s3:lake/run/data/three/job/1 --download");
    assert_eq!(
        lab.site.sh("rclone backend list-multipart-uploads s3:lake | grep -c Key || true"),
        "0"
    );
}

#[test]
#[ignore = "needs SeaweedFS; run scripts/lab storage"]
fn none_is_deleted_before_it_has_arrived_unspoilt() {
    let lab = Lab::start();
    lab.wire.swap(&[("sound\n", "wrong\n")]);
    lab.site.sh("mkdir -p job/one job/two; echo sound >job/one/state; touch job/one/DONE");
    let sender = lab.sender("job", (0, 1));
    lab.finish("job/two", "state", 100);
    await_sent(&sender, "two");
    sender.until("trouble", |it| it.contains("one: lake refuses to take"));
    assert_eq!(lab.site.sh("ls job"), "one\ntwo");
    lab.wire.swap(&[]);
    lab.site.until("ls job", "two");

    lab.site.sh("rm job/two/DONE; echo sound >job/two/state; touch job/two/DONE");
    lab.site.until("rclone lsf s3:lake/run/manifests | wc -l", "3");
    lab.wire.swap(&[("sound\n", "wrong\n")]);
    lab.fail(&lab.restoring("next", (0, 1)), "does not match its checksum");
    assert_eq!(lab.site.sh("ls next"), "");
    lab.wire.swap(&[]);
    assert_eq!(lab.restored("next", (0, 1)), "two");
    assert_same(&lab.site, "job/two", "next/two");
}

#[test]
#[ignore = "needs SeaweedFS; run scripts/lab storage"]
fn the_rate_and_the_class_are_kept_and_a_key_that_cannot_write_fails_before_the_job() {
    let lab = Lab::start();
    let request = json!({"to": "lake/run", "rate": "4MB/s", "storage_class": "GLACIER_IR"});
    let mut probe = lab.job("restore", request.clone(), "job", (0, 1));
    lab.succeed(&probe);
    probe["errand"]["restore"]["source"]["spec"]["options"]["access_key"] = "reader".into();
    lab.fail(&probe, "AccessDenied");

    lab.finish("job/one", "state", 20_000_000);
    let (began, _sender) = (Instant::now(), lab.begin(&lab.job("send", request, "job", (0, 1))));
    eventually("the bytes", || (lab.wire.bytes() > 20_000_000).then_some(()));
    assert!(began.elapsed().as_secs_f64() > 4.9, "a cap can only make it slower");
    lab.site.until("rclone lsf s3:lake/run/manifests | wc -l", "1");
    let classes =
        "rclone lsjson -RM --files-only --s3-provider Other s3:lake/run | grep -c GLACIER_IR";
    assert_eq!(lab.site.sh(classes), "2", "its two files, and neither list of them");
}
