//! The few calls of the CUDA driver and of cuFile that read a file into a GPU.
//!
//! NVIDIA's libraries cannot be shipped, so they are loaded at run time. They can hang and they
//! write logs, so this is for a short-lived child process: nothing is ever freed or unloaded.
//! Signatures and layouts are those of `cuda.h` and `cufile.h` on 64-bit Linux.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::ptr;

use libloading::Library;

const CUDA: [&str; 1] = ["libcuda.so.1"];
/// NVIDIA's Python wheel has only the first name, and its toolkit may be off the loader's path.
const CUFILE: [&str; 3] =
    ["libcufile.so.0", "libcufile.so", "/usr/local/cuda/lib64/libcufile.so.0"];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no library or no GPU to try with.
    #[error("{0}")]
    Unavailable(String),
    /// cuFile was asked, and said no.
    #[error("{0}")]
    Refused(String),
}

/// `CUfileError_t`.
#[repr(C)]
struct Status {
    code: c_int,
    cuda_code: c_int,
}

/// `CUfileDescr_t`.
#[repr(C)]
struct Descriptor {
    kind: c_int,
    handle: Handle,
    operations: *const c_void,
}

#[repr(C)]
union Handle {
    descriptor: c_int,
    pointer: *mut c_void,
}

/// The start of `CUfileDrvProps_t`, with room for the rest to grow.
#[repr(C)]
struct Properties {
    version: [c_uint; 2],
    sizes: [usize; 2],
    status_flags: c_uint,
    control_flags: c_uint,
    rest: [u64; 128],
}

fn load(names: &[&str]) -> Result<&'static Library, Error> {
    // SAFETY: loading runs the library's initialisers, and NVIDIA's ask nothing of the process.
    let found = names.iter().find_map(|name| unsafe { Library::new(*name) }.ok());
    let missing = || Error::Unavailable(format!("{} could not be loaded", names[0]));
    found.map(|library| &*Box::leak(Box::new(library))).ok_or_else(missing)
}

/// Calls a function of a library. The caller vouches for the signature and the arguments.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $kind:ty),*) -> $result:ty) => {
        $library
            .get::<unsafe extern "C" fn($($kind),*) -> $result>(stringify!($name).as_bytes())
            .map(|function| (stringify!($name), function($($argument),*)))
            .map_err(|_| Error::Unavailable(format!("NVIDIA's library lacks {}", stringify!($name))))
    };
}

/// A call's name and what it returned.
type Called<T> = Result<(&'static str, T), Error>;

fn cufile_error(name: &str, code: i64) -> Error {
    let meaning = match code {
        5001 => ": neither nvidia_fs nor p2pdma is usable",
        5002 => ": cufile.json has a setting that is not valid",
        5004 => ": libcufile and nvidia_fs do not match",
        5007 => ": this platform is not supported",
        5008 => ": this file system or drive is not supported",
        5009 => ": this GPU is not supported",
        5010 | 5033 => ": nvidia_fs failed",
        5011 => ": the CUDA driver failed",
        5025 => ": permission was denied",
        5034 => ": cufile.json denies this file",
        _ => "",
    };
    Error::Refused(format!("{name} gave error {code}{meaning}"))
}

fn cufile_check(called: Called<Status>) -> Result<(), Error> {
    match called? {
        (_, Status { code: 0, .. }) => Ok(()),
        (name, Status { code, .. }) => Err(cufile_error(name, code.into())),
    }
}

/// A buffer in a GPU's memory.
pub struct GpuBuffer {
    cuda: &'static Library,
    context: *mut c_void,
    start: u64,
    bytes: usize,
}

// SAFETY: the context is a handle that CUDA lets any number of threads make current.
unsafe impl Sync for GpuBuffer {}

impl GpuBuffer {
    /// On the GPU at a PCI address, or else on CUDA's first.
    pub fn new(address: Option<&str>, bytes: usize) -> Result<Self, Error> {
        let mut buffer = Self { cuda: load(&CUDA)?, context: ptr::null_mut(), start: 0, bytes };
        let address = address.map(|it| CString::new(it).unwrap_or_default());
        let (cuda, mut device) = (buffer.cuda, 0);
        let (context, start) = (&mut ptr::null_mut(), &mut 0);
        // SAFETY: the signatures are cuda.h's, and each pointer is to a live value of its type.
        unsafe {
            buffer.check(call!(cuda, cuInit(0 => c_uint) -> c_int))?;
            buffer.check(match &address {
                Some(address) => call!(cuda, cuDeviceGetByPCIBusId(
                    &mut device => *mut c_int, address.as_ptr() => *const c_char) -> c_int),
                None => call!(cuda, cuDeviceGet(&mut device => *mut c_int, 0 => c_int) -> c_int),
            })?;
            buffer.check(call!(cuda, cuDevicePrimaryCtxRetain(
                context => *mut *mut c_void, device => c_int) -> c_int))?;
            buffer.context = *context;
            buffer.enter()?;
            buffer.check(call!(cuda, cuMemAlloc_v2(start => *mut u64, bytes => usize) -> c_int))?;
        }
        buffer.start = *start;
        Ok(buffer)
    }

    fn check(&self, called: Called<c_int>) -> Result<(), Error> {
        let ((name, code), mut text) = (called?, ptr::null());
        if code == 0 {
            return Ok(());
        }
        // SAFETY: cuGetErrorName leaves `text` null, or points it at a static C string.
        let text = unsafe {
            call!(self.cuda, cuGetErrorName(code => c_int, &mut text => *mut *const c_char) -> c_int)?;
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        };
        Err(Error::Unavailable(format!("{name} gave {}", text.unwrap_or(format!("error {code}")))))
    }

    /// Each thread must do this before it touches the buffer.
    fn enter(&self) -> Result<(), Error> {
        // SAFETY: the context came from cuDevicePrimaryCtxRetain, and is never released.
        self.check(unsafe {
            call!(self.cuda, cuCtxSetCurrent(self.context => *mut c_void) -> c_int)
        })
    }

    fn pointer(&self) -> *mut c_void {
        ptr::without_provenance_mut(usize::try_from(self.start).expect("CUDA is 64-bit"))
    }

    /// Copies the start of the buffer to host memory.
    pub fn copy_to(&self, host: &mut [u8]) -> Result<(), Error> {
        assert!(host.len() <= self.bytes);
        self.enter()?;
        // SAFETY: both sides hold `host.len()` bytes, and the copy has ended when the call returns.
        self.check(unsafe {
            call!(self.cuda, cuMemcpyDtoH_v2(
                host.as_mut_ptr() => *mut u8, self.start => u64, host.len() => usize) -> c_int)
        })
    }
}

/// A file that cuFile has agreed to read into a buffer, with its fallback off.
pub struct DirectFile<'a> {
    cufile: &'static Library,
    handle: *mut c_void,
    buffer: &'a GpuBuffer,
}

