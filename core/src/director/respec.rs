//! Rewriting a stored spec after devices have been moved or removed, so that applying it again
//! changes nothing.

use laneyard_api::{Code, DeviceRequest, HostName, Locality, Problem, Spec};

use super::compose;
use crate::model::Model;
use crate::model::records::{Composition, Device, Goal};
use crate::planner::{in_filling_order, suits};

/// A spec says what each of its hosts gets, so it can name single devices only with one host.
pub(super) fn only_host(composition: &Composition) -> Result<&HostName, Problem> {
    compose::refuse_if_decomposing(composition)?;
    if composition.ticket.is_some() {
        return Err(Code::Conflict.because(format!("{} is still queued", composition.key)));
    }
    let hosts = &composition.shape.hosts;
    match &hosts[..] {
        [host] if composition.proven.as_ref().is_none_or(|proven| proven.hosts == *hosts) => {
            Ok(host)
        }
        _ => Err(Code::Conflict.because(format!(
            "{} spans several hosts, and single devices can be moved or removed only with one; \
             resize it instead, or release a whole host with `laneyard decompose --host`",
            composition.key
        ))),
    }
}

pub(super) fn to_holdings(model: &Model, composition: &Composition) -> Composition {
    let held = |counts: fn(&Goal) -> bool| -> Vec<&Device> {
        let allocations = model.allocations_of(&composition.key).filter(|it| counts(&it.goal));
        let devices = allocations.map(|allocation| &*model.devices[&allocation.id.device]);
        devices.filter(|it| it.volume.is_none() && model.mount_over(it).is_none()).collect()
    };
    let mut composition = composition.clone();
    let wanted = held(|goal| matches!(goal, Goal::Keep(_) | Goal::Add { .. }));
    fit(model, &mut composition.shape.spec, wanted);
    if let Some(proven) = &mut composition.proven {
        fit(model, &mut proven.spec, held(|goal| matches!(goal, Goal::Keep(_) | Goal::Retire(_))));
    }
    composition
}

fn fit(model: &Model, spec: &mut Spec, mut held: Vec<&Device>) {
    for position in in_filling_order(&spec.devices) {
        let request = &mut spec.devices[position];
        let mut take = |wanted: &dyn Fn(&Device) -> bool| {
            held.iter().position(|device| wanted(device)).map(|at| held.remove(at)).is_some()
        };
        let found = if request.ids.is_empty() {
            (0..request.count).filter(|_| take(&|device| suits(request, device))).count()
        } else {
            let is = |device: &Device, id: &_| model.device(id).is_ok_and(|it| it.id == device.id);
            request.ids.retain(|id| take(&|device| is(device, id)));
            request.ids.len()
        };
        request.count = u32::try_from(found).unwrap_or(request.count);
    }
    for device in held {
        let has_room = |request: &&mut DeviceRequest| {
            request.count > 0
                && suits(request, device)
                && request.locality.is_none_or(|locality| locality == Locality::Any)
        };
        let id = device.id.into();
        match spec.devices.iter_mut().find(has_room) {
            Some(request) => {
                request.count += 1;
                if !request.ids.is_empty() {
                    request.ids.push(id);
                }
            }
            None => spec.devices.push(DeviceRequest {
                kind: device.id.kind,
                count: 1,
                model: None,
                locality: None,
                ids: vec![id],
            }),
        }
    }
    spec.devices.retain(|request| request.count > 0);
}
