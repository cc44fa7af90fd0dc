//! Routes with which administrators adopt, withhold, erase and reclaim.

use axum::extract::State;
use axum::http::StatusCode;
use laneyard_api::agent::AgentId;
use laneyard_api::rest::{
    Adoption, Device, Fabric, Host, HostSettings, Reclamation, Right, Withholding,
};
use laneyard_api::{ChassisName, DeviceRef, FabricName, HostName};
use laneyard_core::{Action, Model, Target, view};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::auth::{Caller, Operator};
use super::extract::{
    Both, Document, DryRun, Flag, Nothing, Optional, Path, Query, Wait, deadline, is_set,
};
use super::{App, Json, Reply};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(adopt_fabric))
        .routes(routes!(quarantine_device))
        .routes(routes!(admit_device))
        .routes(routes!(erase_device))
        .routes(routes!(begin_device_maintenance, end_device_maintenance))
        .routes(routes!(begin_chassis_maintenance, end_chassis_maintenance))
        .routes(routes!(begin_host_maintenance, end_host_maintenance))
        .routes(routes!(configure_host))
        .routes(routes!(declare_host_off, declare_host_on))
        .routes(routes!(reclaim_host))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct EraseDrives {
    /// Erase every unbound drive that is quarantined because it may hold someone's data.
    #[param(value_type = Option<bool>)]
    erase_drives: Option<Flag>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct AsIs {
    /// Lend it uncleaned, so that whatever it holds goes to its next user.
    #[param(value_type = Option<bool>)]
    as_is: Option<Flag>,
}

fn reason(Withholding { reason }: Withholding, caller: &Caller) -> String {
    reason.map_or_else(|| format!("{} said so", caller.name), |reason| reason.to_string())
}

fn status(is_done: bool) -> StatusCode {
    if is_done { StatusCode::OK } else { StatusCode::ACCEPTED }
}

impl App {
    async fn act_on_device(
        &self,
        caller: &Caller,
        id: &DeviceRef,
        action: Action,
    ) -> Reply<Json<Device>> {
        let model = self.act(caller, action, false).await?;
        Ok(Json(view::device(&model, model.device(id)?, None)))
    }

    async fn act_on_host(
        &self,
        caller: &Caller,
        name: &HostName,
        action: Action,
    ) -> Reply<Json<Host>> {
        let model = self.act(caller, action, false).await?;
        Ok(Json(view::host(&model, model.host(name)?, &caller.tenant)))
    }

    async fn maintain_chassis(
        &self,
        caller: &Caller,
        (name, chassis): (FabricName, ChassisName),
        reason: Option<String>,
    ) -> Reply<Json<Fabric>> {
        let action = Action::Maintain { target: Target::Chassis(name.clone(), chassis), reason };
        let model = self.act(caller, action, false).await?;
        Ok(Json(view::fabric(&model, model.fabric(&name)?)))
    }
}

/// Adopt a fabric
///
/// For operators. Its unbound devices join the pool, but for drives, which stay quarantined
/// until they are erased. What is bound stays bound, as `foreign`. A frozen fabric keeps the claims
/// that were at rest and are bound as recorded, and drops the rest.
#[utoipa::path(post, path = "/fabrics/{name}/adopt", tag = "inventory",
    params(("name" = FabricName, Path), DryRun, EraseDrives),
    responses((status = 200, description = "The fabric and its devices afterwards.", body = Adoption)))]
async fn adopt_fabric(
    State(app): State<App>,
    Operator(caller): Operator,
    Path(name): Path<FabricName>,
    Query(Both(DryRun { dry_run }, EraseDrives { erase_drives })): Query<Both<DryRun, EraseDrives>>,
) -> Reply<Json<Adoption>> {
    if is_set(erase_drives) && !is_set(dry_run) {
        caller.require_right(Right::Erase, "`erase_drives`")?;
    }
    let action = Action::AdoptFabric { name: name.clone(), erase_drives: is_set(erase_drives) };
    let model = app.act(&caller, action, is_set(dry_run)).await?;
    Ok(Json(view::adoption(&model, model.fabric(&name)?)))
}

/// Quarantine a device
///
/// For operators. One that is claimed stays so, and is withheld once it is released.
#[utoipa::path(post, path = "/devices/{id}/quarantine", tag = "inventory",
    params(("id" = DeviceRef, Path)), request_body = Option<Withholding>,
    responses((status = 200, description = "The device.", body = Device)))]
async fn quarantine_device(
    State(app): State<App>,
    Operator(caller): Operator,
    Path(id): Path<DeviceRef>,
    _: Query<Nothing>,
    Optional(why): Optional<Withholding>,
) -> Reply<Json<Device>> {
    let action = Action::Quarantine { device: id.clone(), reason: reason(why, &caller) };
    app.act_on_device(&caller, &id, action).await
}

