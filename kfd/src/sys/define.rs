//! Macros that define the driver's interface, and list each definition for the test that compares
//! it with the C header. Nothing can be defined without being compared.

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub(crate) const $name: $type = $value;)*

        /// C expressions and the values that they must have.
        #[cfg(test)]
        pub(crate) const CONSTANTS: &[(&str, u64)] = &[$((stringify!($name), $name as u64)),*];
    };
}

/// A field is named as in C, unless the C path follows it.
macro_rules! structures {
    ($($name:ident = $c:literal { $($field:ident $(($path:literal))?: $type:ty),* $(,)? })*) => {
        $(
            #[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
            #[repr(C)]
            pub(crate) struct $name { $(pub(crate) $field: $type),* }
        )*

        /// C structures: name and size, then each field's name, offset and size.
        #[cfg(test)]
        #[allow(clippy::type_complexity)]
        pub(crate) const STRUCTURES: &[(&str, usize, &[(&str, usize, usize)])] = &[$((
            $c,
            size_of::<$name>(),
            &[$((
                [$($path,)? stringify!($field)][0],
                std::mem::offset_of!($name, $field),
                size_of::<$type>(),
            )),*],
        )),*];
    };
}

/// `plain` marks a request through which the driver follows no pointer and frees nothing.
macro_rules! requests {
    (@plain $args:ty) => { impl super::Plain for $args {} };
    (@raw $args:ty) => {};
    ($($safety:ident $name:ident = $direction:ident($number:literal, $args:ty);)*) => {
        $(
            impl super::Request for $args {
                const NAME: &str = stringify!($name);
                const CODE: u64 = nix::$direction!(b'K', $number, size_of::<$args>()) as u64;
            }
            requests!(@$safety $args);
        )*

        /// C expressions and the values that they must have.
        #[cfg(test)]
        pub(crate) const REQUESTS: &[(&str, u64)] = &[$(
            (concat!("AMDKFD_IOC_", stringify!($name)), <$args as super::Request>::CODE)
        ),*];
    };
}

pub(super) use {constants, requests, structures};
