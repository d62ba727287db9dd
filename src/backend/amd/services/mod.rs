//! What AMD kernels expect of a runtime on the host: `printf`, `assert` and `malloc`.
//!
//! Nothing here exists until a kernel that lists it is taken from its module. From then on a launch
//! only copies addresses into the kernel's hidden arguments.

mod assertions;
mod format;
mod heap;
mod hostcall;
mod listener;
mod messages;
mod output;
mod print_buffer;
mod readings;
mod records;

use super::{convert, convert_fault};
use crate::backend::hidden::Services;
use crate::error::{Fault, Result};
use aql_codeobj::HostService;
use aql_kfd::{self as kfd, Gpu, Memory, MemoryKind};
use aql_packets::DeviceAddress;
use assertions::Assertions;
use listener::Listener;
use output::Output;
use print_buffer::PrintBuffer;
use records::Formats;
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::{fmt, slice};

/// The services of one agent.
pub(super) struct HostServices {
    gpu: &'static Gpu,
    output: Arc<Output>,
    assertions: Arc<Assertions>,
    listener: OnceLock<Listener>,
    heap_header: OnceLock<Memory>,
    /// Unset until a kernel needs a buffer, so that waits take no lock in programs without one.
    print_buffers: OnceLock<Mutex<Vec<Weak<PrintBuffer>>>>,
    /// How many compute queues may have waves. Services are started under this lock too.
    queues: Mutex<usize>,
    /// Whether a kernel was given a null pointer because its program said so.
    withheld: AtomicBool,
    /// Whether a kernel that may synchronise its grid was taken.
    may_synchronise: AtomicBool,
}

/// The `printf` formats of one code object, and their buffer once a kernel needs it. The program's
/// image keeps this, so that it outlives the launches.
pub(super) struct Printer {
    formats: Vec<Vec<u8>>,
    /// See [`Formats::collide`].
    pub(super) has_colliding_formats: bool,
    buffer: OnceLock<Arc<PrintBuffer>>,
}

impl Printer {
    pub(super) fn new(formats: &[Vec<u8>]) -> Arc<Self> {
        Arc::new(Self {
            formats: formats.to_vec(),
            has_colliding_formats: Formats::collide(formats),
            buffer: OnceLock::new(),
        })
    }
}

/// The services that one kernel lists.
pub(super) struct Listed {
    pub(super) host: Arc<HostServices>,
    pub(super) printer: Arc<Printer>,
    /// Each with its offset in the argument block.
    pub(super) services: Vec<(u32, HostService)>,
    /// Whether the program has said that they are not used.
    pub(super) withheld: bool,
}

impl Services for Listed {
    fn start(&self) -> Result<Vec<(u32, DeviceAddress)>> {
        let host = &*self.host;
        if self.withheld {
            host.withheld.store(true, Ordering::Relaxed);
            return Ok(Vec::new());
        }
        let _starting = lock(&host.queues);
        let start =
            |&(offset, service): &(u32, _)| Ok((offset, host.start(service, &self.printer)?));
        self.services.iter().map(start).collect()
    }
}

impl fmt::Debug for Listed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.services.fmt(f)
    }
}

impl HostServices {
    pub(super) fn new(gpu: &'static Gpu) -> Arc<Self> {
        Arc::new(Self {
            gpu,
            output: Arc::default(),
            assertions: Arc::default(),
            listener: OnceLock::new(),
            heap_header: OnceLock::new(),
            print_buffers: OnceLock::new(),
            queues: Mutex::new(0),
            withheld: AtomicBool::new(false),
            may_synchronise: AtomicBool::new(false),
        })
    }

    /// Starts `service` unless it is running, and gives its address.
    fn start(&self, service: HostService, printer: &Printer) -> Result<DeviceAddress> {
        let (gpu, output) = (self.gpu, self.output.clone());
        Ok(match service {
            HostService::Hostcall => {
                let start = || Listener::start(gpu, output, self.assertions.clone());
                get_or_make(&self.listener, start)?.address()
            }
            HostService::Heap => {
                let allocate = || {
                    gpu.allocate(MemoryKind::Device, heap::HEADER_SIZE)
                        .map_err(convert)
                };
                get_or_make(&self.heap_header, allocate)?.address()
            }
            HostService::Printf => {
                let make = || {
                    let buffer = PrintBuffer::new(gpu, Formats::parse(&printer.formats), output);
                    let buffer = Arc::new(buffer.map_err(convert)?);
                    lock(self.print_buffers.get_or_init(Mutex::default))
                        .push(Arc::downgrade(&buffer));
                    Ok(buffer)
                };
                get_or_make(&printer.buffer, make)?.address()
            }
            // Each cooperative launch fills this pointer in, and other launches leave it null.
            HostService::MultigridSync => {
                self.may_synchronise.store(true, Ordering::Relaxed);
                DeviceAddress::NULL
            }
            // The rest are for launching from the device. HIP leaves them null too.
            _ => DeviceAddress::NULL,
        })
    }

