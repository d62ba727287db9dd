//! Calling a C library that is loaded at run time.

/// Declares a struct of functions, each of which returns a status where 0 is success, and a method
/// for each that turns any other status into an error.
macro_rules! functions {
    ($api:ident: $($name:ident($($argument:ident: $kind:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct $api {
            $($name: unsafe extern "C" fn($($kind),*) -> u32,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl $api {
            fn load(library: &'static libloading::Library) -> anyhow::Result<Self> {
                // SAFETY: the signatures are those of the library's headers.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* }) }
            }

            $(
                #[inline(always)]
                unsafe fn $name(&self, $($argument: $kind),*) -> anyhow::Result<()> {
                    // SAFETY: the caller keeps the function's contract.
                    let status = unsafe { (self.$name)($($argument),*) };
                    anyhow::ensure!(status == 0, "{} failed with status {status:#x}", stringify!($name));
                    Ok(())
                }
            )*
        }
    };
}
pub(super) use functions;

/// Loads the first of `names` that the usual search path has, for the rest of the process.
pub(super) fn open(names: &[&str]) -> anyhow::Result<&'static libloading::Library> {
    // SAFETY: these are AMD's runtimes, whose initialisers are made to run in any process.
    let library = names
        .iter()
        .find_map(|name| unsafe { libloading::Library::new(name) }.ok());
    let library = library.ok_or_else(|| anyhow::anyhow!("cannot load {}", names.join(" or ")))?;
    Ok(Box::leak(Box::new(library)))
}
