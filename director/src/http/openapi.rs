//! The OpenAPI description: what the handlers declare, and what holds for all of them.

use laneyard_api::{Problem, TenantName};
use utoipa::openapi::path::{ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, Required, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "Laneyard",
        description = "Composes pooled GPUs, drives, NICs and memory onto bare-metal hosts. Request \
                       bodies may be JSON or YAML. Clients must tolerate new fields and states. \
                       `/openapi.json`, `/healthz` and `/readyz` need no token.",
    ),
    tags((name = "compositions"), (name = "inventory"), (name = "history"), (name = "access"), (name = "site"), (name = "doctor")),
    servers((url = "/api/v1")),
    components(schemas(Problem, TenantName)),
)]
struct Frame;

pub fn openapi() -> OpenApi {
    let frame = <Frame as utoipa::OpenApi>::openapi();
    let mut api = OpenApiRouter::with_openapi(frame).merge(super::routes::api()).into_openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    api.components.get_or_insert_default().add_security_scheme("token", bearer);
    api.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);

    let tenant = (ParameterBuilder::new().name("tenant").parameter_in(ParameterIn::Query))
        .required(Required::False)
        .description(Some("The tenant to act in. By default, the token's."))
        .schema(Some(Ref::from_schema_name("TenantName")))
        .build();
    let problem = (ResponseBuilder::new().description("A problem, as in RFC 9457."))
        .content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for path in api.paths.paths.values_mut() {
        for operation in
            [&mut path.get, &mut path.put, &mut path.post, &mut path.patch, &mut path.delete]
                .into_iter()
                .flatten()
        {
            operation.parameters.get_or_insert_default().push(tenant.clone().into());
            operation.responses.responses.insert("default".to_owned(), problem.clone().into());
        }
    }
    api
}
