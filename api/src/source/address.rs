//! A source's address: its servers, and then what it is on them.

use std::net::IpAddr;

use super::SourceKind;
use crate::Prefix;
use crate::limits::ADDRESS_BYTES;

fn example(kind: SourceKind) -> &'static str {
    match kind {
        SourceKind::Nvmeof => "192.0.2.7:4420/nqn.2026-01.org.example:corpus",
        SourceKind::Nfs => "nas.example.org:/corpus",
        SourceKind::Lustre => "192.0.2.7@o2ib:192.0.2.8@o2ib:/scratch",
        SourceKind::Weka => "weka-1,weka-2/default",
        SourceKind::ThreeFs => "192.0.2.7:8000/stage",
        SourceKind::S3 => "https://s3.eu-west-1.amazonaws.com/bucket",
    }
}

pub(super) fn split(kind: SourceKind, address: &str) -> Option<(&str, &str)> {
    let after_scheme = address.find("://").map_or(0, |at| at + "://".len());
    let slash = after_scheme + address[after_scheme..].find('/')?;
    match kind {
        SourceKind::Nfs | SourceKind::Lustre => {
            Some((address[..slash].strip_suffix(':')?, &address[slash..]))
        }
        _ => Some((&address[..slash], &address[slash + 1..])),
    }
}

/// An IPv6 address is written in brackets, and returned without.
pub(super) fn host_and_port(server: &str) -> Option<(&str, Option<u16>)> {
    let (host, rest) = match server.strip_prefix('[') {
        Some(inside) => inside.split_once(']').filter(|(it, _)| it.parse::<IpAddr>().is_ok())?,
        None => Some(server.split_at(server.find(':').unwrap_or(server.len())))
            .filter(|(name, _)| is_name(name, ""))?,
    };
    match rest {
        "" => Some((host, None)),
        _ => Some((host, Some(rest.strip_prefix(':')?.parse().ok().filter(|port| *port > 0)?))),
    }
}

/// It cannot pass for a flag, nor end a list of options.
fn is_name(text: &str, also: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c) || also.contains(c))
}

fn is_valid(kind: SourceKind, address: &str) -> Option<bool> {
    let (servers, what) = split(kind, address)?;
    let has_ip = |server| host_and_port(server).is_some_and(|it| it.0.parse::<IpAddr>().is_ok());
    let is_path = |path: &str| is_name(&format!("x{path}"), "/+@=");
    Some(match kind {
        // The kernel looks up no names.
        SourceKind::Nvmeof => has_ip(servers) && what.starts_with("nqn.") && is_name(what, ":"),
        SourceKind::Nfs => host_and_port(servers)?.1.is_none() && is_path(what),
        SourceKind::Lustre => {
            let is_nid = |nid: &str| {
                nid.split_once('@').is_some_and(|(host, net)| is_name(host, "") && is_name(net, ""))
            };
            servers.split([':', ',']).all(is_nid) && is_name(&what[1..], "/")
        }
        SourceKind::Weka => {
            servers.split(',').all(|it| host_and_port(it).is_some()) && is_name(what, "")
        }
        SourceKind::ThreeFs => {
            let has_port = |server| host_and_port(server).is_some_and(|it| it.1.is_some());
            servers.split(',').all(|it| has_ip(it) && has_port(it)) && is_name(what, "")
        }
        SourceKind::S3 => {
            let server = servers.strip_prefix("https://").or(servers.strip_prefix("http://"))?;
            let (bucket, prefix) = what.split_once('/').unwrap_or((what, ""));
            host_and_port(server).is_some()
                && is_name(bucket, "")
                && prefix.parse::<Prefix>().is_ok()
        }
    })
}

/// The complaint never repeats it, since it may have a password in it.
pub(super) fn check(kind: SourceKind, address: &str) -> Result<String, String> {
    let address = match address.trim() {
        text if kind == SourceKind::S3 => text.trim_end_matches('/').to_owned(),
        // As 3FS's own configuration has them.
        text if kind == SourceKind::ThreeFs => text.replace("RDMA://", ""),
        text => text.to_owned(),
    };
    if address.len() > ADDRESS_BYTES {
        return Err(format!("`address` is over the limit of {ADDRESS_BYTES} bytes"));
    }
    match is_valid(kind, &address) {
        Some(true) => Ok(address),
        _ => Err(format!("for {kind}, write `address` like {}", example(kind))),
    }
}
