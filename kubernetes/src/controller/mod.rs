//! The controller. Each round compares all claims with all of this cluster's compositions, so it
//! can be killed at any point and start again from nothing.

mod pool;
mod slices;
mod status;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Node};
use k8s_openapi::api::resource::v1::ResourceClaim;
use kube::core::PartialObjectMeta;
use kube::runtime::reflector::Store;
use kube::{Api, ResourceExt};
use laneyard_api::rest::{Composition, CompositionState};
use laneyard_api::{Code, CompositionName, FabricName};
use laneyard_client::{Error, Method};
use tokio::sync::Notify;

use self::pool::Pool;
use self::slices::{GateOff, NODE_LABEL, Offer, Publisher};
use self::status::Standing;
use crate::order::{Order, claim_of};
use crate::{Sides, explain};

/// A round follows at least this often, for new nodes, and for whatever failed in the last.
const TICK: Duration = Duration::from_secs(5);
const LEAST_PAUSE: Duration = Duration::from_millis(100);
const REREAD_SLICES: Duration = Duration::from_secs(60);

type Names<'a> = BTreeSet<&'a CompositionName>;

struct Controller {
    sides: Sides,
    /// Tells this cluster's compositions from those of any other in the tenant.
    cluster_id: String,
    claims: Store<ResourceClaim>,
    nodes: Store<PartialObjectMeta<Node>>,
}

pub(crate) async fn run(sides: Sides) -> Result<()> {
    let mut publisher = Publisher::open(sides.cluster.clone()).await?;
    let system = Api::<Namespace>::all(sides.cluster.clone()).get("kube-system").await;
    let cluster_id = system.context("cannot read kube-system")?.uid().context("it has no UID")?;
    let wake = Arc::new(Notify::new());
    tokio::spawn(watch::follow(sides.director.clone(), wake.clone()));
    let claims = watch::mirror(&sides.cluster, Some(wake.clone())).await;
    let nodes = watch::mirror(&sides.cluster, None).await;
    tracing::info!("serving the cluster {cluster_id} from {}", sides.director.url());
    let controller = Controller { sides, cluster_id, claims, nodes };

    let (mut said, mut read_at) = (BTreeSet::new(), Instant::now());
    loop {
        let began = Instant::now();
        if read_at.elapsed() > REREAD_SLICES {
            publisher.forget();
            read_at = began;
        }
        let mut troubles = BTreeSet::new();
        for error in controller.round(&mut publisher).await {
            if error.is::<GateOff>() {
                return Err(error);
            }
            troubles.insert(explain(&error));
        }
        troubles.difference(&said).for_each(|it| tracing::warn!("{it}"));
        said = troubles;
        // However busy the site is, this takes at most half of the director's time.
        tokio::time::sleep(began.elapsed().clamp(LEAST_PAUSE, TICK)).await;
        let _ = tokio::time::timeout(TICK, wake.notified()).await;
    }
}

impl Controller {
    /// Returns what went wrong. One claim's trouble holds up no other.
    async fn round(&self, publisher: &mut Publisher) -> Vec<anyhow::Error> {
        let pool = match Pool::read(&self.sides.director, &self.cluster_id).await {
            Ok(pool) => pool,
            Err(error) => return vec![error.into()],
        };
        let claims = self.claims.state();
        let orders = Vec::from_iter(claims.iter().filter_map(|claim| Order::of(claim)));
        let wanted: Names = orders.iter().map(|order| &order.name).collect();

        let published = publisher.publish(&self.offers(&pool, &wanted)).await;
        let mut results = vec![
            self.sides
                .settings
                .check_against(pool.devices.values(), |it| pool.hosts.contains_key(it)),
        ];
        for it in pool.compositions.values().filter(|it| !wanted.contains(&it.name)) {
            results.push(self.release(it).await);
        }
        for order in orders.iter().filter(|order| !status::has_failed(order)) {
            results.push(match self.advance(order, &pool, &wanted).await {
                // The scheduler would choose again from slices that still have the culprit.
                Ok(Standing::Failed(_)) if published.is_err() => Ok(()),
                Ok(standing) => status::report(&self.sides.cluster, order, standing).await,
                Err(error) => Err(error),
            });
        }
        [published].into_iter().chain(results).filter_map(Result::err).collect()
    }

