//! All the data of a code object, taken as a whole.
//!
//! An address in the code does not tell which data is read through it. Strings and local tables have
//! no symbol to give their bounds, and the compiler turns `table[i - 4]` into an address outside the
//! table. So two kernels surely read the same only if all the data of their code objects is the same.

use std::hash::{DefaultHasher, Hash, Hasher};

use object::LittleEndian as LE;
use object::elf::{SHF_ALLOC, SHF_EXECINSTR, SHF_WRITE, SHT_NOBITS, SHT_PROGBITS};
use object::read::elf::SectionHeader;

use crate::elf::Sections;
use crate::image::Layout;
use crate::kernel::DESCRIPTOR_SIZE;
use crate::{Global, Kernel};

/// The linker's filling, up to the end of a page.
const PADDING: &[u8] = b".relro_padding";

/// The data of a code object that has no variable.
#[derive(Clone, Copy)]
pub(crate) struct Constants {
    /// Where they start in the image.
    pub(crate) start: u64,
    pub(crate) hash: u64,
}

impl Constants {
    /// Gives `None` if the host, the loader or a kernel can write any of the data.
    pub(crate) fn of(
        file: &[u8],
        sections: &Sections<'_>,
        layout: &Layout,
        kernels: &[Kernel],
        globals: &[Global],
    ) -> Option<Self> {
        let marker = globals.iter().find(|global| global.is_hip_marker());
        let marker = marker.map(|it| it.offset()..it.offset() + it.size());
        if (globals.iter()).any(|global| global.is_writable() && !global.is_hip_marker()) {
            return None;
        }

        let (mut start, mut end) = (u64::MAX, 0);
        for section in sections.iter() {
            let has = |flag| section.sh_flags(LE) & u64::from(flag) != 0;
            let address = section.sh_addr(LE);
            let range = address..address.checked_add(section.sh_size(LE))?;
            let is_data = matches!(section.sh_type(LE), SHT_PROGBITS | SHT_NOBITS)
                && has(SHF_ALLOC)
                && !has(SHF_EXECINSTR)
                && sections.section_name(LE, section) != Ok(PADDING);
            if !is_data || range.is_empty() || marker.as_ref() == Some(&range) {
                continue;
            } else if has(SHF_WRITE) {
                return None;
            }
            (start, end) = (start.min(range.start), end.max(range.end));
        }

        // The kernels' descriptors come first, and no kernel reads those.
        let mut descriptors: Vec<_> = kernels.iter().map(Kernel::descriptor_offset).collect();
        descriptors.sort_unstable();
        for descriptor in descriptors {
            if descriptor == start {
                start += DESCRIPTOR_SIZE as u64;
            }
        }

        let mut hasher = DefaultHasher::new();
        layout.contents(file, start..end)?.hash(&mut hasher);
        let hash = hasher.finish();
        Some(Self { start, hash })
    }
}