/// End a device's quarantine
///
/// For operators. A drive that may hold someone's data is refused: erase it instead.
#[utoipa::path(post, path = "/devices/{id}/admit", tag = "inventory", params(("id" = DeviceRef, Path), AsIs),
    responses((status = 200, description = "The device.", body = Device)))]
async fn admit_device(
    State(app): State<App>,
    Operator(caller): Operator,
    Path(id): Path<DeviceRef>,
    Query(AsIs { as_is }): Query<AsIs>,
) -> Reply<Json<Device>> {
    app.act_on_device(&caller, &id, Action::Admit { device: id.clone(), as_is: is_set(as_is) })
        .await
}

/// Erase a drive, or reset a GPU
///
/// For operators with the right `erase`. It is put on a host that may see its data, cleaned there, and freed. That
/// ends a quarantine; if the cleaning fails, it is quarantined again.
#[utoipa::path(post, path = "/devices/{id}/erase", tag = "inventory", params(("id" = DeviceRef, Path), DryRun, Wait),
    responses(
        (status = 200, description = "The job has ended, for better or worse, or this was a dry run.", body = Device),
        (status = 202, description = "It is `dirty`, and `reason` says what it waits for.", body = Device)))]
async fn erase_device(
    State(app): State<App>,
    Operator(caller): Operator,
    Path(id): Path<DeviceRef>,
    Query(Both(DryRun { dry_run }, Wait { wait })): Query<Both<DryRun, Wait>>,
) -> Reply<(StatusCode, Json<Device>)> {
    caller.require_right(Right::Erase, "this")?;
    let deadline = deadline(wait)?;
    let mut model = app.act(&caller, Action::Erase(id.clone()), is_set(dry_run)).await?;
    let found = model.device(&id)?.id;
    let has_ended = |model: &Model| view::has_been_cleaned(model, found);
    if !is_set(dry_run) {
        model = app.writer.until(deadline, has_ended).await;
    }
    let device = view::device(&model, model.device(&found.into())?, None);
    Ok((status(is_set(dry_run) || has_ended(&model)), Json(device)))
}

/// Put a device in maintenance
///
/// For operators. It is not lent again; a composition that has it keeps it.
#[utoipa::path(put, path = "/devices/{id}/maintenance", tag = "inventory",
    params(("id" = DeviceRef, Path)), request_body = Option<Withholding>,
    responses((status = 200, description = "The device.", body = Device)))]
async fn begin_device_maintenance(
    State(app): State<App>,
    Operator(caller): Operator,
    Path(id): Path<DeviceRef>,
    _: Query<Nothing>,
    Optional(why): Optional<Withholding>,
) -> Reply<Json<Device>> {
    let action =
        Action::Maintain { target: Target::Device(id.clone()), reason: Some(reason(why, &caller)) };
    app.act_on_device(&caller, &id, action).await
}

/// End a device's maintenance
#[utoipa::path(delete, path = "/devices/{id}/maintenance", tag = "inventory", params(("id" = DeviceRef, Path)),
    responses((status = 200, description = "The device.", body = Device)))]
async fn end_device_maintenance(
    State(app): State<App>,
    Operator(caller): Operator,
    Path(id): Path<DeviceRef>,
    _: Query<Nothing>,
) -> Reply<Json<Device>> {
    app.act_on_device(
        &caller,
        &id,
        Action::Maintain { target: Target::Device(id.clone()), reason: None },
    )
    .await
}

/// Put a chassis in maintenance
///
/// For operators. None of its devices is lent again; compositions keep those that they have.
#[utoipa::path(put, path = "/fabrics/{name}/chassis/{chassis}/maintenance", tag = "inventory",
    params(("name" = FabricName, Path), ("chassis" = ChassisName, Path)), request_body = Option<Withholding>,
    responses((status = 200, description = "Its fabric.", body = Fabric)))]
async fn begin_chassis_maintenance(
    State(app): State<App>,
    Operator(caller): Operator,
    Path(names): Path<(FabricName, ChassisName)>,
    _: Query<Nothing>,
    Optional(why): Optional<Withholding>,
) -> Reply<Json<Fabric>> {
    app.maintain_chassis(&caller, names, Some(reason(why, &caller))).await
}

/// End a chassis's maintenance
#[utoipa::path(delete, path = "/fabrics/{name}/chassis/{chassis}/maintenance", tag = "inventory",
    params(("name" = FabricName, Path), ("chassis" = ChassisName, Path)),
    responses((status = 200, description = "Its fabric.", body = Fabric)))]
async fn end_chassis_maintenance(
    State(app): State<App>,
    Operator(caller): Operator,
    Path(names): Path<(FabricName, ChassisName)>,
    _: Query<Nothing>,
) -> Reply<Json<Fabric>> {
    app.maintain_chassis(&caller, names, None).await
}

/// Put a host in maintenance
///
/// For operators. It is given no more devices, and keeps those that it has.
#[utoipa::path(put, path = "/hosts/{name}/maintenance", tag = "inventory",
    params(("name" = HostName, Path)), request_body = Option<Withholding>,
    responses((status = 200, description = "The host.", body = Host)))]
