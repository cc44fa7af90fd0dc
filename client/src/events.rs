//! The director's event stream.

use reqwest::Response;
use serde_json::Value;

use crate::{Client, Error};

pub struct Events<'a> {
    client: &'a Client,
    response: Response,
    unread: Vec<u8>,
}

impl<'a> Events<'a> {
    pub(crate) fn new(client: &'a Client, response: Response) -> Self {
        Self { client, response, unread: Vec::new() }
    }

    /// `None` once the director has ended the stream. It writes each event on one `data` line.
    pub async fn next(&mut self) -> Result<Option<Value>, Error> {
        loop {
            while let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                if let Some(data) = line.strip_prefix(b"data:") {
                    return serde_json::from_slice(data).map_err(|e| self.client.unexpected(e));
                }
            }
            match self.response.chunk().await.map_err(|error| self.client.unreachable(&error))? {
                Some(chunk) => self.unread.extend(chunk),
                None => return Ok(None),
            }
        }
    }
}
