//! ELF headers: which kind of file this is, and where a host binary keeps its bundles.

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};

use crate::Target;
use crate::error::{Error, Result, malformed, unsupported};
use crate::foreign;

const ELFOSABI_AMDGPU_HSA: u8 = 64;

pub(crate) type Header = FileHeader64<LE>;
pub(crate) type Sections<'a> = object::read::elf::SectionTable<'a, Header>;
pub(crate) type Symbols<'a> = object::read::elf::SymbolTable<'a, Header>;
pub(crate) type Segment = elf::ProgramHeader64<LE>;

/// Whether the bytes start like an ELF file for AMD GPUs, of any version.
pub(crate) fn is_code_object(bytes: &[u8]) -> bool {
    const E_MACHINE: std::ops::Range<usize> = 18..20;
    bytes.starts_with(&elf::ELFMAG) && bytes.get(E_MACHINE) == Some(&elf::EM_AMDGPU.to_le_bytes())
}

/// The target and the code object version, if this is code that the loader handles.
pub(crate) fn identify(bytes: &[u8]) -> Result<(Target, u8)> {
    let header = Header::parse(bytes).map_err(malformed)?;
    let (os_abi, abi_version) = (header.e_ident.os_abi, header.e_ident.abi_version);
    if os_abi != ELFOSABI_AMDGPU_HSA {
        return Err(unsupported(format_args!(
            "OS ABI {os_abi}; compile for amdgcn-amd-amdhsa"
        )));
    }
    let version = u16::from(abi_version) + 2;
    let Ok(version @ 4..=6) = u8::try_from(version) else {
        return Err(unsupported(format_args!(
            "code object version {version}; compile with -mcode-object-version=4, 5 or 6"
        )));
    };
    if header.e_type(LE) != elf::ET_DYN {
        return Err(unsupported("unlinked object; link it with ld.lld -shared"));
    }
    let flags = header.e_flags(LE);
    let target = Target::from_elf_flags(flags);
    // Every GPU that generic code runs on has been covered since version 1 of its family.
    let generic_version = flags >> 24;
    if target.processor().is_generic() && (version < 6 || generic_version == 0) {
        return Err(malformed(format_args!(
            "{target} lacks its generic version"
        )));
    }
    Ok((target, version))
}

/// The bundles that a host binary embeds, or the bytes themselves if they are not ELF.
pub(crate) fn embedded_bundles(bytes: &[u8]) -> Result<&[u8]> {
    if !bytes.starts_with(&elf::ELFMAG) {
        return Ok(bytes);
    }
    let sections = Header::parse(bytes).and_then(|header| header.sections(LE, bytes));
    let sections = sections.map_err(malformed)?;
    let bundles = match sections.section_by_name(LE, b".hip_fatbin") {
        Some((_, section)) => section.data(LE, bytes).map_err(malformed)?,
        None => &[],
    };
    let names = sections.iter();
    let mut names = names.filter_map(|section| sections.section_name(LE, section).ok());
    // Moving the code to a kpack archive can leave the start of the bundles behind.
    if bundles.is_empty() || names.clone().any(|name| name == foreign::KPACK_SECTION) {
        let refusal = names.find_map(foreign::section_refusal);
        return Err(refusal.unwrap_or(Error::NoDeviceCode));
    }
    Ok(bundles)
}
