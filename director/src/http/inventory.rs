//! Routes that show devices, hosts and fabrics.

use axum::extract::State;
use laneyard_api::rest::{
    CheckReport, Concern, Device, DeviceState, DeviceViews, Fabric, Host, Noun, Page, Summary,
    Trouble,
};
use laneyard_api::{
    ChassisName, CompositionName, DeviceRef, FabricName, HostCheck, HostName, Kind, ModelQuery,
};
use laneyard_core::{records, view};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::auth::{Caller, Operator};
use super::extract::{self, Both, Listing, Nothing, Paging, Path, Query, Searching};
use super::{App, Json, Reply};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(summarise))
        .routes(routes!(list_devices))
        .routes(routes!(get_device_views))
        .routes(routes!(get_device))
        .routes(routes!(list_hosts))
        .routes(routes!(get_host))
        .routes(routes!(list_fabrics))
        .routes(routes!(get_fabric))
        .routes(routes!(check_host))
        .routes(routes!(check))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct DeviceFilter {
    kind: Option<Kind>,
    state: Option<DeviceState>,
    model: Option<ModelQuery>,
    host: Option<HostName>,
    fabric: Option<FabricName>,
    chassis: Option<ChassisName>,
    composition: Option<CompositionName>,
}

impl DeviceFilter {
    /// What the record alone can tell, which spares making a view of every device.
    fn may_admit(
        &self,
        device @ records::Device { id, place, model, .. }: &records::Device,
    ) -> bool {
        self.kind.is_none_or(|kind| id.kind == kind)
            && self.fabric.as_ref().is_none_or(|fabric| place.fabric == *fabric)
            && self.chassis.as_ref().is_none_or(|chassis| place.chassis == *chassis)
            && self.model.as_ref().is_none_or(|it| it.matches(device.vendor(), model))
    }

    fn admits(&self, device: &Device) -> bool {
        self.state.is_none_or(|state| device.state.is(state))
            && self.host.as_ref().is_none_or(|host| device.hosts.contains(host))
            && self.composition.as_ref().is_none_or(|name| {
                let pieces = device.memory.iter().flat_map(|memory| &memory.pieces);
                let mut owners =
                    device.composition.iter().chain(pieces.flat_map(|it| &it.composition));
                owners.any(|owner| owner == name)
            })
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct HostFilter {
    /// Only those that are cabled to it.
    fabric: Option<FabricName>,
    /// `key=value`. May be repeated, and all must match.
    #[serde(default)]
    #[param(required = false)]
    label: Vec<String>,
}

/// Sum up the site
///
/// How much is in each state, and what needs a person now.
#[utoipa::path(get, path = "/summary", tag = "inventory",
    responses((status = 200, description = "The summary.", body = Summary)))]
async fn summarise(
    State(app): State<App>,
    caller: Caller,
    _: Query<Nothing>,
) -> Reply<Json<Summary>> {
    let (model, now) = (app.writer.snapshot(), jiff::Timestamp::now());
    let mut summary =
        app.turns.off_thread(move || view::summary(&model, caller.confined_to(), now)).await?;
    if let Err(problem) = app.writer.can_write() {
        let concern = Concern {
            trouble: Trouble::Broken.into(),
            about: Noun::Director.into(),
            name: app.seat.url.clone(),
            tenant: None,
            detail: problem.detail,
            fix: Some(
                "Mend its database; until then all else here is as it was last stored".into(),
            ),
            since: None,
        };
        summary.concern_counts.add(Trouble::Broken.as_str());
        summary.concerns.insert(0, concern);
    }
    Ok(Json(summary))
}

/// List devices
#[utoipa::path(get, path = "/devices", tag = "inventory", params(DeviceFilter, Searching, Paging),
    responses((status = 200, description = "Devices, by kind and number.", body = Page<Device>)))]
async fn list_devices(
    State(app): State<App>,
    caller: Caller,
    Query(Both(filter, paging)): Query<Both<DeviceFilter, Listing>>,
) -> Reply<Json<Page<Device>>> {
    let model = app.writer.snapshot();
    let items = view::devices(&model, paging.cursor()?)
        .filter(|device| filter.may_admit(device))
        .map(|device| view::device(&model, device, caller.confined_to()))
        .filter(|device| filter.admits(device));
    Ok(paging.page(items, |device| device.id.to_string()))
}

