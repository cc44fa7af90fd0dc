//! Unary gRPC methods as routes, so that nothing is generated and no `protoc` is needed.

use std::future::Future;
use std::io;
use std::path::Path;

use axum::extract::Request;
use axum::routing::{MethodRouter, post};
use prost::Message;
use tokio::net::UnixListener;
use tonic::server::Grpc;
use tonic::{Response, Status};
use tonic_prost::ProstCodec;

pub(crate) fn unary<In, Out, Answer>(
    method: impl Fn(In) -> Answer + Clone + Send + Sync + 'static,
) -> MethodRouter
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    Answer: Future<Output = Out> + Send,
{
    post(move |request: Request| async move {
        let service = tower::service_fn(move |call: tonic::Request<In>| {
            let answer = method(call.into_inner());
            async move { Ok::<_, Status>(Response::new(answer.await)) }
        });
        Grpc::new(ProstCodec::default()).unary(service, request).await
    })
}

/// Takes the place of any socket that an earlier run has left.
pub(crate) fn listen(path: &Path) -> io::Result<UnixListener> {
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    let _ = std::fs::remove_file(path);
    UnixListener::bind(path)
}
