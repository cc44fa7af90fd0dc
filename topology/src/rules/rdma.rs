//! What GPUDirect RDMA needs beyond a clear path.

use laneyard_api::machine::{Fact, Machine};
use laneyard_api::{Address, FindingCode as Code};

use super::gpu::Gpu;
use super::note::Note;
use crate::system::software::{PEERMEM, is_at_least};

pub(super) fn check_port(machine: &Machine, nic: Address) -> Option<Note> {
    let function = machine.functions.get(&nic)?;
    let note = match function.rdma {
        Fact::Present(port) if port.is_active => return None,
        Fact::Present(_) => Note::problem(Code::RdmaPort, "no RDMA port is active on {at}")
            .fix("check the cable and, on InfiniBand, that a subnet manager runs"),
        _ if function.is_planned => return None,
        Fact::Absent => Note::problem(Code::RdmaPort, "there is no RDMA device on {at}")
            .fix("load the NIC's RDMA driver, or use a NIC that has one"),
        Fact::Unknown => Note::unread(Code::RdmaPort, "the state of the RDMA ports"),
    };
    Some(note.at(nic, "infiniband"))
}

/// RoCE takes the largest packet of 256 to 4096 bytes that fits the interface with its headers.
pub(super) fn check_mtu(machine: &Machine, nic: Address) -> Option<Note> {
    const FOR_FULL_PACKETS: u32 = 4200;
    let port = machine.functions.get(&nic)?.rdma.present()?;
    let mtu = port.ethernet_mtu.filter(|mtu| port.is_active && *mtu < FOR_FULL_PACKETS)?;
    let detail = format!("the MTU of {{at}} is {mtu}, too small for RoCE's 4096-byte packets");
    let fix =
        format!("raise it to {FOR_FULL_PACKETS} or more, here, on the switches and on the servers");
    Some(Note::warning(Code::Mtu, detail).fix(fix).at(nic, "net/*/mtu"))
}

/// A NIC needs one of two ways to register GPU memory: dma-buf, or a peer-memory module.
pub(super) fn check_registration(machine: &Machine, gpu: &Gpu) -> Option<Note> {
    let exports = match gpu.is_amd() {
        true => machine.has_p2pdma,
        // A driver that is not loaded has a finding of its own.
        false => machine.nvidia.present()?.is_open,
    };
    let has_dma_buf = match (exports, is_at_least(&machine.kernel, &[5, 12])) {
        (Some(false), _) | (_, Some(false)) => Some(false),
        (exports, imports) => exports.and(imports),
    };
    let note = match (has_dma_buf, machine.has_peermem) {
        (Some(true), _) | (_, Some(true)) => return None,
        (Some(false), Some(false)) => Note::problem(
            Code::PeerMemory,
            "NICs cannot register GPU memory: there is neither dma-buf nor a peer-memory module",
        )
        .fix_and_reboot(match gpu.is_amd() {
            true => "boot Linux 5.12 or newer, built with CONFIG_PCI_P2PDMA",
            false => "use NVIDIA's open driver on Linux 5.12 or newer, or load nvidia_peermem",
        }),
        _ => Note::unread(Code::PeerMemory, "whether NICs can register GPU memory"),
    };
    Some(note.read_from(PEERMEM[0]))
}
