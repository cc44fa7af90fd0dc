//! Reading a request's path, query, conditions and body, with problems for whatever is wrong.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use axum::extract::path::ErrorKind;
use axum::extract::rejection::PathRejection;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{Uri, header};
use futures_util::StreamExt;
use laneyard_api::limits::{DOCUMENT_BYTES, PAGE_ITEMS, WAIT};
use laneyard_api::rest::{Page, Search, Searchable};
use laneyard_api::{
    ByteSize, Code, Invalid, Labels, Number, Period, Problem, did_you_mean, document, list,
};
use laneyard_core::Precondition;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use tokio::time::{Instant, timeout};
use utoipa::openapi::Required;
use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::{IntoParams, PartialSchema};

use super::{App, Json, Refusal, Reply, refuse};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an oversized body is read and dropped, so that its sender gets to see the refusal.
const DISCARD_TIMEOUT: Duration = Duration::from_millis(500);
/// Larger documents are parsed off the threads that serve requests.
const SMALL_DOCUMENT_BYTES: usize = 4096;

pub(super) fn invalid(why: impl Display) -> Refusal {
    refuse(Code::InvalidRequest, why.to_string())
}

pub(super) struct Path<T>(pub(super) T);

impl<T: DeserializeOwned + Send> FromRequestParts<App> for Path<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Reply<Self> {
        let path = axum::extract::Path::from_request_parts(parts, app).await;
        path.map(|path| Self(path.0)).map_err(|error| match &error {
            PathRejection::FailedToDeserializePathParams(failure)
                if let ErrorKind::DeserializeError { message, .. } = failure.kind() =>
            {
                invalid(message)
            }
            _ => invalid(error.body_text()),
        })
    }
}

pub(super) fn query_pairs(uri: &Uri) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
    form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
}

/// Query parameters. One that `T` does not declare is refused: a misspelt `dry_run` must not
/// compose anything.
pub(super) struct Query<T>(pub(super) T);

impl<T: DeserializeOwned + IntoParams> FromRequestParts<App> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Reply<Self> {
        let known = LazyCell::new(|| {
            let declared = T::into_params(|| None).into_iter().map(|parameter| parameter.name);
            declared.chain(["tenant".to_owned()]).collect::<BTreeSet<_>>()
        });
        let mut fields = Map::new();
        for (name, value) in query_pairs(&parts.uri) {
            if !known.contains(&*name) {
                let hint = match did_you_mean(&name, known.iter().map(String::as_str)) {
                    hint if hint.is_empty() => format!("; this route takes {}", list(&*known)),
                    hint => hint,
                };
                return Err(invalid(format!("unknown parameter `{}`{hint}", name.escape_debug())));
            }
            match fields.get_mut(&*name) {
                Some(Value::Array(labels)) => labels.push(value.into()),
                Some(_) => return Err(invalid(format!("the parameter `{name}` appears twice"))),
                None if name == "label" => drop(fields.insert(name.into(), vec![value].into())),
                None => drop(fields.insert(name.into(), value.into())),
            }
        }
        T::deserialize(&fields).map(Self).map_err(|why| {
            // Serde's complaint names no parameter, but all are optional, so each can be tried.
            let named = fields.iter().find_map(|(name, value)| {
                let why = T::deserialize(&serde_json::json!({name: value})).err()?;
                Some(invalid(format!("parameter `{name}`: {why}")))
            });
            named.unwrap_or_else(|| invalid(why))
        })
    }
}

/// For routes that take nothing but `tenant`.
#[derive(Deserialize, IntoParams)]
pub(super) struct Nothing {}

/// A boolean parameter. Its name alone means true.
#[derive(Clone, Copy, Default)]
pub(super) struct Flag(pub(super) bool);

pub(super) fn is_set(flag: Option<Flag>) -> bool {
    flag.unwrap_or_default().0
}

impl FromStr for Flag {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.to_ascii_lowercase().as_str() {
            "" | "true" | "1" | "yes" => Ok(Self(true)),
            "false" | "0" | "no" => Ok(Self(false)),
            _ => Err(Invalid(format!("`{}` is neither true nor false", text.escape_debug()))),
        }
    }
}

impl<'de> Deserialize<'de> for Flag {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        document::parsed(input)
    }
}

