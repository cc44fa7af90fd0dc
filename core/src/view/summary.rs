//! The whole site at a glance. It scans the model, so it is for readers, and never for a step.

use std::collections::BTreeMap;

use jiff::Timestamp;
use laneyard_api::TenantName;
use laneyard_api::agent::AgentId;
use laneyard_api::limits::CONCERNS;
use laneyard_api::rest::{FabricSummary, MemoryStock, Stock, Summary, Tally};

use super::{agent_status, concerns};
use crate::model::Model;
use crate::model::records::Device;

/// With a tenant, other tenants' compositions, volumes and regions are left out.
pub fn summary(model: &Model, seen_by: Option<&TenantName>, now: Timestamp) -> Summary {
    let (mut summary, mut stock) = (Summary::default(), BTreeMap::<_, Tally>::new());
    let mut of_hosts = BTreeMap::new();
    for host in model.hosts.values() {
        let state = agent_status(model, &AgentId::Host(host.name.clone())).state.to_string();
        summary.hosts.add(if host.agentless { "agentless" } else { &state });
        let found = concerns::of_host(model, host);
        of_hosts.insert(&host.name, found.len());
        summary.concerns.extend(found);
    }
    for fabric in model.fabrics.values() {
        let (mut devices, mut found) = (Tally::default(), concerns::of_fabric(model, fabric));
        let is_in_service = concerns::is_in_service(model, fabric);
        for device in model.devices_in(&fabric.name) {
            let (state, _) = model.standing_for(device, seen_by);
            devices.add(state.as_str());
            stock.entry((device.id.kind, &device.model)).or_default().add(state.as_str());
            add_memory(model, device, &mut summary.memory);
            // What is wrong with a fabric is said once, and not again of each device.
            found.extend(
                is_in_service.then(|| concerns::of_device(model, device, state, now)).flatten(),
            );
        }
        let adapters = fabric.inventory.iter().flat_map(|inventory| &inventory.adapters);
        let hosts: Vec<_> = adapters.map(|adapter| adapter.host.clone()).collect();
        let on_hosts: usize = hosts.iter().filter_map(|host| of_hosts.get(host)).sum();
        let (name, concerns) = (fabric.name.clone(), found.len() + on_hosts);
        summary.fabrics.push(FabricSummary { name, hosts, devices, concerns });
        summary.concerns.extend(found);
    }
    summary.devices = Vec::from_iter(stock.into_iter().map(|((kind, model), states)| Stock {
        kind,
        model: model.to_string(),
        states,
    }));

    let is_seen = |tenant: &TenantName| seen_by.is_none_or(|own| own == tenant);
    for composition in model.compositions.values().filter(|it| is_seen(&it.key.tenant)) {
        summary.compositions.add(composition.state.as_str());
        summary.concerns.extend(concerns::of_composition(model, composition, now));
    }
    let volumes = model.volumes.values().filter(|it| is_seen(&it.key.tenant));
    summary.concerns.extend(volumes.filter_map(|it| concerns::of_volume(model, it)));
    let regions = model.regions.values().filter(|it| is_seen(&it.key.tenant));
    summary.concerns.extend(regions.filter_map(|it| concerns::of_region(model, it)));

    for concern in &summary.concerns {
        summary.concern_counts.add(&concern.trouble.to_string());
    }
    summary.concerns.sort_by_key(concerns::rank);
    summary.concerns.truncate(CONCERNS);
    summary
}

fn add_memory(model: &Model, device: &Device, stock: &mut MemoryStock) {
    if device.memory.is_none() || !device.present {
        return;
    }
    let is_claimed = |piece: &&_| model.banks_with(piece).iter().any(|bank| bank.owner.is_some());
    let claimed = model.pieces_on(device.id).filter(is_claimed).map(|piece| piece.span.size);
    stock.size_bytes.0 += device.size_bytes.unwrap_or_default().0;
    stock.free_bytes.0 += super::memory::free(model, device).0;
    stock.claimed_bytes.0 += claimed.sum::<u64>();
}
