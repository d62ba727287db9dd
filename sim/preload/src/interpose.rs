//! The C library's entry points that the simulator takes over.
//!
//! Each keeps the contract of the function it is named after, and always makes that function's
//! system call, so that a tracer or a seccomp filter sees every call that a real driver would.
//! Variadic functions are defined with their one optional argument, which is passed the same way.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use libc::{FILE, off_t};

use crate::driver;
use crate::files::{self, File, Kind};
use crate::log::{CONFIG, Errno, Result};
use crate::process;
use kfd_sim_protocol::DRM_MAJOR;

thread_local! {
    /// Whether this thread is running the simulator, whose own calls pass straight through.
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn inside<T>(work: impl FnOnce() -> T) -> T {
    let before = INSIDE.replace(true);
    let result = work();
    INSIDE.set(before);
    result
}

/// Calls the function that one of ours hides.
macro_rules! next {
    ($name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {{
        static NEXT: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
        // SAFETY: the signature is the C library's, and our caller keeps its contract.
        unsafe {
            if NEXT.load(Relaxed).is_null() {
                let name = concat!(stringify!($name), "\0");
                NEXT.store(libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()), Relaxed);
            }
            type Function = unsafe extern "C" fn($($type),*) -> $result;
            std::mem::transmute::<*mut c_void, Function>(NEXT.load(Relaxed))($($argument),*)
        }
    }};
}

/// Exports one definition under each of several names.
macro_rules! export {
    ($($name:ident)|+, $signature:tt -> $result:ty $body:block) => {
        $(#[unsafe(no_mangle)] unsafe extern "C" fn $name $signature -> $result $body)+
    };
}

/// Exports functions that need nothing but their path relocated.
macro_rules! relocating {
    ($($name:ident($($before:ident: $b:ty),*; path $(, $after:ident: $a:ty)*) -> $result:ty;)+) => {$(
        export!($name, ($($before: $b,)* path: *const c_char $(, $after: $a)*) -> $result {
            let real = simulated(path).map(files::relocate);
            let path = real.as_ref().map_or(path, |real| real.as_ptr());
            next!($name($($before => $b,)* path => *const c_char $(, $after => $a)*) -> $result)
        });
    )+};
}

relocating! {
    access(; path, mode: c_int) -> c_int;
    eaccess(; path, mode: c_int) -> c_int;
    euidaccess(; path, mode: c_int) -> c_int;
    faccessat(at: c_int; path, mode: c_int, flags: c_int) -> c_int;
    opendir(; path) -> *mut c_void;
    readlink(; path, into: *mut c_char, len: usize) -> isize;
    stat(; path, into: *mut c_void) -> c_int;
    stat64(; path, into: *mut c_void) -> c_int;
    __xstat64(version: c_int; path, into: *mut c_void) -> c_int;
    lstat(; path, into: *mut c_void) -> c_int;
    lstat64(; path, into: *mut c_void) -> c_int;
    fstatat(at: c_int; path, into: *mut c_void, flags: c_int) -> c_int;
    fstatat64(at: c_int; path, into: *mut c_void, flags: c_int) -> c_int;
    statx(at: c_int; path, flags: c_int, mask: c_uint, into: *mut c_void) -> c_int;
}

fn simulated<'a>(path: *const c_char) -> Option<&'a str> {
    if path.is_null() || INSIDE.get() {
        return None;
    }
    // SAFETY: every caller was handed a C string that outlives its call.
    files::simulated(unsafe { CStr::from_ptr(path) })
}

fn or_errno<T>(result: Result<T>, failure: T) -> T {
    result.unwrap_or_else(|Errno(errno)| {
        // SAFETY: the C library gives each thread a live errno.
        unsafe { *libc::__errno_location() = errno };
        failure
    })
}

fn open_at(at: c_int, path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    let real = |path| next!(openat(at => c_int, path => *const c_char, flags => c_int, mode => c_uint) -> c_int);
    let Some(path) = simulated(path) else {
        // Its number may have been a simulated descriptor's, closed where we could not see.
        let fd = real(path);
        if File::of(fd).is_some() {
            reassign(fd, None);
        }
        return fd;
    };
    let opened = inside(|| {
        let fd = real(files::relocate(path).as_ptr());
        if fd < 0 {
            return Err(Errno::last());
        }
        let kind = files::kind(path);
        let admit = || match CONFIG.open_errors.iter().find(|(denied, _)| denied == path) {
            Some(&(_, errno)) => Err(Errno(errno)),
            None => Ok(()),
        };
        let admitted = match kind {
            None | Some(Kind::Denied) => admit(),
            Some(_) => process::call("open", admit),
        };
        match admitted {
            Ok(()) => files::assign(fd, kind.map(File::new)),
            Err(_) => _ = next!(close(fd => c_int) -> c_int),
        }
        admitted.map(|()| fd)
    });
    or_errno(opened, -1)
}

export!(open | open64, (path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    open_at(libc::AT_FDCWD, path, flags, mode)
});
export!(__open_2 | __open64_2, (path: *const c_char, flags: c_int) -> c_int {
    open_at(libc::AT_FDCWD, path, flags, 0)
});
export!(openat | openat64, (at: c_int, path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    open_at(at, path, flags, mode)
});

/// A stream whose reads fail with EPERM. The C library's own reads cannot be intercepted.
fn denied_stream(mode: *const c_char) -> *mut FILE {
    type Read = extern "C" fn(*mut c_void, *mut c_char, usize) -> isize;
    #[repr(C)]
    struct Functions(Read, [usize; 3]);
    unsafe extern "C" {
        fn fopencookie(cookie: *mut c_void, mode: *const c_char, functions: Functions)
        -> *mut FILE;
    }
    extern "C" fn refuse(_: *mut c_void, _: *mut c_char, _: usize) -> isize {
        or_errno(Err(Errno(libc::EPERM)), -1)
    }
    // SAFETY: `mode` is the caller's C string, and the other three functions may be null.
    unsafe { fopencookie(ptr::null_mut(), mode, Functions(refuse, [0; 3])) }
}

export!(fopen | fopen64, (path: *const c_char, mode: *const c_char) -> *mut FILE {
    let real = |path| next!(fopen64(path => *const c_char, mode => *const c_char) -> *mut FILE);
    match simulated(path) {
        None => real(path),
        Some(path) if inside(|| files::kind(path)) == Some(Kind::Denied) => denied_stream(mode),
        Some(path) => real(files::relocate(path).as_ptr()),
    }
});

export!(read, (fd: c_int, into: *mut c_void, len: usize) -> isize {
    let denied = File::of(fd).is_some_and(|file| file.kind == Kind::Denied);
    let len = if denied { 0 } else { len };
    let read = next!(read(fd => c_int, into => *mut c_void, len => usize) -> isize);
    if denied { or_errno(Err(Errno(libc::EPERM)), -1) } else { read }
});

/// Gives a render node its own device number, by which libdrm tells one GPU from another.
fn numbered(result: c_int, fd: c_int, status: *mut libc::stat) -> c_int {
    if let (0, Some(Kind::Render(gpu))) = (result, File::of(fd).map(|file| file.kind)) {
        let minor = CONFIG.gpus[usize::from(gpu)].render_minor;
        // SAFETY: the call has just filled in the caller's structure.
        unsafe { (*status).st_rdev = libc::makedev(DRM_MAJOR, minor) };
    }
    result
}

export!(fstat | fstat64, (fd: c_int, into: *mut libc::stat) -> c_int {
    // SAFETY: the caller's own request. Older C libraries have no such function.
    numbered(unsafe { libc::syscall(libc::SYS_fstat, fd, into) } as c_int, fd, into)
});
export!(__fxstat64, (_version: c_int, fd: c_int, into: *mut libc::stat) -> c_int {
    // SAFETY: the caller's own request.
    unsafe { fstat(fd, into) }
});

/// Notes that `fd` no longer refers to what it did, but to `file`.
fn reassign(fd: c_int, file: Option<File>) {
    let before = File::of(fd);
    if before != file {
        files::assign(fd, file);
    }
    if let Some(
        closed @ File {
            kind: Kind::DmaBuf, ..
        },
    ) = before
        && !INSIDE.get()
        && !closed.inherited()
        && !files::open().any(|file| file == closed)
    {
        inside(|| process::lock().dma_bufs.remove(&closed.id));
    }
}

fn duplicated(from: c_int, to: c_int) -> c_int {
    reassign(to, File::of(from));
    to
}

export!(close, (fd: c_int) -> c_int {
    reassign(fd, None);
    next!(close(fd => c_int) -> c_int)
});
export!(dup, (fd: c_int) -> c_int { duplicated(fd, next!(dup(fd => c_int) -> c_int)) });
export!(dup2, (fd: c_int, to: c_int) -> c_int {
    duplicated(fd, next!(dup2(fd => c_int, to => c_int) -> c_int))
});
export!(dup3, (fd: c_int, to: c_int, flags: c_int) -> c_int {
    duplicated(fd, next!(dup3(fd => c_int, to => c_int, flags => c_int) -> c_int))
});
export!(fcntl | fcntl64, (fd: c_int, command: c_int, argument: usize) -> c_int {
    let result = next!(fcntl(fd => c_int, command => c_int, argument => usize) -> c_int);
    match command {
        libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => duplicated(fd, result),
        _ => result,
    }
});

export!(ioctl, (fd: c_int, request: c_ulong, argument: usize) -> c_int {
    // What stands behind a simulated descriptor knows none of the driver's requests.
    let result = next!(ioctl(fd => c_int, request => c_ulong, argument => usize) -> c_int);
    match File::of(fd) {
        Some(file) if result < 0 && Errno::last().0 == libc::ENOTTY && file.kind != Kind::Denied => {
            let result = inside(|| driver::ioctl(file, request as u32, argument as u64));
            or_errno(result.map(|()| 0), -1)
        }
        _ => result,
    }
});

export!(mmap | mmap64, (address: u64, len: u64, protection: c_int, flags: c_int, fd: c_int, offset: off_t) -> isize {
    // SAFETY: the caller's own request. Allocators call `mmap`, and `dlsym` allocates.
    let real = || unsafe { libc::syscall(libc::SYS_mmap, address, len, protection, flags, fd, offset) } as isize;
    if INSIDE.get() || !process::exists() {
        return real();
    }
    let request = driver::Mmap { address, len, protection, flags, offset: offset as u64 };
    let result = inside(|| match File::of(fd).filter(|_| flags & libc::MAP_ANONYMOUS == 0) {
        Some(file) => process::call("mmap", || process::lock().mmap(file, &request)),
        None => process::lock().remap(len, || match real() {
            -1 => Err(Errno::last()),
            start => Ok(start as u64),
        }),
    });
    or_errno(result.map(|start| start as isize), -1)
});

export!(munmap, (address: u64, len: u64) -> c_int {
    // SAFETY: the caller's own request.
    let real = || unsafe { libc::syscall(libc::SYS_munmap, address, len) } as c_int;
    if INSIDE.get() || !process::exists() {
        return real();
    }
    let unmap = || if real() == 0 { Ok(address) } else { Err(Errno::last()) };
    or_errno(inside(|| process::lock().remap(len, unmap)).map(|_| 0), -1)
});

// Takes a `Request` and gives a `Report`, both as JSON; the caller frees the answer.
export!(kfd_sim_control, (request: *const c_char) -> *mut c_char {
    // SAFETY: the caller passes a C string.
    let request = unsafe { CStr::from_ptr(request) }.to_bytes();
    let request = serde_json::from_slice(request).expect("a request from this build of kfd-sim");
    let report = inside(|| process::lock().control(request));
    let mut answer = serde_json::to_vec(&report).expect("reports are plain data");
    answer.push(0);
    // SAFETY: `answer` ends in a NUL.
    unsafe { libc::strdup(answer.as_ptr().cast()) }
});
