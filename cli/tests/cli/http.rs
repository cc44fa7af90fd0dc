//! Plain requests, so that tests see statuses and headers as any program would.

use laneyard_client::tls::Trust;
use reqwest::header::HeaderMap;
use serde_json::Value;

#[derive(Clone)]
pub(crate) struct Http {
    client: reqwest::Client,
    pub(crate) url: String,
    pub(crate) token: String,
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) json: Value,
}

impl Answer {
    /// The status, and the code if it is a problem.
    pub(crate) fn verdict(&self) -> String {
        format!("{} {}", self.status, self.json["code"].as_str().unwrap_or_default())
            .trim()
            .to_owned()
    }
}

impl Http {
    pub(crate) fn new(url: &str, token: &str, trust: &Trust) -> Self {
        Self {
            client: trust.http_client().no_proxy().build().unwrap(),
            url: url.into(),
            token: token.into(),
        }
    }

    pub(crate) fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    /// `line` is a method and a path, which is under `/api/v1` unless it starts with a slash.
    pub(crate) fn request(&self, line: &str) -> reqwest::RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        let base = if path.starts_with('/') { "" } else { "/api/v1/" };
        let request =
            self.client.request(method.parse().unwrap(), format!("{}{base}{path}", self.url));
        if self.token.is_empty() { request } else { request.bearer_auth(&self.token) }
    }

    pub(crate) async fn call(&self, line: &str, body: &str) -> Answer {
        send(self.request(line).body(body.to_owned())).await
    }

    pub(crate) async fn get(&self, path: &str) -> Value {
        let answer = self.call(&format!("GET {path}"), "").await;
        assert_eq!(answer.status, 200, "{answer:?}");
        answer.json
    }
}

pub(crate) async fn send(request: reqwest::RequestBuilder) -> Answer {
    let response = request.send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    Answer { status, headers, json: response.json().await.unwrap_or_default() }
}
