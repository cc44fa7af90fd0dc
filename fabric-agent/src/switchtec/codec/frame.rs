//! The header that carries a request or a reply over TCP.

use super::{Decoded, PAYLOAD_BYTES, Request, malformed};

pub(crate) type Header = [u8; 16];

const SIGNATURE: [u8; 4] = 0x6d6c_7373_u32.to_be_bytes();
const VERSION: u8 = 1;
const COMMAND_CHANNEL: u8 = 1;

/// A function and a packet type.
type Sort = [u8; 2];
const OPEN: Sort = [1, 0xb1];
const ACCEPT: Sort = [2, 0xb1];
const CLOSE: Sort = [4, 0xb1];

/// Of a request, and of its reply.
fn sorts(request: &Request) -> (Sort, Sort) {
    match request {
        Request::Command { .. } => ([1, 0xb2], [3, 0xb2]),
        Request::Register(_) => ([2, 0xb2], [5, 0xb2]),
    }
}

fn frame(sort: Sort, service: [u8; 2], body: &[u8], output_bytes: u16) -> Vec<u8> {
    let length = u16::try_from(body.len()).expect("no request is larger than a payload");
    let fields = [[VERSION, 0], sort, service, length.to_be_bytes(), output_bytes.to_be_bytes()];
    [&SIGNATURE[..], fields.as_flattened(), &[0; 2], body].concat()
}

pub(crate) fn open(instance: u8) -> Vec<u8> {
    frame(OPEN, [instance, COMMAND_CHANNEL], &[], 0)
}

pub(crate) fn request(request: &Request, chip: u8) -> Vec<u8> {
    let output_bytes = match request {
        Request::Command { output_bytes, .. } => *output_bytes,
        Request::Register(_) => 0,
    };
    frame(sorts(request).0, [0; 2], &request.bytes(chip), output_bytes)
}

fn sort(header: &Header) -> Decoded<Sort> {
    if !header.starts_with(&SIGNATURE) {
        return malformed("is not in Switchtec's protocol");
    }
    Ok([header[6], header[7]])
}

pub(crate) fn accepted(header: &Header) -> Decoded<()> {
    match (sort(header)?, u16::from_be_bytes([header[12], header[13]])) {
        (ACCEPT, 0) => Ok(()),
        (_, code) => malformed(format!("rejects this instance, which may be in use (code {code})")),
    }
}

/// How many bytes follow the header of the reply to a request.
pub(crate) fn body_bytes(request: &Request, header: &Header) -> Decoded<usize> {
    match (sort(header)?, u16::from_be_bytes([header[10], header[11]])) {
        (CLOSE, _) => malformed("closes the channel"),
        (sort, _) if sort != sorts(request).1 => malformed("is to another kind of request"),
        (_, bytes) if bytes > PAYLOAD_BYTES + 4 => malformed(format!("claims {bytes} bytes")),
        (_, bytes) => Ok(bytes.into()),
    }
}