    fn offers<'a>(&self, pool: &'a Pool, wanted: &Names) -> BTreeMap<&'a FabricName, Offer<'a>> {
        let (settings, mut offers) = (&self.sides.settings, BTreeMap::<_, Offer>::new());
        for device in pool.offer(wanted).into_iter().filter(|it| settings.shares(it)) {
            offers.entry(&device.fabric).or_default().devices.push(device);
        }
        for node in self.nodes.state() {
            let host = settings.host_of(&node.name_any()).and_then(|it| pool.hosts.get(&it));
            let adapters = host.filter(|it| pool::takes_devices(it)).map(|it| &it.adapters);
            for adapter in adapters.into_iter().flatten() {
                if let Some(offer) = offers.get_mut(&adapter.fabric) {
                    offer.nodes.extend(node.labels().get(NODE_LABEL).cloned());
                }
            }
        }
        offers.values_mut().for_each(|offer| offer.nodes.sort());
        offers
    }

    /// Has the director compose exactly what the scheduler chose, unless it is doing so already.
    async fn advance(
        &self,
        order: &Order<'_>,
        pool: &Pool,
        wanted: &Names<'_>,
    ) -> Result<Standing> {
        if let Some(composition) = pool.compositions.get(&order.name) {
            return Ok(Standing::of(composition));
        }
        let Some(host) = self.sides.settings.host_of(order.node) else {
            return Ok(Standing::Failed(format!("no host is named {}", order.node)));
        };
        let put = self.sides.director.request(Method::PUT, &["compositions", order.name.as_str()]);
        let put = put.query("resize", [false]).json(&order.spec(&host, &self.cluster_id));
        match put.read().await {
            Ok(composition) => Ok(Standing::of(&composition)),
            Err(error) if error.is_not_now() || error.is(Code::Unsatisfiable) => {
                let returning = pool.on_its_way_back(order, wanted);
                Ok(match returning.filter(|_| error.is_not_now()) {
                    Some(id) => Standing::Composing(format!("{id} is still leaving its last user")),
                    None => Standing::Failed(error.to_string()),
                })
            }
            Err(error) => Err(error).with_context(|| format!("cannot compose {}", order.name)),
        }
    }

    /// Releasing erases drives, so the API server is asked, and not our copy of what it has.
    async fn release(&self, it: &Composition) -> Result<()> {
        let age =
            Timestamp::now().duration_since(it.created_at).try_into().unwrap_or(Duration::ZERO);
        let is_evidence = it.ready_revision.is_none()
            && pool::culprit(it).is_some()
            && age < self.sides.settings.retry_after();
        let is_due = !is_evidence && !it.state.is(CompositionState::Decomposing);
        let Some((namespace, name)) = claim_of(it).filter(|_| is_due) else { return Ok(()) };
        let claims = Api::<ResourceClaim>::namespaced(self.sides.cluster.clone(), namespace);
        let claim = claims.get_opt(name).await;
        let claim = claim.with_context(|| format!("cannot read {namespace}/{name}"))?;
        if claim.as_ref().and_then(Order::of).is_some_and(|order| order.name == it.name) {
            return Ok(());
        }
        let delete =
            self.sides.director.request(Method::DELETE, &["compositions", it.name.as_str()]);
        let deleted: Result<_, Error> = delete.if_match(&it.etag).send().await;
        deleted.with_context(|| format!("cannot release {}", it.name))?;
        tracing::info!("{namespace}/{name}: released {}", it.name);
        Ok(())
    }
}
