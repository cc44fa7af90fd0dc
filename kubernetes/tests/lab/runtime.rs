//! A stand-in for a container runtime, so that a real kubelet can run. It starts nothing, and
//! remembers what it was asked to start.

use std::collections::BTreeMap;
use std::future::{IntoFuture, ready};
use std::path::Path;
use std::sync::{Arc, Mutex};

use axum::Router;
use prost::Message;

use crate::grpc::{listen, unary};

type Labels = BTreeMap<String, String>;

/// Declares messages of the Container Runtime Interface, with only the fields that matter here.
macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = ($($how:tt)*)),* })*) => {$(
        #[derive(Clone, PartialEq, Message)]
        struct $name { $(#[prost($($how)*)] $field: $type),* }
    )*};
}

messages! {
    Text { text: String = (string, tag = "1") }
    Number { number: i32 = (int32, tag = "1") }
    // Any reply that is only messages under its first field.
    Wrapped { items: Vec<Vec<u8>> = (bytes = "vec", repeated, tag = "1") }
    Version {
        protocol: String = (string, tag = "1"),
        name: String = (string, tag = "2"),
        version: String = (string, tag = "3"),
        api: String = (string, tag = "4")
    }
    Condition { kind: String = (string, tag = "1"), holds: bool = (bool, tag = "2") }
    Image { id: String = (string, tag = "1"), size: u64 = (uint64, tag = "4") }
    Usage { time: i64 = (int64, tag = "1"), place: Option<Text> = (message, optional, tag = "2") }
    SandboxListing { filter: Option<SandboxFilter> = (message, optional, tag = "1") }
    SandboxFilter { labels: Labels = (btree_map = "string, string", tag = "3") }
    ContainerListing { filter: Option<ContainerFilter> = (message, optional, tag = "1") }
    ContainerFilter { labels: Labels = (btree_map = "string, string", tag = "4") }
    RunSandbox { config: Option<SandboxConfig> = (message, optional, tag = "1") }
    SandboxConfig {
        about: Vec<u8> = (bytes = "vec", tag = "1"),
        labels: Labels = (btree_map = "string, string", tag = "6")
    }
    Sandbox {
        id: String = (string, tag = "1"),
        about: Vec<u8> = (bytes = "vec", tag = "2"),
        is_stopped: bool = (bool, tag = "3"),
        created: i64 = (int64, tag = "4"),
        labels: Labels = (btree_map = "string, string", tag = "5")
    }
    SandboxStatus {
        id: String = (string, tag = "1"),
        about: Vec<u8> = (bytes = "vec", tag = "2"),
        is_stopped: bool = (bool, tag = "3"),
        created: i64 = (int64, tag = "4"),
        address: Option<Text> = (message, optional, tag = "5"),
        linux: Option<Wrapped> = (message, optional, tag = "6")
    }
    Namespaces { options: Option<()> = (message, optional, tag = "2") }
    Create {
        sandbox: String = (string, tag = "1"),
        config: Option<ContainerConfig> = (message, optional, tag = "2")
    }
    ContainerConfig {
        about: Vec<u8> = (bytes = "vec", tag = "1"),
        image: Vec<u8> = (bytes = "vec", tag = "2"),
        labels: Labels = (btree_map = "string, string", tag = "9"),
        notes: Labels = (btree_map = "string, string", tag = "10"),
        cdi_devices: Vec<Text> = (message, repeated, tag = "17")
    }
    Container {
        id: String = (string, tag = "1"),
        sandbox: String = (string, tag = "2"),
        about: Vec<u8> = (bytes = "vec", tag = "3"),
        image: Vec<u8> = (bytes = "vec", tag = "4"),
        state: i32 = (int32, tag = "6"),
        created: i64 = (int64, tag = "7"),
        labels: Labels = (btree_map = "string, string", tag = "8"),
        notes: Labels = (btree_map = "string, string", tag = "9")
    }
    ContainerStatus {
        id: String = (string, tag = "1"),
        about: Vec<u8> = (bytes = "vec", tag = "2"),
        state: i32 = (int32, tag = "3"),
        created: i64 = (int64, tag = "4"),
        image: Vec<u8> = (bytes = "vec", tag = "8"),
        image_id: String = (string, tag = "9"),
        labels: Labels = (btree_map = "string, string", tag = "12"),
        notes: Labels = (btree_map = "string, string", tag = "13")
    }
}

const RUNNING: i32 = 1;
const EXITED: i32 = 2;
const CGROUPFS: i32 = 1;

#[derive(Default)]
pub(crate) struct State {
    sandboxes: BTreeMap<String, Sandbox>,
    containers: BTreeMap<String, Container>,
    /// What the last container was to be given.
    pub(crate) cdi_devices: Vec<String>,
    /// While this holds, containers ignore being told to stop.
    pub(crate) is_stubborn: bool,
    pub(crate) stops: usize,
}

fn wrap<M: Message>(items: impl IntoIterator<Item = M>) -> Wrapped {
    Wrapped { items: items.into_iter().map(|it| it.encode_to_vec()).collect() }
}

fn text(it: &str) -> Text {
    Text { text: it.to_owned() }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_nanosecond().try_into().unwrap()
}

fn include(labels: &Labels, wanted: Option<&Labels>) -> bool {
    wanted.into_iter().flatten().all(|(key, value)| labels.get(key) == Some(value))
}

struct Routes(Router, Arc<Mutex<State>>);

impl Routes {
    fn on<In, Out>(self, method: &str, answer: fn(&mut State, In) -> Out) -> Self
    where
        In: Message + Default + 'static,
        Out: Message + 'static,
    {
        let service = if method.contains("Image") { "Image" } else { "Runtime" };
        let (path, state) = (format!("/runtime.v1.{service}Service/{method}"), self.1.clone());
        let handler = unary(move |it| ready(answer(&mut state.lock().unwrap(), it)));
        Self(self.0.route(&path, handler), self.1)
    }

    fn machine(self) -> Self {
        self.on("Version", |_, ()| Version {
            protocol: "0.1.0".into(),
            name: "stand-in".into(),
            version: "1".into(),
            api: "v1".into(),
        })
        .on("Status", |_, ()| {
            let all = ["RuntimeReady", "NetworkReady"];
            wrap([wrap(all.map(|it| Condition { kind: it.into(), holds: true }))])
        })
        .on("RuntimeConfig", |_, ()| wrap([Number { number: CGROUPFS }]))
        .on("ImageFsInfo", |_, ()| wrap([Usage { time: now(), place: Some(text("/tmp")) }]))
        .on("ImageStatus", |_, ()| wrap([Image { id: "image".into(), size: 1 }]))
        .on("PullImage", |_, ()| text("image"))
    }

    fn sandboxes(self) -> Self {
        self.on("RunPodSandbox", |state, it: RunSandbox| {
            let (SandboxConfig { about, labels }, id) = (it.config.unwrap(), now().to_string());
            let sandbox =
                Sandbox { id: id.clone(), about, is_stopped: false, created: now(), labels };
            state.sandboxes.insert(id.clone(), sandbox);
            text(&id)
        })
        .on("ListPodSandbox", |state, it: SandboxListing| {
            let wanted = it.filter.map(|it| it.labels);
            wrap(
                state.sandboxes.values().filter(|it| include(&it.labels, wanted.as_ref())).cloned(),
            )
        })
        .on("PodSandboxStatus", |state, id: Text| {
            wrap(state.sandboxes.get(&id.text).cloned().map(|it| SandboxStatus {
                id: it.id,
                about: it.about,
                is_stopped: it.is_stopped,
                created: it.created,
                address: Some(text("127.0.0.9")),
                linux: Some(wrap([Namespaces { options: Some(()) }])),
            }))
        })
        .on("StopPodSandbox", |state, id: Text| {
            let is_stopped = !state.is_stubborn;
            state.sandboxes.entry(id.text).and_modify(|it| it.is_stopped = is_stopped);
        })
        .on("RemovePodSandbox", |state, id: Text| drop(state.sandboxes.remove(&id.text)))
    }

    fn containers(self) -> Self {
        self.on("CreateContainer", |state, Create { sandbox, config }| {
            let ContainerConfig { about, image, labels, notes, cdi_devices } = config.unwrap();
            state.cdi_devices = cdi_devices.into_iter().map(|it| it.text).collect();
            let (id, created) = (now().to_string(), now());
            let it = Container {
                id: id.clone(),
                sandbox,
                about,
                image,
                state: 0,
                created,
                labels,
                notes,
            };
            state.containers.insert(id.clone(), it);
            text(&id)
        })
        .on("ListContainers", |state, it: ContainerListing| {
            let wanted = it.filter.map(|it| it.labels);
            wrap(
                state
                    .containers
                    .values()
                    .filter(|it| include(&it.labels, wanted.as_ref()))
                    .cloned(),
            )
        })
        .on("ContainerStatus", |state, id: Text| {
            wrap(state.containers.get(&id.text).cloned().map(|it| {
                let Container { id, about, state, created, image, labels, notes, .. } = it;
                let image_id = "image".into();
                ContainerStatus { id, about, state, created, image, image_id, labels, notes }
            }))
        })
        .on("StartContainer", |state, id: Text| {
            state.containers.entry(id.text).and_modify(|it| it.state = RUNNING);
        })
        .on("StopContainer", |state, id: Text| {
            let next = if state.is_stubborn { RUNNING } else { EXITED };
            state.containers.entry(id.text).and_modify(|it| it.state = next);
            state.stops += 1;
        })
        .on("RemoveContainer", |state, id: Text| drop(state.containers.remove(&id.text)))
    }
}

/// It serves until the tests end. Any other method gets an empty reply.
pub(crate) fn serve(socket: &Path) -> Arc<Mutex<State>> {
    let other = Router::new().fallback_service(unary(|()| ready(())));
    let Routes(router, state) = Routes(other, Arc::default()).machine().sandboxes().containers();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(async { listen(socket).unwrap() });
    std::thread::spawn(move || runtime.block_on(axum::serve(listener, router).into_future()));
    state
}
