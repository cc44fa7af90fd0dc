//! A real API server, scheduler and controller manager over the demo, with the driver installed as
//! docs/kubernetes.md says. All listen on a loopback address of their own.

use std::fs::{self, Permissions};
use std::net::Ipv4Addr;
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use laneyard_lab::{Process, Site, eventually};
use serde_json::{Value, json};

pub(crate) const SOURCE: &str = env!("CARGO_MANIFEST_DIR");

/// The first GPU and the first drive are under different switches. `theirs` is not shared.
const RACK: &str = "
hosts: [{name: n1}, {name: n2}, {name: n3}]
chassis:
  - {name: a, devices: [{kind: gpu, model: H100, count: 2}]}
  - {name: b, devices: [{kind: nvme}]}
  - {name: c, devices: [{kind: gpu, model: L40S}, {kind: nvme, count: 2, per_port: 2}]}
  - {name: theirs, devices: [{kind: gpu, model: H100}]}
  - {name: cxl-box, devices: [{kind: memory, size: 512GiB}]}
";
const SETTINGS: &str = "
share: [{chassis: a}, {chassis: b}, {chassis: c}, {fabric: cxl}]
nodes: {n2.example.com: n2}
";

pub(crate) struct Cluster {
    processes: Vec<Process>,
    pub(crate) demo: Option<Process>,
    address: Ipv4Addr,
    site: Site,
}

fn from_lab(name: &str) -> PathBuf {
    std::env::var_os(name).expect("run scripts/lab kubernetes").into()
}

impl Deref for Cluster {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Cluster {
    pub(crate) fn start(has_gate: bool) -> Self {
        let mut site = Site::new(from_lab("LANEYARD_BIN"));
        fs::set_permissions(site.path(""), Permissions::from_mode(0o711)).unwrap();
        site.write("rack.yaml", RACK);
        let tools = from_lab("LANEYARD_LAB").join("kubernetes/bin");
        site.export("PATH", format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", tools.display()));
        site.export("KUBECONFIG", site.path("admin.json"));
        let address = laneyard_lab::own_address();
        let mut it = Self { processes: Vec::new(), demo: None, address, site };
        it.start_control_plane(&format!("--feature-gates=DRADeviceBindingConditions={has_gate}"));
        it.start_demo();
        it.ok("tenants create k8s");
        let token = it.json("tokens create dra --tenant k8s")["token"].take();
        it.write("dra.yaml", format!("director: http://{address}:7480\ntoken: {token}{SETTINGS}"));
        it.sh(&format!("kubectl apply --warnings-as-errors --kustomize {SOURCE}/manifests"));
        it.sh("kubectl -n laneyard create secret generic settings --from-file=dra.yaml");
        for account in ["controller", "node"] {
            it.sign_in(account, &it.sh(&format!("kubectl -n laneyard create token {account}")));
        }
        it
    }

    fn start_control_plane(&mut self, gates: &str) {
        let (ip, secret) = (self.address, format!("{:x}", fastrand::u128(..)));
        self.write("tokens.csv", format!("{secret},admin,1,system:masters\n"));
        self.sign_in("admin", &secret);
        self.sh("openssl genrsa -out accounts.key 2048");
        let (store, peer) = (format!("http://{ip}:2379"), format!("http://{ip}:2380"));
        self.keep(&format!(
            "etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls {store} \
             --advertise-client-urls {store} --listen-peer-urls {peer} \
             --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
        ));
        self.keep(&format!(
            "kube-apiserver {gates} --etcd-servers={store} --bind-address={ip} \
             --advertise-address={ip} --endpoint-reconciler-type=none --cert-dir=certs \
             --token-auth-file=tokens.csv --authorization-mode=RBAC \
             --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
             --service-account-issuer=https://{ip}:6443 --service-cluster-ip-range=10.0.0.0/24 \
             --disable-admission-plugins=ServiceAccount,TaintNodesByCondition"
        ));
        self.until("kubectl get --raw /readyz", "ok");
        let usual = format!("{gates} --kubeconfig=admin.json --leader-elect=false --secure-port=0");
        self.keep(&format!("kube-scheduler {usual}"));
        let controllers = "resourceclaim-controller,garbage-collector-controller";
        self.keep(&format!("kube-controller-manager {usual} --controllers={controllers}"));
    }

    /// Writes `NAME.json`, a kubeconfig.
    fn sign_in(&self, name: &str, token: &str) {
        let (server, ca) =
            (format!("https://{}:6443", self.address), self.path("certs/apiserver.crt"));
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": name}}],
            "clusters": [{"name": "lab", "cluster": {"server": server, "certificate-authority": ca}}],
            "users": [{"name": name, "user": {"token": token}}],
        });
        self.write(&format!("{name}.json"), config.to_string());
    }

