//! A fake Liqid Director over a [`Board`]: its transport, its habits, and what can befall it.
//!
//! The board says which host has a card. Groups, machines and edits are kept here.

mod reads;
mod state;
mod writes;

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

pub use self::state::{Director, Habits, Mishap};
use crate::fake::{Board, serve_http};

const BASE: &str = "/liqid/api/v2/";
const USER: &str = "admin";
pub const PASSWORD: &str = "open-sesame";
/// The two above, as Basic authentication writes them.
const BASIC: &str = "Basic YWRtaW46b3Blbi1zZXNhbWU=";
pub const KEY: &str = "7c1f09b2d4e6a8c0";
const KEY_LABEL: &str = "laneyard";

/// Between them, they take each side of all that is not known about a real Director.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    /// It has no groups and asks for no credentials, and answers once the work is done.
    Bare,
    /// Each host has a machine in a group of its own, and the cards are in the first one's pool.
    /// It asks for a password, and reprograms in the background.
    Established,
    /// As `Bare`, but it asks for a key, forgets finished work, and lists what is only staged.
    Forgetful,
}

impl Variant {
    pub const ALL: [Self; 3] = [Self::Bare, Self::Established, Self::Forgetful];

    fn habits(self) -> Habits {
        Habits {
            wants_credentials: self != Self::Bare,
            fails_with_status: self == Self::Established,
            works_in_background: self != Self::Bare,
            forgets_tasks: self == Self::Forgetful,
            lists_whole_groups: self == Self::Established,
            lists_staged: self == Self::Forgetful,
            hides_devices_from_topology: false,
        }
    }
}

#[derive(Clone)]
pub struct Fake {
    director: Arc<Mutex<Director>>,
    board: Board,
}

/// Returns the configuration of a fabric agent that drives it.
pub fn start(board: &Board, folder: &Path, variant: Variant) -> io::Result<String> {
    Fake::start(board, folder, variant).map(|(_, config)| config)
}

/// What the Director makes of a request.
enum Answer {
    Data(Vec<Value>),
    /// With the number of the task.
    Accepted(usize),
    /// To be given once the board is idle.
    Later(Value),
    Refusal(&'static str),
    NotFound,
    Silence,
}

impl Fake {
    /// As [`start`], for a test that will meddle.
    pub fn start(board: &Board, folder: &Path, variant: Variant) -> io::Result<(Self, String)> {
        let mut director = Director::new(board.clone(), variant.habits());
        director.keys.insert(KEY_LABEL.to_owned(), KEY.to_owned());
        let secret = |text| {
            let file = folder.join("liqid-secret");
            std::fs::write(&file, text).map(|()| json!({"file": file}))
        };
        let options = match variant {
            Variant::Bare => String::new(),
            Variant::Established => {
                director.establish();
                let password = secret(PASSWORD)?;
                format!("  user: {USER}\n  password: {password}\n  groups: [east, west]\n")
            }
            Variant::Forgetful => format!("  key: {}\n", secret(KEY)?),
        };
        let fake = Self { director: Arc::new(Mutex::new(director)), board: board.clone() };
        let url = serve_http(axum::Router::new().fallback(serve).with_state(fake.clone()))?;
        let config = format!(
            "liqid:\n  url: {url}\n  pause: 0s\n  peer_to_peer: true\n{options}\
             hosts:\n  - {{host: h1, port: plx0/0}}\n  - {{host: h2, port: plx0/1}}\n"
        );
        Ok((fake, config))
    }

    pub fn director(&self) -> MutexGuard<'_, Director> {
        let mut director = self.director.lock().unwrap_or_else(PoisonError::into_inner);
        director.catch_up();
        director
    }

    fn admits(&self, headers: &HeaderMap) -> bool {
        let (director, header) = (self.director(), |name| headers.get(name)?.to_str().ok());
        !director.habits.wants_credentials
            || header("Authorization") == Some(BASIC)
            || director.keys.values().any(|key| header("X-API-Key") == Some(key))
    }

    fn reply(&self, status: u16, response: Value) -> Response {
        let content = self.board.mangle(json!({"response": response}).to_string().into_bytes());
        let status = StatusCode::from_u16(status).unwrap_or_default();
        (status, [("Content-Type", "application/json")], content).into_response()
    }
}

async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

async fn serve(
    State(fake): State<Fake>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let path = uri.path().strip_prefix(BASE).unwrap_or_default();
    let call = format!("{method} {path}");
    if method != Method::GET {
        fake.board.note_write(&call);
    }
    if !fake.admits(&headers) {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let answer = if method == Method::GET {
        fake.director().read(path, uri.query().unwrap_or_default())
    } else {
        let body = serde_json::from_slice(&body).unwrap_or_default();
        let answer = fake.director().receive(&call, &body);
        until(|| !fake.director().is_stalled).await;
        answer
    };

    let success = |data| json!({"data": data, "errors": null, "code": 0});
    match answer {
        Answer::Data(data) => fake.reply(200, success(data)),
        Answer::Accepted(task) => {
            // The Director need not know the address by which it is reached.
            let href = format!("http://director.invalid:8080{BASE}task/{task}");
            fake.reply(202, success(vec![json!({"links": [{"rel": "self", "href": href}]})]))
        }
        Answer::Later(item) => {
            until(|| !fake.board.is_busy()).await;
            fake.reply(200, success(vec![item]))
        }
        Answer::Refusal(why) => {
            let errors = json!([{"code": 1, "message": why, "type": "LiqidException"}]);
            let status = match fake.director().habits.fails_with_status {
                true if method == Method::DELETE => 400,
                true => 500,
                false => 200,
            };
            fake.reply(status, json!({"data": [], "errors": errors, "code": 1}))
        }
        Answer::NotFound => StatusCode::NOT_FOUND.into_response(),
        Answer::Silence => {
            let cut = [Err::<Bytes, _>(io::Error::from(io::ErrorKind::ConnectionReset))];
            Body::from_stream(futures_util::stream::iter(cut)).into_response()
        }
    }
}
