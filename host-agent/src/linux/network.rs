//! What uses a NIC, and whether the agent itself talks through it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs, UdpSocket};
use std::path::Path;

use laneyard_agent::{DirectorUrl, Endpoint};
use nix::ifaddrs::getifaddrs;

use super::sysfs::{Function, names, text};

pub(super) fn uses(function: &Function) -> Vec<String> {
    const IFF_UP: u32 = 1;
    let (folder, mut uses) = (function.path.join("net"), Vec::new());
    for name in names(&folder) {
        let flags = text(folder.join(&name).join("flags"));
        let flags = flags.and_then(|it| u32::from_str_radix(it.strip_prefix("0x")?, 16).ok());
        uses.extend(
            uppers(&folder.join(&name)).map(|upper| format!("interface {name} is part of {upper}")),
        );
        uses.extend(
            flags
                .is_none_or(|flags| flags & IFF_UP != 0)
                .then(|| format!("interface {name} is up")),
        );
    }
    // sysfs lists only the interfaces of the reader's own namespace.
    if folder.is_dir() && names(&folder).is_empty() {
        uses.push("its interface is in another network namespace".to_owned());
    }
    uses
}

fn uppers(interface: &Path) -> impl Iterator<Item = String> + use<> {
    names(interface).into_iter().filter_map(|name| Some(name.strip_prefix("upper_")?.to_owned()))
}

/// The interface of this function that the way to the director goes through, or rests on.
pub(super) fn lifeline(root: &Path, function: &Function, director: &DirectorUrl) -> Option<String> {
    fn carries(root: &Path, interface: &str, own: &str) -> bool {
        interface == own
            || uppers(&root.join("sys/class/net").join(interface)).any(|it| carries(root, &it, own))
    }
    let interfaces = Some(names(function.path.join("net"))).filter(|it| !it.is_empty())?;
    let ways = Vec::from_iter(director.endpoints().iter().filter_map(way_to));
    let name = interfaces.into_iter().find(|it| ways.iter().any(|own| carries(root, it, own)))?;
    Some(format!("the agent reaches the director through {name}"))
}

/// Connecting a UDP socket chooses a route, and sends nothing.
fn way_to(Endpoint { host, port }: &Endpoint) -> Option<String> {
    let address = (host.as_str(), *port).to_socket_addrs().ok()?.next()?;
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    let local = socket.connect(address).and_then(|()| socket.local_addr()).ok()?.ip();
    let has_it = |it: &nix::ifaddrs::InterfaceAddress| {
        it.address.is_some_and(|address| {
            let (v4, v6) = (address.as_sockaddr_in(), address.as_sockaddr_in6());
            v4.is_some_and(|it| it.ip() == local) || v6.is_some_and(|it| it.ip() == local)
        })
    };
    // An alias, `eth0:1`, is its interface.
    Some(getifaddrs().ok()?.find(has_it)?.interface_name.split(':').next()?.to_owned())
}