// SAFETY: cuFile's calls are thread-safe, on one handle too.
unsafe impl Sync for DirectFile<'_> {}

impl<'a> DirectFile<'a> {
    /// `file` must be open with `O_DIRECT`, and cufile.json must forbid compatibility mode.
    pub fn new(file: &'a File, buffer: &'a GpuBuffer) -> Result<Self, Error> {
        const OPAQUE_FD: c_int = 1;
        const ALLOW_COMPAT_MODE: c_uint = 1 << 1;

        let (cufile, mut handle) = (load(&CUFILE)?, ptr::null_mut());
        let mut properties = Properties {
            version: [0; 2],
            sizes: [0; 2],
            status_flags: 0,
            control_flags: 0,
            rest: [0; 128],
        };
        let unset = Handle { pointer: ptr::null_mut() };
        let mut descriptor = Descriptor { kind: OPAQUE_FD, handle: unset, operations: ptr::null() };
        descriptor.handle.descriptor = file.as_raw_fd();
        buffer.enter()?;
        // SAFETY: the signatures are cufile.h's, each pointer is to a live value at least as large
        // as the library's type, and the file and the buffer outlive the handle.
        unsafe {
            cufile_check(call!(cufile, cuFileDriverOpen() -> Status))?;
            cufile_check(call!(cufile, cuFileDriverGetProperties(
                &mut properties => *mut Properties) -> Status))?;
            if properties.control_flags & ALLOW_COMPAT_MODE != 0 {
                return Err(Error::Unavailable("libcufile kept its fallback on".to_owned()));
            }
            cufile_check(call!(cufile, cuFileHandleRegister(
                &mut handle => *mut *mut c_void, &mut descriptor => *mut Descriptor) -> Status))?;
            // If BAR1 has no room for it, cuFile reads through GPU buffers of its own instead.
            call!(cufile, cuFileBufRegister(
                buffer.pointer() => *mut c_void, buffer.bytes => usize, 0 => c_int) -> Status)?;
        }
        Ok(Self { cufile, handle, buffer })
    }

    /// Reads exactly `bytes` from `file_offset` to `buffer_offset`.
    pub fn read(&self, file_offset: u64, buffer_offset: usize, bytes: usize) -> Result<(), Error> {
        assert!(buffer_offset.checked_add(bytes).is_some_and(|end| end <= self.buffer.bytes));
        self.buffer.enter()?;
        // SAFETY: the signature is cufile.h's, and the range lies within the buffer.
        let (name, read) = unsafe {
            call!(self.cufile, cuFileRead(
                self.handle => *mut c_void,
                self.buffer.pointer() => *mut c_void,
                bytes => usize,
                file_offset.cast_signed() => i64,
                buffer_offset.cast_signed() => isize) -> isize)
        }?;
        let system = std::io::Error::last_os_error();
        match read {
            -1 => Err(Error::Refused(format!("{name} failed: {system}"))),
            ..-1 => Err(cufile_error(name, (read as i64).saturating_neg())),
            _ if read.cast_unsigned() == bytes => Ok(()),
            _ => Err(Error::Refused(format!("{name} brought {read} of {bytes} bytes"))),
        }
    }
}
