//! What every fake service does alike: sessions, paging, expansion, ETags and tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::Response;
use serde_json::{Value, json};

use super::pages::{Pages, ROOT, etag, link, unlink};
use crate::fake::{Board, serve_http};

const USER: &str = "operator";
pub(in crate::redfish) const PASSWORD: &str = "fake-pa55word";
/// The two, as Basic authentication sends them.
const BASIC: &str = "Basic b3BlcmF0b3I6ZmFrZS1wYTU1d29yZA==";
const SESSIONS: &str = "/SessionService/Sessions";
const MONITORS: &str = "/TaskService/TaskMonitors/";
const TASKS_KEPT: usize = 3;
const METADATA: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<edmx:Edmx xmlns:edmx="http://docs.oasis-open.org/odata/ns/edmx" Version="4.0">
<edmx:DataServices><Schema xmlns="http://docs.oasis-open.org/odata/ns/edm" Namespace="Service">
<EntityContainer Name="Service"/></Schema></edmx:DataServices></edmx:Edmx>"#;

/// What is behind the front.
pub(in crate::redfish) trait Backend: Send + 'static {
    fn pages(&mut self) -> Arc<Pages>;
    fn write(&mut self, method: &str, path: &str, body: &Value) -> Answer;
}

/// What the standard leaves to each service.
#[derive(Clone, Copy, Default)]
pub(in crate::redfish) struct Manners {
    pub(in crate::redfish) expands: bool,
    pub(in crate::redfish) page_size: Option<usize>,
    pub(in crate::redfish) demands_etags: bool,
    pub(in crate::redfish) tasks: Tasks,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::redfish) enum Tasks {
    /// A slow request is answered when it is done.
    #[default]
    Never,
    WhenSlow,
    Always,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::redfish) enum Timing {
    #[default]
    Now,
    WhenIdle,
    Never,
}

#[derive(Clone, Default)]
pub(in crate::redfish) struct Answer {
    pub(in crate::redfish) status: u16,
    pub(in crate::redfish) headers: Vec<(&'static str, String)>,
    pub(in crate::redfish) body: Value,
    pub(in crate::redfish) timing: Timing,
}

impl Answer {
    pub(in crate::redfish) fn done() -> Self {
        Self { status: 204, ..Self::default() }
    }

    pub(super) fn created(path: &str) -> Self {
        let headers = vec![("Location", format!("{ROOT}{path}"))];
        Self { status: 201, headers, body: link(path), ..Self::default() }
    }

    pub(in crate::redfish) fn error(status: u16, message: &str) -> Self {
        let body = json!({"error": {"code": "Base.1.22.GeneralError", "message": message}});
        Self { status, body, ..Self::default() }
    }
}

struct Task {
    request: (Method, String),
    is_running: bool,
    outcome: Answer,
}

pub(in crate::redfish) struct Front<B> {
    pub(in crate::redfish) backend: B,
    pub(in crate::redfish) manners: Manners,
    pub(in crate::redfish) sessions: BTreeSet<u32>,
    /// Successful or not.
    pub(in crate::redfish) logins: u32,
    board: Board,
    tasks: BTreeMap<u32, Task>,
}

/// A service that is running.
pub(in crate::redfish) struct Served<B> {
    /// The keys of a configuration that reach it, in flow YAML.
    pub(in crate::redfish) access: String,
    front: Arc<Mutex<Front<B>>>,
}

impl<B: Backend> Served<B> {
    pub(in crate::redfish) fn start(
        backend: B,
        manners: Manners,
        board: &Board,
        folder: &Path,
    ) -> std::io::Result<Self> {
        let (sessions, tasks) = Default::default();
        let front = Front { backend, manners, sessions, logins: 0, board: board.clone(), tasks };
        let front = Arc::new(Mutex::new(front));
        let (shared, board) = (Arc::clone(&front), board.clone());
        let handler = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
            let body = serde_json::from_slice(&body).unwrap_or_default();
            let answer = lock(&shared).answer(&method, &uri, &headers, &body);
            deliver(answer, &board).await
        };
        let metadata = async || ([("Content-Type", "application/xml")], METADATA);
        let router =
            axum::Router::new().route("/redfish/v1/$metadata", axum::routing::get(metadata));
        let url = serve_http(router.fallback(handler))?;
        let file = folder.join("redfish-password");
        if !file.exists() {
            std::fs::write(&file, PASSWORD)?;
        }
        let file = json!(file.to_string_lossy());
        Ok(Self {
            access: format!("url: \"{url}\", user: {USER}, password: {{file: {file}}}"),
            front,
        })
    }

    pub(in crate::redfish) fn front(&self) -> MutexGuard<'_, Front<B>> {
        lock(&self.front)
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn deliver(Answer { status, headers, body, timing }: Answer, board: &Board) -> Response {
    while timing == Timing::Never || timing == Timing::WhenIdle && board.is_busy() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let content = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    let usual = [("Content-Type", "application/json".into()), ("OData-Version", "4.0".into())];
    (usual.into_iter().chain(headers))
        .fold(Response::builder().status(status), |it, (name, value)| it.header(name, value))
        .body(board.mangle(content).into())
        .unwrap_or_default()
}

fn token(session: u32) -> String {
    format!("fake-t0ken-{session:04}")
}

impl<B: Backend> Front<B> {
    fn answer(&mut self, method: &Method, uri: &Uri, headers: &HeaderMap, body: &Value) -> Answer {
        let header = |name| headers.get(name).and_then(|it| it.to_str().ok());
        let Some(path) = uri.path().trim_end_matches('/').strip_prefix(ROOT) else {
            return Answer::error(404, "no such resource");
        };
        let session = path.strip_prefix(SESSIONS);
        if method != Method::GET && session.is_none() {
            self.board.note_write(format!("{method} {path}"));
        }
        if !self.board.is_busy() {
            self.tasks.values_mut().for_each(|task| task.is_running = false);
        }
        let is_known = header("Authorization") == Some(BASIC)
            || self.sessions.iter().any(|it| header("X-Auth-Token") == Some(&token(*it)));
        match (method.as_str(), session) {
            ("POST", Some("")) => self.log_in(body),
            _ if !is_known && !path.is_empty() => Answer::error(401, "log in first"),
            ("DELETE", Some(id)) => {
                self.sessions.retain(|it| format!("/{it}") != id);
                Answer::done()
            }
            ("GET", _) => self.get(path, uri.query().unwrap_or_default()),
            _ => self.write(method, path, header("If-Match"), body),
        }
    }

