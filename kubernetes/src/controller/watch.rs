//! What wakes the controller.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource, ResourceExt};
use laneyard_client::Client;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

/// A copy of all of one kind, which keeps itself up to date. It returns once that is complete.
pub(super) async fn mirror<K>(cluster: &kube::Client, wake: Option<Arc<Notify>>) -> Store<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (store, writer) = reflector::store();
    let changes = watcher(Api::<K>::all(cluster.clone()), watcher::Config::default());
    let changes = changes.default_backoff().modify(|it| it.managed_fields_mut().clear());
    tokio::spawn(changes.reflect(writer).for_each(move |change| {
        match change {
            Ok(_) => wake.iter().for_each(|it| it.notify_one()),
            Err(error) => tracing::warn!("cannot watch {}: {error}", K::plural(&())),
        }
        std::future::ready(())
    }));
    // It fails only if the writer has gone, and that runs for ever.
    let _ = store.wait_until_ready().await;
    store
}

/// A round reports a director that cannot be reached, so this only tries again.
pub(super) async fn follow(director: Client, wake: Arc<Notify>) {
    loop {
        if let Ok(mut events) = director.get(&["events"]).flag("changes", true).events().await {
            wake.notify_one();
            while let Ok(Some(_)) = events.next().await {
                wake.notify_one();
            }
        }
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}
