//! The node plugin, under a real kubelet.

use laneyard_lab::{Process, eventually};
use serde_json::{Value, json};

use crate::cluster::{Cluster, SOURCE};
use crate::runtime;

/// It runs without privileges, in namespaces of its own, so it can change nothing on this machine.
fn start_kubelet(cluster: &Cluster) -> Process {
    let folder = cluster.path("node").display().to_string();
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{folder}/cri.sock"),
        "enableServer": false, "address": "127.0.0.1", "readOnlyPort": 0, "healthzPort": 0,
        "cgroupsPerQOS": false, "enforceNodeAllocatable": [], "failSwapOn": false,
        "makeIPTablesUtilChains": false, "localStorageCapacityIsolation": false,
        "evictionHard": {"memory.available": "1Mi"}, "imageGCHighThresholdPercent": 100,
        "resolvConf": "", "syncFrequency": "2s", "featureGates": {"KubeletInUserNamespace": true},
    });
    cluster.write("node/config.json", config.to_string());
    cluster.sh("cp $(command -v kubelet) node/; kubectl config view --flatten >node/admin.yaml");
    let nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups";
    let as_nobody = cluster
        .sh(&format!("if [ $(id -u) = 0 ]; then chown -R 65534:65534 node; echo {nobody}; fi"));
    let script = format!(
        "for folder in /var/lib /var/log /run; do mount -t tmpfs none $folder; done; cd node; \
         exec ./kubelet --config=config.json --kubeconfig=admin.yaml --root-dir={folder}/root \
         --cert-dir=pki --hostname-override=n1"
    );
    cluster.spawn("kubelet", &format!("{as_nobody} unshare -Urm sh -ec '{script}'"))
}

fn start_plugin(cluster: &Cluster) -> Process {
    let registered = || cluster.read("plugin.log").matches("registered with").count();
    let (before, flags) = (registered(), "--node n1 --kubelet-dir node/root --cdi-dir cdi");
    // This kubelet is not root, as a real one would be.
    let plugin = cluster
        .spawn("plugin", &format!("sh -c 'umask 0; exec {} {flags}'", Cluster::driver("node")));
    eventually("the plugin to be registered", || (registered() > before).then_some(()));
    plugin
}

#[test]
#[ignore = "starts Kubernetes; run scripts/lab kubernetes"]
fn a_real_kubelet_prepares_a_claim_and_its_devices_outlast_its_container() {
    let cluster = Cluster::start(true);
    let runtime = runtime::serve(&cluster.path("node/cri.sock"));
    let (_controller, _kubelet) = (cluster.start_controller(), start_kubelet(&cluster));
    cluster.until("kubectl get nodes -o name", "node/n1");
    let plugin = start_plugin(&cluster);
    cluster.sh(&format!("kubectl apply -f {SOURCE}/example-pod.yaml"));
    cluster.sh("kubectl wait pod example --for=condition=Ready --timeout=120s");

    let claim = cluster.get("resourceclaims")["items"][0].take();
    let uid = claim["metadata"]["uid"].as_str().unwrap();
    let composition = cluster.compositions("example").remove(0);
    let fact = |at: usize, key: &str| composition["claims"][at][key].as_str().unwrap().to_owned();
    let mut given = runtime.lock().unwrap().cdi_devices.clone();
    given.sort();
    let ours = |id| format!("laneyard/device={uid}-{id}");
    assert_eq!(
        given,
        [ours("gpu-3"), ours("nvme-2"), format!("nvidia.com/gpu={}", fact(0, "uuid"))]
    );
    let file = format!("cdi/laneyard-{uid}.json");
    let spec: Value = serde_json::from_str(&cluster.read(&file)).unwrap();
    let [first, second] = [1, 2].map(|at| fact(at, "device_path"));
    assert_eq!(
        spec["devices"][1],
        json!({"name": format!("{uid}-nvme-2"), "containerEdits": {
            "env": [format!("LANEYARD_NVME_2={first}"), format!("LANEYARD_NVME_3={second}")],
            "deviceNodes": [{"path": first}, {"path": second}],
        }})
    );

    drop(plugin);
    let _plugin = start_plugin(&cluster);
    runtime.lock().unwrap().is_stubborn = true;
    cluster.sh("kubectl delete pod example --wait=false");
    eventually("the kubelet to stop the container", || {
        (runtime.lock().unwrap().stops > 0).then_some(())
    });
    // Once it has published this, the controller has had a round with the pod terminating.
    cluster.ok("devices maintain gpu-1");
    cluster.await_offer("gpu-2 gpu-3 nvme-1 nvme-2");
    assert_eq!(cluster.compositions("example")[0]["state"], "ready");
    cluster.ok("devices maintain gpu-1 --end");
    runtime.lock().unwrap().is_stubborn = false;
    cluster.await_all_free();
    assert!(!cluster.path(file).exists());
}
