//! What a PTX file offers to a program, as far as its text tells without the driver.

use super::module::{Function, Module};
use super::text::{Tokens, Variable, declared_names, span};

/// The kernels and variables of a PTX file.
#[derive(Clone, Debug)]
pub struct Outline<'t> {
    /// Such as `sm_70`.
    pub target: &'t str,
    /// The version of the language, such as `7.0`.
    pub version: &'t str,
    /// The kernels, in the file's order.
    pub kernels: Vec<KernelOutline<'t>>,
    /// The name of each global or constant variable, and its bytes if it is declared alone.
    pub globals: Vec<(&'t str, Option<u32>)>,
}

/// A kernel's signature.
#[derive(Clone, Debug)]
pub struct KernelOutline<'t> {
    /// Its symbol.
    pub name: &'t str,
    /// `None` if one of them has a type of unknown size.
    pub parameters: Option<Vec<ParameterOutline<'t>>>,
    /// The only workgroup size that it runs with, if it has one.
    pub required_workgroup: Option<[u32; 3]>,
}

/// One parameter of a kernel.
#[derive(Clone, Copy, Debug)]
pub struct ParameterOutline<'t> {
    /// The name that the compiler gave it.
    pub name: &'t str,
    /// Where it starts among the arguments.
    pub offset: u32,
    /// Its bytes.
    pub size: u32,
    /// Whether it is marked as a pointer. Many compilers give a pointer as a plain integer.
    pub is_pointer: bool,
}

impl<'t> Outline<'t> {
    /// Outlines `text`, unless it is not 64-bit PTX or breaks off.
    pub fn read(text: &'t str) -> Option<Self> {
        let module = Module::read(text)?;
        let kernel = |kernel: &Function<'t>| KernelOutline {
            name: kernel.name,
            parameters: parameters(kernel.parameters.unwrap_or_default()),
            required_workgroup: kernel.required_workgroup,
        };
        let globals = module.global_declarations.iter().flat_map(|declaration| {
            let without_value = declaration.split('=').next().unwrap_or_default();
            let first = Variable::parse(without_value);
            declared_names(declaration).map(move |name| {
                (
                    name,
                    first.filter(|it| it.name == name).and_then(|it| it.size),
                )
            })
        });
        Some(Self {
            target: module.target,
            version: module.version,
            kernels: module.kernels.iter().map(kernel).collect(),
            globals: globals.collect(),
        })
    }
}

/// Lays out a list of declarations, each at the next multiple of its alignment.
fn parameters(list: &str) -> Option<Vec<ParameterOutline<'_>>> {
    let commas = Tokens(list).filter(|&token| token == ",");
    let ends = commas.map(|comma| span(list, comma).start);
    let (mut parameters, mut start, mut next) = (Vec::new(), 0, 0_u32);
    for end in ends.chain(Tokens(list).next().map(|_| list.len())) {
        let declaration = &list[start..end];
        start = end + 1;
        let Variable { name, align, size } = Variable::parse(declaration)?;
        let size = size?;
        let is_pointer = Tokens(declaration).any(|token| token.contains(".ptr"));
        // The alignment that a pointer states is that of what it points at.
        let offset = next.checked_next_multiple_of(if is_pointer { size } else { align })?;
        next = offset.checked_add(size)?;
        parameters.push(ParameterOutline {
            name,
            offset,
            size,
            is_pointer,
        });
    }
    Some(parameters)
}
