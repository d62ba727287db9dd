//! One code object: its kernels, its globals and its image.

use std::fmt;
use std::hash::{DefaultHasher, Hasher};

use object::LittleEndian as LE;
use object::elf::{SHT_DYNSYM, SHT_SYMTAB};
use object::read::elf::FileHeader;

use crate::budget::Budget;
use crate::constants::Constants;
use crate::error::{Error, Result, malformed};
use crate::extents::Extents;
use crate::fingerprint::{Data, Reach};
use crate::group_memory;
use crate::image::{self, Layout};
use crate::kernel::DESCRIPTOR_SUFFIX;
use crate::linkage::is_shared_instance;
use crate::relocation::{self, Relocation};
use crate::{Global, Kernel, Target, elf, global, metadata};

/// Machine code and data for one target. A [`Reader`](crate::Reader) makes these.
#[derive(Clone)]
pub struct CodeObject {
    file: Vec<u8>,
    target: Target,
    version: u8,
    bundle: usize,
    layout: Layout,
    extents: Extents,
    constants: Option<Constants>,
    /// An error here stops only loading, so that such an object can still be inspected.
    relocations: Result<Vec<Relocation>>,
    kernels: Vec<Kernel>,
    globals: Vec<Global>,
    formats: Vec<Vec<u8>>,
}

impl CodeObject {
    /// The largest image that is accepted: 2 GiB.
    pub const MAX_IMAGE_SIZE: u64 = image::MAX_SIZE;

    pub(crate) fn parse(bytes: &[u8], bundle: usize, budget: &mut Budget) -> Result<Self> {
        let (target, version) = elf::identify(bytes)?;
        let mut file = budget.vec("the code objects", bytes.len())?;
        file.extend_from_slice(bytes);

        let header = elf::Header::parse(bytes).map_err(malformed)?;
        let segments = header.program_headers(LE, bytes).map_err(malformed)?;
        let sections = header.sections(LE, bytes).map_err(malformed)?;
        let symbols = sections.symbols(LE, bytes, SHT_DYNSYM).map_err(malformed)?;
        let layout = Layout::parse(segments, bytes, budget)?;
        let mut globals = global::parse(&symbols, &layout, budget)?;
        // Loading does not need the unexported symbols, so they may be damaged.
        let unexported = sections.symbols(LE, bytes, SHT_SYMTAB).unwrap_or_default();
        let extents = Extents::parse([&symbols, &unexported], budget)?;

        let mut kernels = Vec::new();
        let mut has_constructors = false;
        let formats = metadata::for_each_kernel(segments, bytes, budget, |metadata, budget| {
            has_constructors |= metadata.kind == "init";
            let kernel = Kernel::parse(metadata, &globals, &layout, &extents, bytes, budget)?;
            budget.push("the kernels", &mut kernels, kernel)
        })?;
        for kernel in &mut kernels {
            kernel.needs_constructors = has_constructors;
        }
        globals.retain(|global| !global.name().ends_with(DESCRIPTOR_SUFFIX));

        let mut relocations = relocation::parse(&sections, bytes, &layout, &symbols, budget);
        global::resolve_managed(&mut globals, |pointer, data| match &mut relocations {
            Ok(all) => budget.push("the relocations", all, Relocation::pointer(pointer, data)),
            Err(_) => Ok(()),
        })?;

        Ok(Self {
            constants: Constants::of(bytes, &sections, &layout, &kernels, &globals),
            extents,
            formats,
            relocations,
            bundle,
            file,
            target,
            version,
            layout,
            kernels,
            globals,
        })
    }

    /// What it was compiled for.
    pub fn target(&self) -> Target {
        self.target
    }

    /// The code object version: 4, 5 or 6.
    pub fn version(&self) -> u8 {
        self.version
    }

    /// Which of the file's bundles it is from, counting from 0. A host binary has a bundle for each
    /// source file.
    pub fn bundle_index(&self) -> usize {
        self.bundle
    }

    /// The ELF file itself, out of any bundle, as other loaders and tools take it.
    pub fn as_bytes(&self) -> &[u8] {
        &self.file
    }

    /// Its kernels, in the order of the metadata.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    /// The kernel of this name, or an error that lists the others.
    pub fn kernel(&self, name: &str) -> Result<&Kernel> {
        let kernel = self.kernels.iter().find(|kernel| kernel.name() == name);
        kernel.ok_or_else(|| Error::UnknownKernel {
            name: name.to_owned(),
            present: self.kernels.iter().map(|k| k.name().to_owned()).collect(),
        })
    }

