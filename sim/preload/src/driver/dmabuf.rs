//! dma-bufs: the driver's own exports, and buffers from a DMA heap.

use std::ffi::c_int;
use std::sync::Arc;

use kfd_sim_protocol::Place;

use super::abi::{self, flag};
use super::{Buffer, old_driver};
use crate::files::{self, File, Kind};
use crate::host::{PAGE, Pages};
use crate::log::{Errno, Result};
use crate::process::Process;

pub(crate) struct DmaBuf {
    pub(super) pages: Arc<Pages>,
    /// The exporting GPU and the buffer's flags; a heap has neither.
    exporter: Option<(usize, u32)>,
}

impl Process {
    pub(super) fn dma_buf(&self, file: File) -> Result<&DmaBuf> {
        match self.dma_bufs.get(&file.id) {
            Some(dma_buf) => Ok(dma_buf),
            None => unmodelled!("a dma-buf from another process"),
        }
    }

    fn dma_buf_at(&self, fd: c_int) -> Result<&DmaBuf> {
        // SAFETY: F_GETFD only asks whether the descriptor is open.
        let open = unsafe { libc::fcntl(fd, libc::F_GETFD) } >= 0;
        require!(open, EBADF, DmaBuf, "descriptor {fd} is not open");
        match File::of(fd) {
            Some(file) if file.kind == Kind::DmaBuf => self.dma_buf(file),
            _ => Err(refusal!(EINVAL, DmaBuf, "descriptor {fd} is not a dma-buf")),
        }
    }

    /// Gives a dma-buf a descriptor: an empty file of its size, so that `lseek` tells the truth.
    fn publish(&mut self, dma_buf: DmaBuf, flags: c_int) -> Result<c_int> {
        let flags = if flags & libc::O_CLOEXEC != 0 {
            libc::MFD_CLOEXEC
        } else {
            0
        };
        // SAFETY: the name is a C string.
        let fd = unsafe { libc::memfd_create(c"dmabuf".as_ptr(), flags) };
        // SAFETY: the descriptor is our own.
        if fd < 0 || unsafe { libc::ftruncate(fd, dma_buf.pages.span().len() as _) } < 0 {
            return Err(Errno::last());
        }
        let file = File::new(Kind::DmaBuf);
        files::assign(fd, Some(file));
        self.dma_bufs.insert(file.id, dma_buf);
        Ok(fd)
    }

    pub(super) fn heap_alloc(&mut self, args: &mut abi::HeapAlloc) -> Result {
        let known =
            args.fd_flags & !(libc::O_CLOEXEC | libc::O_ACCMODE) == 0 && args.heap_flags == 0;
        require!(
            args.len != 0 && args.fd == 0 && known,
            EINVAL,
            DmaBuf,
            "bad length or flags for a DMA heap"
        );
        let pages = Arc::new(Pages::new(args.len.min(1 << 62).next_multiple_of(PAGE))?);
        args.fd = self.publish(
            DmaBuf {
                pages,
                exporter: None,
            },
            args.fd_flags,
        )?;
        Ok(())
    }

    pub(super) fn export_dma_buf(&mut self, args: &mut abi::ExportDmaBuf) -> Result {
        let buffer = self.buffer(args.handle)?;
        let Some(pages) = buffer.pages.clone() else {
            return Err(refusal!(EPERM, DmaBuf, "a userptr cannot be exported"));
        };
        args.fd = self.publish(
            DmaBuf {
                pages,
                exporter: Some((buffer.gpu, buffer.flags)),
            },
            args.flags,
        )?;
        Ok(())
    }

    pub(super) fn dma_buf_info(&mut self, args: &mut abi::DmaBufInfo) -> Result {
        let dma_buf = self.dma_buf_at(args.fd)?;
        let Some((gpu, flags)) = dma_buf.exporter else {
            return Err(refusal!(
                EINVAL,
                DmaBuf,
                "GET_DMABUF_INFO knows only amdgpu's own exports"
            ));
        };
        args.size = dma_buf.pages.span().len();
        args.gpu_id = self.devices[gpu].node.gpu_id;
        args.flags = flags & (flag::VRAM | flag::GTT | flag::PUBLIC);
        args.metadata_size = 0;
        Ok(())
    }

    /// `import_obj_create`. Only the exporting GPU gets the buffer itself; others see it as GTT.
    pub(super) fn import_dma_buf(&mut self, args: &mut abi::ImportDmaBuf) -> Result {
        let gpu = self.bind(args.gpu_id, libc::ENODEV)?;
        let dma_buf = self.dma_buf_at(args.fd)?;
        let own = dma_buf.exporter.filter(|&(exporter, _)| exporter == gpu);
        require!(
            own.is_some() || !old_driver(),
            EINVAL,
            DmaBuf,
            "Linux 6.1 imports only a GPU's own exports"
        );
        let coherence = dma_buf
            .exporter
            .map_or(0, |(_, flags)| flags & flag::FINE_GRAINED);
        let kept = coherence | own.map_or(flag::GTT, |(_, flags)| flags & (flag::VRAM | flag::GTT));
        let buffer = Buffer {
            gpu,
            home: (kept & flag::VRAM != 0).then_some(gpu),
            place: Place::DmaBuf,
            flags: kept | flag::WRITABLE | flag::EXECUTABLE,
            address: args.address,
            bytes: dma_buf.pages.span(),
            pages: Some(dma_buf.pages.clone()),
            lost: false,
        };
        args.handle = self.add_buffer(buffer).0;
        Ok(())
    }
}