pub(super) fn labels(pairs: &[String]) -> Reply<Labels> {
    let mut labels = Labels::default();
    pairs.iter().try_for_each(|pair| labels.insert_pair(pair)).map_err(invalid)?;
    Ok(labels)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Wait {
    /// How long to hold the reply while work is in progress: up to an hour.
    pub(super) wait: Option<Period>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct DryRun {
    /// Answer with what would be done, and do nothing.
    #[param(value_type = Option<bool>)]
    pub(super) dry_run: Option<Flag>,
}

pub(super) fn deadline(wait: Option<Period>) -> Reply<Instant> {
    match wait.unwrap_or_default() {
        Period(wait) if wait <= WAIT => Ok(Instant::now() + wait),
        _ => Err(invalid(format!("`wait` is over the limit of {}", Period(WAIT)))),
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// The most items to return: 1 to 1,000, and 1,000 by default.
    #[param(value_type = Option<u32>)]
    limit: Option<Number<1, PAGE_ITEMS>>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

impl Paging {
    pub(super) fn limit(&self) -> u32 {
        self.limit.map_or(PAGE_ITEMS, Number::get)
    }

    pub(super) fn cursor<K: FromStr>(&self) -> Reply<Option<K>> {
        let cursor = self.cursor.as_deref().filter(|cursor| !cursor.is_empty());
        cursor.map(str::parse).transpose().map_err(|_| invalid("the cursor is not from this list"))
    }

    /// `items` start after the cursor. A cursor is a key, so it outlives the item that it names.
    pub(super) fn page<T>(
        &self,
        items: impl Iterator<Item = T>,
        key: fn(&T) -> String,
    ) -> Json<Page<T>> {
        let mut rest = items;
        let items: Vec<T> = rest.by_ref().take(self.limit() as usize).collect();
        let next = rest.next().and(items.last()).map(key);
        Json(Page { items, next })
    }
}

/// The paging of a list that can be searched.
pub(super) type Listing = Both<Searching, Paging>;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Searching {
    /// Words that must each be part of an item's names, labels or state, in any case.
    #[serde(default)]
    #[param(value_type = Option<String>, required = false)]
    pub(super) search: Search,
}

impl Listing {
    pub(super) fn cursor<K: FromStr>(&self) -> Reply<Option<K>> {
        self.1.cursor()
    }

    pub(super) fn finds(&self, item: &impl Searchable) -> bool {
        self.0.search.finds(item)
    }

    pub(super) fn page<T: Searchable>(
        &self,
        items: impl Iterator<Item = T>,
        key: fn(&T) -> String,
    ) -> Json<Page<T>> {
        self.1.page(items.filter(|item| self.finds(item)), key)
    }
}

/// Two sets of parameters on one route.
pub(super) struct Both<A, B>(pub(super) A, pub(super) B);

impl<'de, A: DeserializeOwned, B: DeserializeOwned> Deserialize<'de> for Both<A, B> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let fields = Value::deserialize(input)?;
        let both = A::deserialize(&fields).and_then(|a| Ok(Self(a, B::deserialize(&fields)?)));
        both.map_err(serde::de::Error::custom)
    }
}

impl<A: IntoParams, B: IntoParams> IntoParams for Both<A, B> {
    fn into_params(place: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        [A::into_params(&place), B::into_params(&place)].concat()
    }
}

pub(super) struct Conditions(pub(super) Precondition);

impl IntoParams for Conditions {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let header = |name, meaning| {
            let it = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Header);
            let it = it.required(Required::False).description(Some(meaning));
            it.schema(Some(String::schema())).build()
        };
        vec![
            header("If-Match", "Go ahead only if it still has this `etag`."),
            header("If-None-Match", "With `*`, go ahead only if it does not exist."),
        ]
    }
}

impl FromRequestParts<App> for Conditions {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Reply<Self> {
        let tags = |name| -> Vec<String> {
            let lines = parts.headers.get_all(name).iter();
            let lines = lines.map(|line| String::from_utf8_lossy(line.as_bytes()).into_owned());
            let tags = lines.collect::<Vec<_>>().join(",");
            let tags = tags.split(',').filter(|_| !tags.is_empty());
            tags.map(|tag| tag.trim().trim_matches('"').to_owned()).collect()
        };
        let absent = match &tags(header::IF_NONE_MATCH)[..] {
            [] => false,
            [any] if any == "*" => true,
            _ => return Err(invalid("on a write, If-None-Match can only be `*`")),
        };
        let matches = parts.headers.contains_key(header::IF_MATCH).then(|| tags(header::IF_MATCH));
        Ok(Self(Precondition { matches, absent }))
    }
}

/// A body in JSON or YAML, whatever its content type says.
pub(super) struct Document<T>(pub(super) T);

impl<T: DeserializeOwned + Send + 'static> FromRequest<App> for Document<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, app: &App) -> Reply<Self> {
        let bytes = body_of(request, DOCUMENT_BYTES).await?;
        let read = if bytes.len() <= SMALL_DOCUMENT_BYTES {
            document::read(&bytes)
        } else {
            app.turns.off_thread(move || document::read(&bytes)).await?
        };
        Ok(Self(read.map_err(Problem::from)?))
    }
}

/// The same, where an empty body will do.
pub(super) struct Optional<T>(pub(super) T);

impl<T: DeserializeOwned + Default + Send + 'static> FromRequest<App> for Optional<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, app: &App) -> Reply<Self> {
        if axum::body::HttpBody::is_end_stream(request.body()) {
            return Ok(Self(T::default()));
        }
        Document::from_request(request, app).await.map(|Document(body)| Self(body))
    }
}

pub(super) async fn body_of(request: Request, limit: usize) -> Reply<Vec<u8>> {
    let bytes = timeout(BODY_TIMEOUT, read_body(request, limit)).await;
    bytes.map_err(|_| invalid("the body took too long to arrive"))?
}

async fn read_body(request: Request, limit: usize) -> Reply<Vec<u8>> {
    let declared = request.headers().get(header::CONTENT_LENGTH);
    let declared = declared.and_then(|length| length.to_str().ok()?.parse().ok()).unwrap_or(0);
    let (mut chunks, mut bytes) = (request.into_body().into_data_stream(), Vec::new());
    while bytes.len().max(declared) <= limit {
        let Some(chunk) = chunks.next().await else { return Ok(bytes) };
        bytes.extend_from_slice(&chunk.map_err(invalid)?);
    }
    let _ =
        timeout(DISCARD_TIMEOUT, async { while let Some(Ok(_)) = chunks.next().await {} }).await;
    Err(refuse(
        Code::TooLarge,
        format!("the body is larger than the limit of {}", ByteSize(limit as u64)),
    ))
}