    /// A hash of one of its kernels, with the functions that it calls and the data that it may read.
    /// Kernels of one name and with equal hashes do the same, even in different code objects.
    ///
    /// If the kernel takes any address, all the constants of the code object count, and the hash is
    /// `None` if there is a variable. An instance of a template that all source files share is
    /// trusted to have one definition, as C++ requires: only the named data that it points into
    /// counts. The hash is also `None` if references cannot be followed. Hashes may change between
    /// builds of this crate.
    pub fn fingerprint(&self, kernel: &Kernel) -> Option<u64> {
        let mut hasher = DefaultHasher::new();
        kernel.hash_description(&mut hasher)?;
        let data = match is_shared_instance(kernel.name()) {
            true => Data::Named,
            false => Data::All(self.constants),
        };
        (self.reach()).hash(kernel.code().start, data, &mut hasher)?;
        Some(hasher.finish())
    }

    /// Whether one of its kernels, or a function that this calls by name, has `ds_gws_barrier`. That
    /// is how a grid synchronises on gfx10, and on gfx9 before gfx942; it needs a queue with the
    /// global wave sync resource.
    pub fn uses_global_wave_sync(&self, kernel: &Kernel) -> bool {
        /// The instruction on gfx9 and on gfx10. Its second word names one register.
        const BARRIER: [u32; 2] = [0xD93B_0000, 0xD876_0000];
        let is_barrier = |pair: &[u32]| BARRIER.contains(&pair[0]) && pair[1] <= 0xFF;
        (self.reach()).any_function(kernel.code(), |words| words.windows(2).any(is_barrier))
    }

    /// False only if one of its kernels surely reaches nothing but what its arguments name: no
    /// variable, table or function. It is for the `aql` crate, and no part of the API.
    #[doc(hidden)]
    pub fn may_use_globals(&self, kernel: &Kernel) -> bool {
        let code = self.layout.contents(&self.file, kernel.code());
        code.is_none_or(crate::fingerprint::takes_an_address)
    }

    fn reach(&self) -> Reach<'_> {
        Reach {
            file: &self.file,
            layout: &self.layout,
            extents: &self.extents,
            globals: &self.globals,
        }
    }

    /// Whether one of its kernels expects the launch to add group memory.
    ///
    /// This is a hint. If the metadata does not say, and the kernel has no group memory of its own,
    /// its machine code is searched for reads of some; a constant may be mistaken for one.
    pub fn uses_dynamic_group_memory(&self, kernel: &Kernel) -> bool {
        let code = self.layout.contents(&self.file, kernel.code());
        let reads = |code| group_memory::is_read_by(code, self.target.processor());
        kernel.lists_dynamic_group_memory() || kernel.group_size() == 0 && code.is_some_and(reads)
    }

    /// The variables that it exports, sorted by name.
    pub fn globals(&self) -> &[Global] {
        &self.globals
    }

    /// The exported variable of this name, or an error that lists the others.
    pub fn global(&self, name: &str) -> Result<&Global> {
        global::find(&self.globals, name).ok_or_else(|| Error::UnknownGlobal {
            name: name.to_owned(),
            present: self.globals.iter().map(|g| g.name().to_owned()).collect(),
        })
    }

    /// The formats of buffered `printf`, as the metadata has them: each starts with its id and the
    /// sizes of its arguments. They are not checked.
    pub fn printf_formats(&self) -> &[Vec<u8>] {
        &self.formats
    }

    /// The bytes of executable, writable GPU memory that it needs: whole 4 KiB pages, the last of
    /// them a spare one for instruction prefetch.
    pub fn image_size(&self) -> u64 {
        self.layout.size
    }

    /// The alignment that this memory needs: 4 KiB unless the source asks for more.
    pub fn image_align(&self) -> u64 {
        self.layout.align
    }

    /// What that memory has to hold if the GPU sees it at `base`.
    ///
    /// Fails if `base` is misaligned, a symbol is undefined or a relocation cannot be applied.
    pub fn image(&self, base: u64) -> Result<Vec<u8>> {
        let Layout { size, align, .. } = self.layout;
        if !base.is_multiple_of(align) || base.checked_add(size).is_none() {
            return Err(Error::BadBase { base, align });
        }
        let relocations = self.relocations.as_ref().map_err(Error::clone)?;
        let mut image = self.layout.load(&self.file)?;
        for relocation in relocations {
            relocation.apply(&mut image, base);
        }
        Ok(image)
    }
}

impl fmt::Debug for CodeObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CodeObject")
            .field("target", &self.target)
            .field("version", &self.version)
            .field("kernels", &self.kernels)
            .field("globals", &self.globals)
            .finish_non_exhaustive()
    }
}
