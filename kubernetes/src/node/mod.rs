//! The node plugin. It changes nothing at the director or in the cluster: it tells the kubelet
//! where the host says that a claim's devices are.

mod cdi;
mod messages;
mod registration;

use std::future::IntoFuture;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use axum::Router;
use k8s_openapi::api::resource::v1::ResourceClaim;
use kube::Api;
use laneyard_api::rest::{self, Composition, Phase};

use self::cdi::Spec;
use self::messages::{AllPrepared, AllUnprepared, Claim, Claims, Device, Prepared, Unprepared};
use crate::grpc::{listen, unary};
use crate::order::Order;
use crate::{DRIVER, Sides, explain};

const PLUGIN: &str = "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin";

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// This node's name in Kubernetes
    #[arg(long, env = "NODE_NAME")]
    node: String,
    /// The kubelet's folder, by the path that the kubelet knows
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet")]
    kubelet_dir: PathBuf,
    /// Where the container runtime looks for CDI files
    #[arg(long, value_name = "DIR", default_value = "/var/run/cdi")]
    cdi_dir: PathBuf,
}

struct Node {
    sides: Sides,
    flags: Flags,
}

pub(crate) async fn run(sides: Sides, flags: Flags) -> Result<()> {
    let folder = std::path::absolute(&flags.kubelet_dir)?;
    let endpoint = folder.join(format!("plugins/{DRIVER}/dra.sock"));
    let door = folder.join(format!("plugins_registry/{DRIVER}-reg.sock"));
    // The kubelet calls the first as soon as it has seen the second.
    let [plugin_socket, door_socket] = [&endpoint, &door]
        .map(|path| listen(path).with_context(|| format!("cannot listen at {}", path.display())));

    let node = Arc::new(Node { sides, flags });
    let (one, other) = (node.clone(), node);
    let plugin = Router::new()
        .route(
            &format!("{PLUGIN}/NodePrepareResources"),
            unary(move |it| one.clone().prepare_all(it)),
        )
        .route(
            &format!("{PLUGIN}/NodeUnprepareResources"),
            unary(move |it| other.clone().unprepare_all(it)),
        );
    tokio::select! {
        ended = axum::serve(plugin_socket?, plugin).into_future() => Ok(ended?),
        ended = registration::serve(door_socket?, &endpoint) => ended,
    }
}

/// The kubelet shows the error on the pod, and asks again.
fn complaint(claim: &Claim, error: &anyhow::Error) -> String {
    let why = explain(error);
    tracing::warn!("{}/{}: {why}", claim.namespace, claim.name);
    why
}

impl Node {
    async fn prepare_all(self: Arc<Self>, Claims { claims }: Claims) -> AllPrepared {
        let mut all = AllPrepared::default();
        for claim in claims {
            let result = match self.prepare(&claim).await {
                Ok(devices) => Prepared { devices, error: String::new() },
                Err(error) => Prepared { devices: Vec::new(), error: complaint(&claim, &error) },
            };
            all.by_uid.insert(claim.uid, result);
        }
        all
    }

    async fn unprepare_all(self: Arc<Self>, Claims { claims }: Claims) -> AllUnprepared {
        let unprepare = |claim: Claim| {
            let done = Spec::new(&self.flags.cdi_dir, &claim.uid).and_then(|it| it.remove());
            let error = done.err().map(|error| complaint(&claim, &error)).unwrap_or_default();
            (claim.uid, Unprepared { error })
        };
        AllUnprepared { by_uid: claims.into_iter().map(unprepare).collect() }
    }

    /// It asks the director each time: after a boot, a drive's old path may be another's.
    async fn prepare(&self, Claim { namespace, uid, name }: &Claim) -> Result<Vec<Device>> {
        let (Sides { settings, director, cluster }, node) = (&self.sides, &self.flags.node);
        let claims = Api::<ResourceClaim>::namespaced(cluster.clone(), namespace);
        let claim = claims.get(name).await.context("cannot read the claim")?;
        ensure!(claim.metadata.uid.as_ref() == Some(uid), "the claim has been replaced");
        let order = Order::of(&claim).context("the claim has no pooled devices")?;
        ensure!(
            order.node == node,
            "the claim's devices are for {}, and this is {node}",
            order.node
        );
        let composition: Composition =
            director.get(&["compositions", order.name.as_str()]).read().await?;

        let (mut spec, mut devices) = (Spec::new(&self.flags.cdi_dir, uid)?, Vec::new());
        let host = settings.host_of(node);
        let ready = |id| {
            let is_it = |it: &&rest::Claim| it.device == id && Some(&it.host) == host.as_ref();
            match composition.claims.iter().find(is_it).filter(|it| !it.leaving) {
                Some(it) if let Some(what) = &it.waiting_for => bail!("{id} waits for {what}"),
                Some(it) if it.phase.is(Phase::Ready) => Ok(it),
                _ => bail!("{id} is not ready in {} on {node}", order.name),
            }
        };
        for (id, pick) in &order.picks {
            let device: rest::Device = director.get(&["devices", &id.to_string()]).read().await?;
            let on_port = [*id].into_iter().chain(device.shares_port_with).map(ready);
            let cdi_ids =
                spec.add(*id, &on_port.collect::<Result<Vec<_>>>()?, settings.nvidia_cdi());
            // A container names a request, and never one of its alternatives.
            let request = pick.request.split('/').next().unwrap_or_default().to_owned();
            let (pool, name) = (pick.pool.clone(), pick.device.clone());
            devices.push(Device { requests: vec![request], pool, name, cdi_ids });
        }
        spec.write()?;
        tracing::info!("prepared {namespace}/{name}");
        Ok(devices)
    }
}
