//! Loaded kernels and their global variables.

use crate::context::{Current, c_string};
use crate::driver::{Handle, output};
use crate::layout::kernel_object;
use crate::linker::Unit;
use crate::ptx::{Module, Signature};
use crate::resident::{Garbage, Gpu, Resident};
use crate::{Device, DeviceMemory, Error};
use aql_packets::DeviceAddress;
use std::ops::Range;
use std::sync::Arc;

/// `CU_FUNC_ATTRIBUTE_NUM_REGS`.
const REGISTERS: i32 = 4;

/// The kernels of one PTX file. Keep it until every dispatch of them has completed.
#[derive(Debug)]
pub struct Program {
    gpu: Arc<Gpu>,
    first: usize,
    kernels: Vec<Kernel>,
    globals: Vec<(String, DeviceMemory)>,
}

/// What a dispatch packet needs to know of a kernel.
#[derive(Clone, Debug)]
pub struct Kernel {
    object: DeviceAddress,
    signature: Signature,
}

/// The module that holds a program's variables.
#[derive(Debug)]
pub(crate) struct Variables(Arc<Gpu>, Handle);

impl Drop for Variables {
    fn drop(&mut self) {
        self.0.discard(Garbage::Module(self.1), 0);
    }
}

impl Device {
    /// Loads PTX text from nvcc or clang.
    ///
    /// This waits for running kernels to end, and holds every queue back while the driver compiles
    /// the processor again with the new kernels in it.
    pub fn load(&self, ptx: &str) -> Result<Program, Error> {
        // nvcc's libraries end the text with a zero.
        let ptx = ptx.trim_end_matches('\0');
        let module = Module::parse(ptx)?;
        // Declared first, because dropping it takes the lock.
        let mut variables = None;
        let mut resident = self.gpu.lock()?;
        resident.stop()?;
        self.gpu.check()?;
        let registers = count_registers(&resident.driver, ptx, &module)?;

        let mut places = Vec::new();
        for name in module.globals() {
            let variables = match &variables {
                Some(variables) => variables,
                None => variables.insert(Arc::new(Variables(
                    self.gpu.clone(),
                    resident.driver.load(&module.data())?,
                ))),
            };
            let (name, mut address, mut bytes) = (c_string(name)?, 0, 0);
            // SAFETY: the module is loaded, and the pointers are to locals.
            unsafe {
                resident.driver.cuModuleGetGlobal_v2(
                    &mut address,
                    &mut bytes,
                    variables.1,
                    name.as_ptr(),
                )
            }?;
            places.push((address, bytes));
        }
        let addresses: Vec<_> = places.iter().map(|&(address, _)| address).collect();
        let (first, kernels) = resident.link(&module, &addresses, registers)?;

        let globals = module.globals().zip(places).zip(variables.iter().cycle());
        let globals = globals.map(|((name, (address, bytes)), owner)| {
            (
                name.into(),
                DeviceMemory::variable(&self.gpu, owner, DeviceAddress::new(address), bytes),
            )
        });
        Ok(Program {
            gpu: self.gpu.clone(),
            first,
            kernels,
            globals: globals.collect(),
        })
    }
}

impl Resident<'_> {
    fn link(
        &mut self,
        module: &Module,
        addresses: &[u64],
        registers: u32,
    ) -> Result<(usize, Vec<Kernel>), Error> {
        let first = self.state.linker.vacancy(module.kernels().count())?;
        let code = module.translate(first, addresses)?;
        let kernels = Kernel::all(first, code.kernels.iter().map(|(signature, _)| signature));
        self.state.linker.add(
            &self.driver,
            &self.gpu.info,
            first,
            Unit { code, registers },
        )?;
        Ok((first, kernels))
    }
}

/// Has the driver compile `ptx` as it stands, so that errors name the user's own lines, and returns
/// the most registers that a kernel of it wants.
fn count_registers(driver: &Current<'_>, ptx: &str, module: &Module) -> Result<u32, Error> {
    let native = driver.load(ptx)?;
    // SAFETY: the module is loaded until the last call, and never runs.
    unsafe {
        let most = module.kernels().try_fold(0, |most, name| {
            let function = driver.function(native, name)?;
            output(|count| driver.cuFuncGetAttribute(count, REGISTERS, function))
                .map(|count| most.max(count as u32))
        });
        driver.cuModuleUnload(native).and(most)
    }
}

impl Program {
    /// The kernels, in the order of the file.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    /// The kernel of this name.
    pub fn kernel(&self, name: &str) -> Option<&Kernel> {
        self.kernels.iter().find(|kernel| kernel.name() == name)
    }

    /// The `__device__` and `__constant__` variables, by name.
    pub fn globals(&self) -> impl Iterator<Item = (&str, &DeviceMemory)> {
        self.globals.iter().map(|(name, memory)| (&**name, memory))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.gpu.state().linker.remove(self.first);
    }
}

impl Kernel {
    pub(crate) fn all<'s>(
        first: usize,
        signatures: impl Iterator<Item = &'s Signature>,
    ) -> Vec<Self> {
        let kernel = |(index, signature): (_, &Signature)| Self {
            object: kernel_object(index, signature),
            signature: signature.clone(),
        };
        (first..).zip(signatures).map(kernel).collect()
    }

    /// Its name in the PTX.
    pub fn name(&self) -> &str {
        &self.signature.name
    }

    /// The value for a packet's `kernel_object`. It describes the kernel; it is not an address.
    pub fn object(&self) -> DeviceAddress {
        self.object
    }

    /// Where each parameter lies among the arguments.
    pub fn parameters(&self) -> &[Range<u32>] {
        &self.signature.parameters
    }

    /// The size of the arguments. The processor reads them in aligned pieces of 16 bytes.
    pub fn argument_size(&self) -> u32 {
        self.signature.argument_size()
    }

    /// The group memory that it declares, before any that a launch adds.
    pub fn group_size(&self) -> u32 {
        self.signature.group_size
    }
}