async fn begin_host_maintenance(
    State(app): State<App>,
    Operator(caller): Operator,
    Path(name): Path<HostName>,
    _: Query<Nothing>,
    Optional(why): Optional<Withholding>,
) -> Reply<Json<Host>> {
    let action =
        Action::Maintain { target: Target::Host(name.clone()), reason: Some(reason(why, &caller)) };
    app.act_on_host(&caller, &name, action).await
}

/// End a host's maintenance
#[utoipa::path(delete, path = "/hosts/{name}/maintenance", tag = "inventory", params(("name" = HostName, Path)),
    responses((status = 200, description = "The host.", body = Host)))]
async fn end_host_maintenance(
    State(app): State<App>,
    Operator(caller): Operator,
    Path(name): Path<HostName>,
    _: Query<Nothing>,
) -> Reply<Json<Host>> {
    app.act_on_host(
        &caller,
        &name,
        Action::Maintain { target: Target::Host(name.clone()), reason: None },
    )
    .await
}

/// Say what a host is for
///
/// For operators. Once a fabric has a cleaning host, no other host there is trusted to clean.
#[utoipa::path(patch, path = "/hosts/{name}", tag = "inventory",
    params(("name" = HostName, Path)), request_body = HostSettings,
    responses((status = 200, description = "The host.", body = Host)))]
async fn configure_host(
    State(app): State<App>,
    Operator(caller): Operator,
    Path(name): Path<HostName>,
    _: Query<Nothing>,
    Document(settings): Document<HostSettings>,
) -> Reply<Json<Host>> {
    app.act_on_host(&caller, &name, Action::ConfigureHost { host: name.clone(), settings }).await
}

/// Declare that a host is off
///
/// For operators. The changes that wait for that go ahead. The host must stay off until
/// `keep_off` is false, which it becomes by itself once the switch has finished.
#[utoipa::path(put, path = "/hosts/{name}/off", tag = "inventory", params(("name" = HostName, Path), Wait),
    responses(
        (status = 200, description = "It may be started.", body = Host),
        (status = 202, description = "It must stay off.", body = Host)))]
async fn declare_host_off(
    State(app): State<App>,
    Operator(caller): Operator,
    Path(name): Path<HostName>,
    Query(Wait { wait }): Query<Wait>,
) -> Reply<(StatusCode, Json<Host>)> {
    let deadline = deadline(wait)?;
    app.warm_up().await;
    app.act(&caller, Action::DeclareOff { host: name.clone(), is_off: true }, false).await?;
    let may_start = |model: &Model| !model.host(&name).is_ok_and(|host| host.keep_off);
    let model = app.writer.until(deadline, may_start).await;
    Ok((status(may_start(&model)), Json(view::host(&model, model.host(&name)?, &caller.tenant))))
}

/// Take back the word that a host is off
///
/// For operators. What the switch has been told already may still happen.
#[utoipa::path(delete, path = "/hosts/{name}/off", tag = "inventory", params(("name" = HostName, Path)),
    responses((status = 200, description = "The host.", body = Host)))]
async fn declare_host_on(
    State(app): State<App>,
    Operator(caller): Operator,
    Path(name): Path<HostName>,
    _: Query<Nothing>,
) -> Reply<Json<Host>> {
    app.act_on_host(&caller, &name, Action::DeclareOff { host: name.clone(), is_off: false }).await
}

/// Take every device from a dead host
///
/// For operators with the right `force`, and refused while its agent is connected. The host is released from every
/// composition of every tenant, and its drives are erased. If it is in fact running, it may crash.
#[utoipa::path(post, path = "/hosts/{name}/reclaim", tag = "inventory", params(("name" = HostName, Path), DryRun, Wait),
    responses(
        (status = 200, description = "They have left it, or this was a dry run.", body = Reclamation),
        (status = 202, description = "They are leaving.", body = Reclamation)))]
async fn reclaim_host(
    State(app): State<App>,
    Operator(caller): Operator,
    Path(name): Path<HostName>,
    Query(Both(DryRun { dry_run }, Wait { wait })): Query<Both<DryRun, Wait>>,
) -> Reply<(StatusCode, Json<Reclamation>)> {
    caller.require_right(Right::Force, "this")?;
    caller.require_right(Right::Erase, "this")?;
    let deadline = deadline(wait)?;
    // Straight after a start, every host would pass for dead.
    app.warm_up().await;
    let before = app.writer.snapshot();
    let accepted = app.act(&caller, Action::Reclaim(name.clone()), is_set(dry_run)).await?;
    let mut taken = view::reclamation(&before, &accepted, &name, &caller.tenant);
    if !is_set(dry_run) {
        let agent = AgentId::Host(name.clone());
        let model = app.writer.until(deadline, |model| !model.has_claims(&agent)).await;
        taken.host = view::host(&model, model.host(&name)?, &caller.tenant);
    }
    Ok((status(is_set(dry_run) || taken.host.devices.is_empty()), Json(taken)))
}