    fn log_in(&mut self, body: &Value) -> Answer {
        self.logins += 1;
        if body["UserName"] != USER || body["Password"] != PASSWORD {
            return Answer::error(401, "wrong user or password");
        }
        self.sessions.insert(self.logins);
        let mut answer = Answer::created(&format!("{SESSIONS}/{}", self.logins));
        answer.headers.push(("X-Auth-Token", token(self.logins)));
        answer
    }

    fn own_pages(&self) -> Pages {
        let mut pages = Pages::default();
        pages.add("/SessionService", "SessionService.v1_2_0", json!({"Sessions": link(SESSIONS)}));
        pages.collection(SESSIONS, "Session");
        for id in &self.sessions {
            pages.add(&format!("{SESSIONS}/{id}"), "Session.v1_8_0", json!({"UserName": USER}));
        }
        let tasks = "/TaskService/Tasks";
        pages.add("/TaskService", "TaskService.v1_2_0", json!({"Tasks": link(tasks)}));
        pages.collection(tasks, "Task");
        for (id, Task { request: (method, path), is_running, outcome }) in &self.tasks {
            let ended = if outcome.status < 300 { "Completed" } else { "Exception" };
            let task = json!({
                "TaskState": if *is_running { "Running" } else { ended },
                "Payload": {"HttpOperation": method.as_str(), "TargetUri": format!("{ROOT}{path}")},
            });
            pages.add(&format!("{tasks}/{id}"), "Task.v1_7_0", task);
        }
        pages
    }

    fn get(&mut self, path: &str, query: &str) -> Answer {
        if let Some(id) = path.strip_prefix(MONITORS) {
            return match id.parse().ok().and_then(|id| self.tasks.get(&id)) {
                Some(Task { is_running: true, .. }) => Answer { status: 202, ..Answer::default() },
                Some(task) => task.outcome.clone(),
                None => Answer::error(404, "no such task"),
            };
        }
        let is_own = path.starts_with("/SessionService") || path.starts_with("/TaskService");
        let pages = if is_own { Arc::new(self.own_pages()) } else { self.backend.pages() };
        let Some(mut body) = pages.0.get(path).cloned() else {
            return Answer::error(404, "no such resource");
        };
        let tag = |page: &Value| self.manners.demands_etags.then(|| etag(page));
        let headers = tag(&body).map(|it| ("ETag", it)).into_iter().collect();
        if let Some(members) = body["Members"].as_array().cloned() {
            let skip = query.strip_prefix("$skip=").and_then(|it| it.parse().ok()).unwrap_or(0);
            let size = self.manners.page_size.unwrap_or(members.len());
            let shown = |member: &Value| {
                let page = unlink(member).and_then(|it| pages.0.get(it));
                let page = page.filter(|_| self.manners.expands && query == "$expand=.");
                let mut shown = page.unwrap_or(member).clone();
                if let Some(tag) = page.and_then(tag) {
                    shown["@odata.etag"] = tag.into();
                }
                shown
            };
            body["Members"] = members.iter().skip(skip).take(size).map(shown).collect();
            if body["Members@odata.count"].is_null() {
                body["Members@odata.count"] = members.len().into();
            }
            if skip.saturating_add(size) < members.len() {
                body["Members@odata.nextLink"] =
                    format!("{ROOT}{path}?$skip={}", skip + size).into();
            }
        }
        Answer { status: 200, headers, body, timing: Timing::Now }
    }

    fn write(
        &mut self,
        method: &Method,
        path: &str,
        if_match: Option<&str>,
        body: &Value,
    ) -> Answer {
        if self.manners.demands_etags && method != Method::POST {
            match (self.backend.pages().0.get(path).map(etag), if_match) {
                (Some(_), None) => return Answer::error(428, "send If-Match"),
                (Some(tag), Some(sent)) if tag != sent => return Answer::error(412, "stale ETag"),
                _ => {}
            }
        }
        let answer = self.backend.write(method.as_str(), path, body);
        let is_running = answer.timing == Timing::WhenIdle;
        let is_task = match self.manners.tasks {
            Tasks::Never => false,
            Tasks::WhenSlow => is_running,
            Tasks::Always => answer.timing != Timing::Never,
        };
        if !is_task {
            return answer;
        }
        let id = self.tasks.last_key_value().map_or(1, |(last, _)| last + 1);
        if self.tasks.len() >= TASKS_KEPT && !self.board.is_busy() {
            self.tasks.pop_first();
        }
        let outcome = Answer { timing: Timing::Now, ..answer };
        self.tasks
            .insert(id, Task { request: (method.clone(), path.to_owned()), is_running, outcome });
        let headers = vec![("Location", format!("{ROOT}{MONITORS}{id}"))];
        Answer { status: 202, headers, ..Answer::default() }
    }
}
