//! The driver between real Kubernetes and the simulated rack. `scripts/lab kubernetes` runs these.

mod cluster;
#[path = "../../src/grpc.rs"]
mod grpc;
mod kubelet;
mod runtime;

use laneyard_lab::{column, eventually};
use serde_json::json;

use self::cluster::{Cluster, SOURCE};

/// `nvme-3` goes with `nvme-2`, whose port it shares.
const ALL: &str = "gpu-1 gpu-2 gpu-3 nvme-1 nvme-2";

fn start() -> Cluster {
    let cluster = Cluster::start(true);
    cluster.add_nodes();
    cluster
}

#[test]
#[ignore = "starts Kubernetes; run scripts/lab kubernetes"]
fn a_pod_is_bound_once_its_devices_under_one_switch_are_ready() {
    let cluster = start();
    let _controller = cluster.start_controller();
    cluster.await_offer(ALL);
    cluster.ok("demo fault wedge gpu-3");
    cluster.sh(&format!("kubectl apply -f {SOURCE}/example-pod.yaml"));
    let claim = eventually("a claim", || {
        cluster.get("resourceclaims")["items"][0]["metadata"]["name"].as_str().map(str::to_owned)
    });
    cluster.await_reason(&claim, "Composing");
    // The scheduler has looked at the first again by the time that it binds a later one.
    cluster.add_pod("later", "H100");
    cluster.await_bound("later");
    assert_eq!(cluster.node_of("example"), None);

    cluster.ok("demo fault wedge gpu-3 --clear");
    let (node, composition) =
        (cluster.await_bound("example"), cluster.compositions("example").remove(0));
    assert_eq!(composition["hosts"], json!([node.trim_end_matches(".example.com")]));
    assert_eq!(column(&composition["claims"], "device"), ["gpu-3", "nvme-2", "nvme-3"]);
    assert_eq!(column(&composition["claims"], "chassis"), ["c"; 3]);
    assert_eq!(column(&composition["claims"], "phase"), ["ready"; 3]);
    ["example", "later"].iter().for_each(|pod| cluster.delete_pod(pod));
    cluster.await_all_free();
}

#[test]
#[ignore = "starts Kubernetes; run scripts/lab kubernetes"]
fn a_device_that_fails_leaves_the_slice_and_the_pod_gets_another() {
    let cluster = start();
    let controller = cluster.start_controller();
    cluster.ok("demo fault bind gpu-1");
    cluster.add_pod("train", "H100");
    cluster.await_bound("train");
    let allocation = cluster.get("resourceclaim train")["status"]["allocation"].take();
    assert_eq!(column(&allocation["devices"]["results"], "device"), ["gpu-2"]);
    assert!(cluster.sh("kubectl events --for pod/train").contains("gpu-1 failed on"));

    // A new controller knows it too, and puts back slices that have been deleted.
    drop(controller);
    cluster.sh("kubectl delete resourceslices --all");
    let controller = cluster.start_controller();
    cluster.await_offer("gpu-2 gpu-3 nvme-1 nvme-2");
    cluster.ok("compose theirs --host n3 --device gpu-3");
    cluster.ok("devices quarantine nvme-3");
    cluster.await_offer("gpu-2 nvme-1");
    cluster.ok("hosts maintain n1");
    cluster.until("kubectl get resourceslices -o jsonpath='{..values[*]}'", "n2.example.com");

    drop(controller);
    cluster.sh("echo 'retry_after: 1s' >>dra.yaml");
    let _controller = cluster.start_controller();
    cluster.await_offer("gpu-1 gpu-2 nvme-1");
}

#[test]
#[ignore = "starts Kubernetes; run scripts/lab kubernetes"]
fn restarts_of_the_controller_and_the_director_lose_nothing() {
    let mut cluster = start();
    let controller = cluster.start_controller();
    ["stays", "goes"].iter().for_each(|pod| cluster.add_pod(pod, "H100"));
    ["stays", "goes"].iter().for_each(|pod| drop(cluster.await_bound(pod)));
    cluster.ok("demo fault wedge gpu-3");
    cluster.add_pod("midway", "L40S");
    cluster.await_reason("midway", "Composing");
    let labels = "--label kubernetes/cluster=other --label kubernetes/namespace=x --label kubernetes/claim=y";
    cluster.ok(&format!("compose k8s.x.y.0 --tenant k8s --host n3 --device gpu-4 {labels}"));
    let ids =
        |cluster: &Cluster| ["stays", "midway"].map(|it| cluster.compositions(it)[0]["id"].take());
    let before = ids(&cluster);

    // Meanwhile the scheduler gives one pod's GPU to the next, while it is still attached.
    drop(controller);
    cluster.delete_pod("goes");
    cluster.add_pod("heir", "H100");
    cluster.until("kubectl get resourceclaim heir -o jsonpath='{..results[*].driver}'", "laneyard");
    cluster.demo = None;
    let _controller = cluster.start_controller();
    eventually("a complaint", || {
        cluster.read("controller.log").contains("cannot reach").then_some(())
    });
    cluster.start_demo();
    cluster.ok("demo fault wedge gpu-3 --clear");

    ["midway", "heir"].iter().for_each(|pod| drop(cluster.await_bound(pod)));
    assert_eq!(ids(&cluster), before);
    assert!(cluster.compositions("goes").is_empty());
    assert!(!cluster.sh("kubectl events").contains("ComposeFailed"));
    ["stays", "midway", "heir"].iter().for_each(|pod| cluster.delete_pod(pod));
    eventually("the releases", || cluster.compositions("").is_empty().then_some(()));
    assert_eq!(cluster.listed("compositions --tenant k8s --state ready", "name"), ["k8s.x.y.0"]);
    cluster.ok("decompose k8s.x.y.0 --tenant k8s");
    cluster.await_all_free();
}

#[test]
#[ignore = "starts Kubernetes; run scripts/lab kubernetes"]
fn the_controller_refuses_to_start_without_the_gate_and_may_do_little() {
    let cluster = Cluster::start(false);
    let ran = cluster.try_sh(&format!("timeout 100 {}", Cluster::driver("controller")));
    assert!(ran.code == Some(1) && ran.stderr.contains("DRADeviceBindingConditions"), "{ran:?}");
    assert_eq!(cluster.sh("kubectl get resourceslices -o name"), "");

    for (account, wish) in [
        ("controller", "get secrets -n laneyard"),
        ("controller", "patch nodes"),
        ("controller", "delete resourceclaims"),
        ("node", "list resourceclaims"),
        ("node", "create resourceslices"),
    ] {
        let ran = cluster.try_sh(&format!("kubectl --kubeconfig {account}.json auth can-i {wish}"));
        assert_eq!(ran.stdout, "no\n", "{account} may {wish}");
    }
    let pool = json!({"name": "p", "generation": 1, "resourceSliceCount": 1});
    cluster.apply(&json!({
        "apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": "theirs"},
        "spec": {"driver": "gpu.example.com", "pool": pool, "allNodes": true},
    }));
    let delete =
        "kubectl --kubeconfig controller.json delete resourceslice theirs --dry-run=server";
    cluster.until(&format!("{delete} 2>&1 | grep -o 'only its own slices'"), "only its own slices");
}
