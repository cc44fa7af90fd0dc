//! What uses a NIC, and whether the agent itself talks through it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs, UdpSocket};
use std::path::Path;

use laneyard_agent::DirectorUrl;
use laneyard_api::Address;
use nix::ifaddrs::getifaddrs;

use super::sysfs::{Function, names, text};

/// One that only serves sources has been brought up for them, and they have gone first.
pub(super) fn uses(function: &Function, is_for_sources: bool) -> Vec<String> {
    const IFF_UP: u32 = 1;
    let (folder, mut uses) = (function.path.join("net"), Vec::new());
    for name in names(&folder) {
        let flags = text(folder.join(&name).join("flags"));
        let flags = flags.and_then(|it| u32::from_str_radix(it.strip_prefix("0x")?, 16).ok());
        uses.extend(
            uppers(&folder.join(&name)).map(|upper| format!("interface {name} is part of {upper}")),
        );
        uses.extend(
            (!is_for_sources && flags.is_none_or(|flags| flags & IFF_UP != 0))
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
    let ways =
        Vec::from_iter(director.endpoints().iter().filter_map(|it| way_to(&it.host, it.port)));
    let name = interfaces.into_iter().find(|it| ways.iter().any(|own| carries(root, it, own)))?;
    Some(format!("the agent reaches the director through {name}"))
}

/// The interface that leads there. Connecting a UDP socket chooses a route, and sends nothing.
pub(super) fn way_to(host: &str, port: u16) -> Option<String> {
    let address = (host, port).to_socket_addrs().ok()?.next()?;
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    let local = socket.connect(address).and_then(|()| socket.local_addr()).ok()?.ip();
    addresses().find(|(_, address)| *address == local).map(|(interface, _)| interface)
}

fn addresses() -> impl Iterator<Item = (String, IpAddr)> {
    getifaddrs().into_iter().flatten().filter_map(|it| {
        let (v4, v6) =
            (it.address?.as_sockaddr_in().copied(), it.address?.as_sockaddr_in6().copied());
        let address = v4.map(|it| it.ip().into()).or(v6.map(|it| it.ip().into()))?;
        // An alias, `eth0:1`, is its interface.
        Some((it.interface_name.split(':').next()?.to_owned(), address))
    })
}

/// The PCI function that an interface is, or that a VLAN or bond first rests on.
pub(super) fn function_of(root: &Path, interface: &str) -> Option<Address> {
    let folder = root.join("sys/class/net").join(interface);
    match folder.join("device").canonicalize() {
        Ok(device) => device.ancestors().find_map(|it| it.file_name()?.to_str()?.parse().ok()),
        Err(_) => names(folder).iter().find_map(|it| function_of(root, it.strip_prefix("lower_")?)),
    }
}

/// libcufile takes only IPv4.
pub(super) fn rdma_addresses(root: &Path) -> Vec<IpAddr> {
    let speaks_rdma = |function: Address| {
        root.join(format!("sys/bus/pci/devices/{function}/infiniband")).exists()
    };
    let found = addresses()
        .filter(|(name, it)| it.is_ipv4() && function_of(root, name).is_some_and(speaks_rdma));
    found.map(|(_, address)| address).collect()
}