    pub(super) fn print_to(&self, sink: Box<dyn Write + Send>) {
        self.output.redirect(sink);
    }

    /// Prints what kernels have buffered.
    #[inline]
    pub(super) fn deliver_output(&self) {
        if let Some(buffers) = self.print_buffers.get()
            && self.gpu.fault() != Some(kfd::Fault::Forked)
        {
            lock(buffers)
                .retain(|buffer| buffer.upgrade().map(|buffer| buffer.deliver()).is_some());
        }
    }

    /// Makes up for an interrupt that the listener may have missed.
    pub(super) fn nudge(&self) {
        if let Some(listener) = self.listener.get() {
            listener.nudge();
        }
    }

    /// Counts a new compute queue.
    pub(super) fn admit_queue(self: &Arc<Self>) -> Client {
        *lock(&self.queues) += 1;
        Client {
            host: self.clone(),
            earlier_assertions: self.assertions.count(),
            fault: OnceLock::new(),
        }
    }

    /// The likely cause of a fault at `address`, if that is a null pointer which we gave.
    pub(super) fn explain_page_fault(&self, address: DeviceAddress) -> Option<&'static str> {
        if address.get() >= heap::HEADER_SIZE as u64 {
            None
        } else if self.withheld.load(Ordering::Relaxed) {
            Some(
                "the likely cause is a kernel that uses printf, assert or malloc, and has no hostcall \
                 or other host service under `Program::assume_no_host_services`",
            )
        } else if self.may_synchronise.load(Ordering::Relaxed) {
            Some(
                "that is a null pointer, or a kernel that synchronises its grid without `Launch::cooperative`",
            )
        } else {
            None
        }
    }
}

/// A compute queue's part in its agent's services.
pub(super) struct Client {
    pub(super) host: Arc<HostServices>,
    earlier_assertions: u64,
    fault: OnceLock<Fault>,
}

impl Client {
    /// The queue's `fault`, with what the services know of its cause.
    #[cold]
    pub(super) fn explain(&self, fault: kfd::Fault) -> Fault {
        let explain = || {
            let (host, plain) = (&self.host, convert_fault(fault));
            let cause = match fault {
                kfd::Fault::Page(page) => host.explain_page_fault(page.address()).map(String::from),
                kfd::Fault::Queue(error) if error.is_from_kernel() => {
                    let is_alone = *lock(&host.queues) <= 1;
                    host.assertions.explain(self.earlier_assertions, is_alone)
                }
                _ => None,
            };
            match cause {
                Some(cause) => {
                    Fault::new(plain.kind(), plain.address(), format!("{plain}: {cause}"))
                }
                None => plain,
            }
        };
        self.fault.get_or_init(explain).clone()
    }

    /// Notes that the queue has been stopped, perhaps with waves in the middle of a hostcall.
    pub(super) fn stopped(&self) {
        let host = &self.host;
        host.deliver_output();
        host.assertions.doubt_all();
        let mut queues = lock(&host.queues);
        *queues -= 1;
        if let Some(listener) = host.listener.get().filter(|_| *queues == 0) {
            listener.reset();
        }
    }
}

/// The caller holds a lock, so that `make` runs once.
fn get_or_make<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

/// Locks data that a panic cannot leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An atomic integer: any bytes are a value of it, and they may change behind a reference.
trait Word {}
impl Word for AtomicU32 {}
impl Word for AtomicU64 {}

/// Host memory that kernels write too, as atomics. It is empty if the host cannot reach `memory`.
fn shared_words<W: Word>(memory: &Memory) -> &[W] {
    memory.host_pointer().map_or(&[], |start| {
        // SAFETY: the memory is initialised, aligned to a page and mapped while it is borrowed, and
        // the host reaches it only through these atomics once kernels can.
        unsafe { slice::from_raw_parts(start.as_ptr().cast(), memory.size() / size_of::<W>()) }
    })
}