/// Show a device
#[utoipa::path(get, path = "/devices/{id}", tag = "inventory", params(("id" = DeviceRef, Path)),
    responses((status = 200, description = "The device.", body = Device)))]
async fn get_device(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<DeviceRef>,
    _: Query<Nothing>,
) -> Reply<Json<Device>> {
    let model = app.writer.snapshot();
    Ok(Json(view::device(&model, model.device(&id)?, caller.confined_to())))
}

/// Show a device from each side
///
/// What its switch reports, what its hosts say and what the director has recorded.
#[utoipa::path(get, path = "/devices/{id}/views", tag = "inventory", params(("id" = DeviceRef, Path)),
    responses((status = 200, description = "The three views.", body = DeviceViews)))]
async fn get_device_views(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<DeviceRef>,
    _: Query<Nothing>,
) -> Reply<Json<DeviceViews>> {
    let model = app.writer.snapshot();
    Ok(Json(view::device_views(&model, model.device(&id)?, caller.confined_to())))
}

/// List hosts
#[utoipa::path(get, path = "/hosts", tag = "inventory", params(HostFilter, Searching, Paging),
    responses((status = 200, description = "Hosts, by name.", body = Page<Host>)))]
async fn list_hosts(
    State(app): State<App>,
    caller: Caller,
    Query(Both(filter, paging)): Query<Both<HostFilter, Listing>>,
) -> Reply<Json<Page<Host>>> {
    let (model, labels) = (app.writer.snapshot(), extract::labels(&filter.label)?);
    let is_cabled =
        |host| filter.fabric.as_ref().is_none_or(|it| view::is_cabled(&model, host, it));
    let items = view::hosts(&model, paging.cursor()?)
        .filter(|host| is_cabled(&host.name))
        .map(|host| view::host(&model, host, &caller.tenant))
        .filter(|host| host.labels.include(&labels));
    Ok(paging.page(items, |host| host.name.to_string()))
}

/// Show a host
#[utoipa::path(get, path = "/hosts/{name}", tag = "inventory", params(("name" = HostName, Path)),
    responses((status = 200, description = "The host.", body = Host)))]
async fn get_host(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<HostName>,
    _: Query<Nothing>,
) -> Reply<Json<Host>> {
    let model = app.writer.snapshot();
    Ok(Json(view::host(&model, model.host(&name)?, &caller.tenant)))
}

/// List fabrics
#[utoipa::path(get, path = "/fabrics", tag = "inventory", params(Searching, Paging),
    responses((status = 200, description = "Fabrics, by name.", body = Page<Fabric>)))]
async fn list_fabrics(
    State(app): State<App>,
    Query(paging): Query<Listing>,
) -> Reply<Json<Page<Fabric>>> {
    let model = app.writer.snapshot();
    let items = view::fabrics(&model, paging.cursor()?).map(|fabric| view::fabric(&model, fabric));
    Ok(paging.page(items, |fabric| fabric.name.to_string()))
}

/// Show a fabric
#[utoipa::path(get, path = "/fabrics/{name}", tag = "inventory", params(("name" = FabricName, Path)),
    responses((status = 200, description = "The fabric.", body = Fabric)))]
async fn get_fabric(
    State(app): State<App>,
    Path(name): Path<FabricName>,
    _: Query<Nothing>,
) -> Reply<Json<Fabric>> {
    let model = app.writer.snapshot();
    Ok(Json(view::fabric(&model, model.fabric(&name)?)))
}

/// Check a host
///
/// What it can be given, as the planner judges it, and what is wrong with it, each with its fix.
#[utoipa::path(get, path = "/hosts/{name}/check", tag = "inventory", params(("name" = HostName, Path)),
    responses((status = 200, description = "The findings.", body = HostCheck)))]
async fn check_host(
    State(app): State<App>,
    Path(name): Path<HostName>,
    _: Query<Nothing>,
) -> Reply<Json<HostCheck>> {
    let model = app.writer.snapshot();
    Ok(Json(view::host_check(&model, model.host(&name)?)))
}

/// Check the director's records
///
/// For operators. Runs the checker over the whole model.
#[utoipa::path(get, path = "/check", tag = "inventory",
    responses((status = 200, description = "What is wrong: normally nothing.", body = CheckReport)))]
async fn check(State(app): State<App>, _: Operator, _: Query<Nothing>) -> Reply<Json<CheckReport>> {
    let model = app.writer.snapshot();
    app.turns
        .off_thread(move || Json(CheckReport { violations: laneyard_core::check(&model) }))
        .await
}