    pub(crate) fn start_demo(&mut self) {
        let flags = format!("--listen {}:7480 --rack rack.yaml --data-dir data", self.address);
        self.demo = Some(self.serve("demo", &format!("demo --instant {flags}")).0);
    }

    fn keep(&mut self, line: &str) {
        self.processes.push(self.spawn(line.split(' ').next().unwrap(), line));
    }

    /// The command that runs a part of the driver, with only what its own account may do.
    pub(crate) fn driver(part: &str) -> String {
        let binary = env!("CARGO_BIN_EXE_laneyard-dra");
        format!("env KUBECONFIG={part}.json {binary} {part} --config dra.yaml")
    }

    pub(crate) fn start_controller(&self) -> Process {
        self.spawn("controller", &Self::driver("controller"))
    }

    pub(crate) fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.sh(&format!("kubectl get {what} -o json"))).unwrap()
    }

    pub(crate) fn apply(&self, object: &Value) {
        self.write("object.json", object.to_string());
        self.sh("kubectl apply -f object.json");
    }

    /// Nodes with no kubelet. The one that is on no fabric is the roomiest.
    pub(crate) fn add_nodes(&self) {
        for (name, cpus) in [("n1", 8), ("n2.example.com", 8), ("elsewhere", 64)] {
            let room = json!({"cpu": cpus.to_string(), "memory": "32Gi", "pods": "110"});
            self.apply(&json!({
                "apiVersion": "v1", "kind": "Node",
                "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
                "status": {"capacity": room, "allocatable": room},
            }));
        }
    }

    /// A pod, and a claim of the same name for one GPU of a model.
    pub(crate) fn add_pod(&self, name: &str, model: &str) {
        let expression = format!("device.attributes.laneyard.model.startsWith('{model}')");
        let wish = json!({"deviceClassName": "laneyard-gpu", "selectors": [{"cel": {"expression": expression}}]});
        self.apply(&json!({
            "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": name},
            "spec": {"devices": {"requests": [{"name": "gpu", "exactly": wish}]}},
        }));
        self.apply(&json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
            "spec": {
                "resourceClaims": [{"name": "gpu", "resourceClaimName": name}],
                "containers": [{"name": "main", "image": "none", "resources": {"claims": [{"name": "gpu"}]}}],
            },
        }));
    }

    pub(crate) fn delete_pod(&self, name: &str) {
        self.sh(&format!("kubectl delete pod {name} --force --grace-period=0"));
    }

    pub(crate) fn node_of(&self, pod: &str) -> Option<String> {
        self.get(&format!("pod {pod}"))["spec"]["nodeName"].as_str().map(str::to_owned)
    }

    #[track_caller]
    pub(crate) fn await_bound(&self, pod: &str) -> String {
        self.sh(&format!("kubectl wait pod {pod} --for=condition=PodScheduled --timeout=120s"));
        self.node_of(pod).unwrap()
    }

    #[track_caller]
    pub(crate) fn await_reason(&self, claim: &str, reason: &str) {
        let path = "{.status.devices[0].conditions[0].reason}";
        self.until(&format!("kubectl get resourceclaim {claim} -o jsonpath='{path}'"), reason);
    }

    #[track_caller]
    pub(crate) fn await_offer(&self, devices: &str) {
        self.until(
            "kubectl get resourceslices -o jsonpath='{.items[*].spec.devices[*].name}'",
            devices,
        );
    }

    /// Those of the claims whose names start so.
    pub(crate) fn compositions(&self, claim: &str) -> Vec<Value> {
        let all = self.json("compositions --tenant k8s")["items"].take();
        let is_its =
            |it: &&Value| it["name"].as_str().unwrap().starts_with(&format!("k8s.default.{claim}"));
        all.as_array().unwrap().iter().filter(is_its).cloned().collect()
    }

    #[track_caller]
    pub(crate) fn await_all_free(&self) {
        eventually("every device to be free", || {
            let is_free = self.listed("devices", "state").iter().all(|it| it == "free");
            (is_free && self.compositions("").is_empty()).then_some(())
        });
        assert!(!self.read("controller.log").contains("forbidden"));
    }
}
