//! The two Linux interfaces to a CXL switch that have no safe wrapper: the address of an MCTP
//! socket, and the mailbox ioctl. Layouts are those of `linux/mctp.h` and `linux/cxl_mem.h`.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::fd::AsRawFd;

use socket2::{SockAddr, SockAddrStorage};

const AF_MCTP: u16 = 45;
/// Has the kernel choose a tag, and bring the reply to the socket that asked.
const TAG_OWNER: u8 = 0x08;
const SEND_COMMAND: libc::Ioctl = libc::_IOWR::<SendCommand>(0xce, 2);
const RAW_COMMAND: u32 = 2;

/// `struct sockaddr_mctp`.
#[repr(C)]
#[derive(Default)]
struct MctpAddress {
    family: u16,
    padding: u16,
    network: u32,
    endpoint: u8,
    message_type: u8,
    tag: u8,
    end_padding: u8,
}

/// `struct cxl_send_command`.
#[repr(C)]
#[derive(Default)]
struct SendCommand {
    id: u32,
    flags: u32,
    opcode: u16,
    reserved: u16,
    return_code: u32,
    input: Buffer,
    output: Buffer,
}

#[repr(C)]
#[derive(Default)]
struct Buffer {
    size: u32,
    reserved: u32,
    address: u64,
}

impl Buffer {
    fn new(start: *const u8, size: usize) -> io::Result<Self> {
        let size = size.try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
        Ok(Self { size, reserved: 0, address: start.expose_provenance() as u64 })
    }
}

/// Where to send requests of one message type. Network 0 is the default one.
pub fn mctp_address(network: u32, endpoint: u8, message_type: u8) -> SockAddr {
    const LENGTH: libc::socklen_t = 12;
    const { assert!(LENGTH as usize == size_of::<MctpAddress>()) };
    let (family, tag) = (AF_MCTP, TAG_OWNER);
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: the storage is large and aligned enough for any socket address, and zeros are a
    // valid value of this one.
    *unsafe { storage.view_as() } =
        MctpAddress { family, network, endpoint, message_type, tag, ..Default::default() };
    // SAFETY: the storage holds a whole address of the family that it names, and of this length.
    unsafe { SockAddr::new(storage, LENGTH) }
}

/// Runs a command on a node under `/dev/cxl`, and returns its return code and its output, for
/// which it leaves `room` bytes.
pub fn send_raw(node: &File, opcode: u16, input: &[u8], room: usize) -> io::Result<(u32, Vec<u8>)> {
    let mut output = vec![0; room];
    let mut command = SendCommand {
        id: RAW_COMMAND,
        opcode,
        input: Buffer::new(input.as_ptr(), input.len())?,
        output: Buffer::new(output.as_mut_ptr(), room)?,
        ..Default::default()
    };
    // SAFETY: the request's number fixes the argument's type. The kernel reads `input` and writes
    // `output` within the sizes given, and keeps neither address after the call.
    if unsafe { libc::ioctl(node.as_raw_fd(), SEND_COMMAND, &raw mut command) } < 0 {
        return Err(io::Error::last_os_error());
    }
    output.truncate(command.output.size as usize);
    Ok((command.return_code, output))
}

/// What this crate takes some C expressions to equal, for a test against the kernel's headers.
#[doc(hidden)]
pub fn assumptions() -> Vec<(String, u64)> {
    let mctp = [
        ("smctp_family", offset_of!(MctpAddress, family)),
        ("smctp_network", offset_of!(MctpAddress, network)),
        ("smctp_addr", offset_of!(MctpAddress, endpoint)),
        ("smctp_type", offset_of!(MctpAddress, message_type)),
        ("smctp_tag", offset_of!(MctpAddress, tag)),
    ];
    let command = [
        ("id", offset_of!(SendCommand, id)),
        ("flags", offset_of!(SendCommand, flags)),
        ("raw.opcode", offset_of!(SendCommand, opcode)),
        ("retval", offset_of!(SendCommand, return_code)),
        ("in.size", offset_of!(SendCommand, input.size)),
        ("in.payload", offset_of!(SendCommand, input.address)),
        ("out.size", offset_of!(SendCommand, output.size)),
        ("out.payload", offset_of!(SendCommand, output.address)),
    ];
    #[allow(clippy::unnecessary_cast, reason = "the type of a request differs among C libraries")]
    let values = [
        ("AF_MCTP", AF_MCTP.into()),
        ("MCTP_TAG_OWNER", TAG_OWNER.into()),
        ("CXL_MEM_COMMAND_ID_RAW", RAW_COMMAND.into()),
        ("CXL_MEM_SEND_COMMAND", SEND_COMMAND as u64 & u64::from(u32::MAX)),
        ("sizeof(struct sockaddr_mctp)", size_of::<MctpAddress>() as u64),
        ("sizeof(struct cxl_send_command)", size_of::<SendCommand>() as u64),
    ];
    let offset = |name, (field, at)| (format!("offsetof(struct {name}, {field})"), at as u64);
    (values.into_iter().map(|(name, value)| (name.to_owned(), value)))
        .chain(mctp.map(|it| offset("sockaddr_mctp", it)))
        .chain(command.map(|it| offset("cxl_send_command", it)))
        .collect()
}
