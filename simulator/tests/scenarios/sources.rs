//! Remote storage: who may have it, what its paths are called, and that it always leaves again.

use laneyard_api::{SourceClient, list};
use laneyard_simulator::Site;

use crate::racks::*;

const NFS: &str = "kind: nfs, address: 'nas:/set'";
const TARGET: &str = "kind: nvmeof, address: '192.0.2.7/nqn.2026-01.org.example:set'";

fn site(request: &str) -> Site {
    let mut site = Site::new(rack(2, &["H100 PM174X", "H100 H100 ConnectX-7"]));
    site.put_source("it", request).unwrap();
    site
}

fn reading(hosts: &str, more: &str) -> String {
    format!(
        "hosts: {hosts}, devices: [{{kind: gpu}}], storage: [{{mount: /set, source: it, {more}}}]"
    )
}

fn remotes(site: &Site) -> String {
    list(site.hardware.servers.values().flat_map(|it| it.condition.remotes.keys()))
}

fn set_job(site: &mut Site, is_running: bool) {
    site.hardware
        .server(&name("h1"))
        .condition
        .remotes
        .values_mut()
        .for_each(|it| it.has_job = is_running);
}

#[test]
fn only_rdma_into_the_gpu_is_called_direct_and_it_gets_a_nic_beside_the_gpu() {
    for (request, reason) in [
        (format!("{NFS}, transport: rdma"), None),
        (format!("{TARGET}, transport: rdma"), None),
        ("kind: lustre, address: '192.0.2.7@o2ib:/set'".into(), None),
        ("kind: weka, address: weka/set, options: {net: ib0}".into(), None),
        (NFS.into(), Some("proto=tcp")),
        (TARGET.into(), Some("TCP")),
        ("kind: lustre, address: '192.0.2.7@tcp:/set'".into(), Some("TCP")),
        ("kind: weka, address: weka/set".into(), Some("UDP")),
        ("kind: 3fs, address: '192.0.2.7:8000/set', secret: hush".into(), Some("host memory")),
    ] {
        let mut site = site(&request);
        let strict = site.put("a", &reading("h1", "gds: require"));
        let outcome = site.compose("a", &reading("h1", "gds: prefer"));
        let path = site.paths("a").into_iter().find(|it| it.to == "/set").unwrap().judgement;
        assert_eq!(
            outcome.contains("nic-1"),
            reason.is_none() || request.contains("3fs"),
            "{request}"
        );
        match reason {
            None => {
                assert_eq!((strict, outcome.as_str()), (Ok(()), "ready: gpu-2@h1, nic-1@h1"));
                assert_eq!(
                    format!("{} {}", path.class, path.verdict),
                    "PIX ready",
                    "{request}: {path:?}"
                );
            }
            Some(reason) => {
                says(strict.unwrap_err().detail, reason);
                assert_eq!(path.verdict.to_string(), "compat-only", "{request}");
                says(format!("{:?}", path.findings), reason);
            }
        }
        assert_eq!(remotes(&site), "/set");
        site.delete("a", None);
        assert_eq!((site.outcome("a"), remotes(&site)), ("gone".into(), "".into()));
    }
}

#[test]
fn a_missing_client_is_reported_before_anything_is_composed() {
    let mut hardware = rack(2, &["H100"]);
    facts(&mut hardware, "h1").clients.retain(|it| *it != SourceClient::Nfs);
    let mut site = Site::new(hardware);
    site.put_source("it", NFS).unwrap();
    says(site.refusal("a", &reading("h1", "")).detail, "h1 lacks mount.nfs");
    assert_eq!(site.compose("a", &reading("{count: 1}", "")), "ready: gpu-1@h2");
}

#[test]
fn a_namespace_has_one_writer_or_only_readers() {
    let mut site = site(TARGET);
    says(site.refusal("a", &reading("[h1, h2]", "")).detail, "only with `read_only`");
    site.compose("a", &reading("h1", "read_only: true"));
    says(site.refusal("b", &reading("h2", "")).detail, "a has source it mounted");
    says(site.compose("b", &reading("h2", "read_only: true")), "ready");
}

#[test]
fn a_source_is_its_tenants_own_and_stays_as_it_is_while_in_use() {
    let mut site = site("kind: weka, address: weka/set, secret: old");
    site.put_tenant("other", "").unwrap();
    says(site.refusal("other/a", &reading("h1", "")).detail, "no source");
    site.compose("a", &reading("h1", ""));
    says(site.delete_source("it").unwrap_err().detail, "is used by a");
    says(
        site.put_source("it", "kind: weka, address: weka/other").unwrap_err().detail,
        "only its secret",
    );
    site.put_source("it", "kind: weka, address: weka/set, secret: s3cret").unwrap();
    site.settle();
    assert!(!format!("{:?} {:?}", site.history, site.hosts[0].ledger).contains("s3cret"));
    site.delete("a", None);
    site.settle();
    site.delete_source("it").unwrap();
}

#[test]
fn an_outage_degrades_it_until_the_server_is_back() {
    let mut site = site(NFS);
    site.compose("a", &reading("h1", ""));
    site.hardware.server(&name("h1")).condition.has_outage = true;
    says(site.outcome("a"), "degraded");
    says(site.mount_waits_for("a"), "does not answer");
    site.hardware.server(&name("h1")).condition.has_outage = false;
    says(site.outcome("a"), "ready");

    site.hardware.server(&name("h2")).condition.has_outage = true;
    says(site.compose("b", &reading("h2", "")), "failed");
}

#[test]
fn one_that_is_in_use_stays_until_its_job_ends_or_it_is_forced() {
    for is_forced in [false, true] {
        let mut site = site(&format!("{TARGET}, transport: rdma"));
        site.compose("a", &reading("h1", ""));
        set_job(&mut site, true);
        site.delete("a", None);
        assert_eq!(site.outcome("a"), "decomposing: nic-1@h1", "its NIC stays with it");
        says(site.mount_waits_for("a"), "/set is in use");
        if is_forced {
            site.force("a")
        } else {
            set_job(&mut site, false)
        }
        assert_eq!((site.outcome("a"), remotes(&site)), ("gone".into(), "".into()));
    }
}

#[test]
fn one_that_the_director_has_given_up_on_leaves_when_its_host_is_back() {
    let mut site = site(NFS);
    site.compose("a", &reading("h1", ""));
    site.cut(0);
    site.force("a");
    assert_eq!((site.outcome("a"), remotes(&site)), ("gone".into(), "/set".into()));
    site.connect(0);
    site.settle();
    assert_eq!(remotes(&site), "");
}
