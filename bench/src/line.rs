//! One client's connection. It does as little as it can, since it shares the processors with
//! what it measures.

use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use laneyard_lab::Site;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

#[derive(Clone)]
pub(crate) struct Server {
    address: String,
    tls: TlsConnector,
    authorization: String,
}

pub(crate) struct Line {
    sender: SendRequest<Full<Bytes>>,
    authorization: String,
}

impl Server {
    pub(crate) fn new(address: &str, ca: &str, token: &str) -> Result<Self> {
        let tls = laneyard_client::tls::pinned(ca.parse()?).with_no_client_auth();
        let (address, authorization) = (address.replace("https://", ""), format!("Bearer {token}"));
        Ok(Self { address, tls: Arc::new(tls).into(), authorization })
    }

    pub(crate) fn director_of(site: &Site) -> Result<Self> {
        Self::new(site.login("url"), site.login("ca"), site.login("token"))
    }

    pub(crate) async fn dial(&self) -> Result<Line> {
        let stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        let stream = self.tls.connect("localhost".try_into()?, stream).await?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Line { sender, authorization: self.authorization.clone() })
    }
}

impl Line {
    pub(crate) async fn open(
        &mut self,
        method: Method,
        path: &str,
        body: String,
    ) -> Result<Response<Incoming>> {
        let request = Request::builder().method(method).uri(format!("/api/v1/{path}"));
        let request =
            request.header("host", "localhost").header("authorization", &self.authorization);
        self.sender.ready().await?;
        Ok(self.sender.send_request(request.body(body.into())?).await?)
    }

    pub(crate) async fn call(
        &mut self,
        method: Method,
        path: &str,
        body: String,
    ) -> Result<Response<Bytes>> {
        let (head, body) = self.open(method, path, body).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }

    async fn expect(
        &mut self,
        status: u16,
        method: Method,
        path: &str,
        body: String,
    ) -> Result<Bytes> {
        let reply = self.call(method, path, body).await?;
        ensure!(reply.status() == status, "{path}: {}: {:?}", reply.status(), reply.body());
        Ok(reply.into_body())
    }

    pub(crate) async fn get(&mut self, path: &str) -> Result<Bytes> {
        self.expect(200, Method::GET, path, String::new()).await
    }

    /// Returns once it is ready.
    pub(crate) async fn compose(&mut self, name: &str, spec: String) -> Result<Bytes> {
        self.expect(200, Method::PUT, &format!("compositions/{name}?wait=5m"), spec).await
    }

    /// Returns once it has gone.
    pub(crate) async fn decompose(&mut self, name: &str) -> Result<Bytes> {
        self.expect(204, Method::DELETE, &format!("compositions/{name}?wait=5m"), String::new())
            .await
    }
}
