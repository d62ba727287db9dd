//! What can be passed to a kernel.
//!
//! A launch walks its arguments several times: to check them, to order itself after other queues,
//! to write them and to record their use. For a tuple every walk unrolls into straight code.

use crate::memory::{Alias, Buffer, Slice, SliceMut};
use crate::runtime::{Handle, Resource, Touches, Use};
use aql_packets::DeviceAddress;
use aql_queue::Access;
use bytemuck::Pod;
use std::ops::Range;

/// One kernel argument:
///
/// | Pass | The kernel gets | And may |
/// |---|---|---|
/// | `&buffer`, [`Slice`] | a pointer | read |
/// | `&mut buffer`, [`SliceMut`], `&mut SliceMut`, [`Alias`] | a pointer | read and write |
/// | any [`Pod`] value | its bytes | |
/// | [`Null`] | a null pointer | |
/// | [`Indirect`] | nothing | reach the buffer through a pointer |
/// | [`Packed`] | all of its arguments, as laid out by the caller | |
pub trait Argument: sealed::Argument {}

impl<A: sealed::Argument> Argument for A {}

/// A kernel's arguments: a tuple of up to 16 [`Argument`]s, or an [`ArgumentList`] of any length.
pub trait Arguments: sealed::Arguments {}

impl<A: sealed::Arguments> Arguments for A {}

pub(crate) use sealed::Part;

mod sealed {
    use super::{Access, Handle, Value};

    /// What one argument amounts to.
    #[derive(Clone, Copy, Debug)]
    pub struct Part<'a> {
        pub(crate) value: Value<'a>,
        pub(crate) touches: Option<(&'a Handle, Access)>,
        /// The addresses at which what it touches starts and ends.
        pub(crate) bounds: [u64; 2],
    }

    pub trait Argument {
        fn part(&self) -> Part<'_>;
    }

    pub trait Arguments {
        fn visit<E>(&self, each: impl FnMut(Part<'_>) -> Result<(), E>) -> Result<(), E>;
    }

    /// An argument that is a range of a buffer.
    pub trait Reference<'a> {
        fn into_part(self) -> Part<'a>;
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Value<'a> {
    /// The next parameter.
    Bytes(&'a [u8]),
    /// The next parameter, a pointer.
    Address(DeviceAddress),
    /// Every parameter.
    Packed(&'a [u8]),
    /// No parameter.
    Nothing,
}

impl<'a> Part<'a> {
    #[inline(always)]
    fn untracked(value: Value<'a>) -> Self {
        Self {
            value,
            touches: None,
            bounds: [0; 2],
        }
    }

    #[inline(always)]
    fn range<T: Pod>(range: Slice<'a, T>, access: Access) -> Self {
        let start = range.address().get();
        Self {
            value: Value::Address(range.address()),
            touches: Some((range.handle, access)),
            bounds: [start, start + (range.len() * size_of::<T>()) as u64],
        }
    }

    #[inline(always)]
    fn indirect(self) -> Self {
        let value = Value::Nothing;
        Self { value, ..self }
    }
}

/// A null pointer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Null;

/// A buffer that the kernel reaches through a pointer held elsewhere, such as in a table or a
/// struct. It takes no parameter, but its use is tracked as if it did.
#[derive(Clone, Copy, Debug)]
pub struct Indirect<B>(pub B);

/// All of a kernel's own arguments, laid out as [`Kernel::parameters`](crate::Kernel::parameters)
/// says. Name the buffers that they point to beside it, as [`Indirect`].
#[derive(Clone, Copy, Debug)]
pub struct Packed<'a>(pub &'a [u8]);

impl<T: Pod> sealed::Argument for T {
    #[inline(always)]
    fn part(&self) -> Part<'_> {
        Part::untracked(Value::Bytes(bytemuck::bytes_of(self)))
    }
}

impl sealed::Argument for Null {
    #[inline(always)]
    fn part(&self) -> Part<'_> {
        Part::untracked(Value::Address(DeviceAddress::NULL))
    }
}

impl sealed::Argument for Packed<'_> {
    #[inline(always)]
    fn part(&self) -> Part<'_> {
        Part::untracked(Value::Packed(self.0))
    }
}

impl<'a, B: sealed::Argument + sealed::Reference<'a>> sealed::Argument for Indirect<B> {
    #[inline(always)]
    fn part(&self) -> Part<'_> {
        self.0.part().indirect()
    }
}

impl<'a, B: sealed::Reference<'a>> sealed::Reference<'a> for Indirect<B> {
    fn into_part(self) -> Part<'a> {
        self.0.into_part().indirect()
    }
}

macro_rules! references {
    ($([$($extra:tt)*] $reference:ty, $access:ident, |$this:ident| $borrowed:expr, $owned:expr;)*) => {$(
        impl<'a, T: Pod, $($extra)*> sealed::Argument for $reference {
            #[inline(always)]
            fn part(&self) -> Part<'_> {
                let $this = self;
                Part::range($borrowed, Access::$access)
            }
        }

        impl<'a, T: Pod, $($extra)*> sealed::Reference<'a> for $reference {
            fn into_part(self) -> Part<'a> {
                let $this = self;
                Part::range($owned, Access::$access)
            }
        }
    )*};
}

references! {
    [M] &'a Buffer<T, M>, Read, |buffer| Slice::from(*buffer), Slice::from(buffer);
    [M] &'a mut Buffer<T, M>, Write, |buffer| Slice::from(&**buffer), Slice::from(&*buffer);
    [] Slice<'a, T>, Read, |slice| *slice, slice;
    [] SliceMut<'a, T>, Write, |slice| slice.0, slice.0;
    [] &'a mut SliceMut<'_, T>, Write, |slice| slice.0, slice.0;
    [] Alias<'a, T>, Write, |alias| alias.0, alias.0;
}

macro_rules! tuples {
    () => {
        impl sealed::Arguments for () {
            #[inline(always)]
            fn visit<E>(&self, _each: impl FnMut(Part<'_>) -> Result<(), E>) -> Result<(), E> {
                Ok(())
            }
        }
    };
    ($first:ident $($rest:ident)*) => {
        impl<$first: Argument, $($rest: Argument),*> sealed::Arguments for ($first, $($rest),*) {
            #[inline(always)]
            #[allow(non_snake_case)]
            fn visit<E>(&self, mut each: impl FnMut(Part<'_>) -> Result<(), E>) -> Result<(), E> {
                let ($first, $($rest),*) = self;
                each($first.part())?;
                $(each($rest.part())?;)*
                Ok(())
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A0 A1 A2 A3 A4 A5 A6 A7 A8 A9 A10 A11 A12 A13 A14 A15);

impl<A: Arguments> sealed::Arguments for &A {
    #[inline(always)]
    fn visit<E>(&self, each: impl FnMut(Part<'_>) -> Result<(), E>) -> Result<(), E> {
        (**self).visit(each)
    }
}

/// Arguments put together at run time. Building a list allocates; launching with `&list` does not.
#[derive(Debug, Default)]
pub struct ArgumentList<'a> {
    entries: Vec<Entry<'a>>,
    values: Vec<u8>,
}

#[derive(Debug)]
enum Entry<'a> {
    Reference(Part<'a>),
    /// A range of `values`.
    Value(Range<usize>),
}

impl<'a> ArgumentList<'a> {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `&buffer`, `&mut buffer`, a [`Slice`], a [`SliceMut`], or an [`Indirect`] of one.
    pub fn buffer(&mut self, buffer: impl sealed::Reference<'a>) -> &mut Self {
        self.entries.push(Entry::Reference(buffer.into_part()));
        self
    }

    /// Adds a value. A null pointer is [`DeviceAddress::NULL`].
    pub fn value<T: Pod>(&mut self, value: T) -> &mut Self {
        self.bytes(bytemuck::bytes_of(&value))
    }

    /// Adds a value by its bytes.
    pub fn bytes(&mut self, value: &[u8]) -> &mut Self {
        let start = self.values.len();
        self.values.extend_from_slice(value);
        self.entries.push(Entry::Value(start..self.values.len()));
        self
    }

    /// Adds all of the kernel's own arguments at once, as [`Packed`] does.
    pub fn packed(&mut self, arguments: &'a [u8]) -> &mut Self {
        let part = Part::untracked(Value::Packed(arguments));
        self.entries.push(Entry::Reference(part));
        self
    }

    /// Empties the list and keeps its storage, for buffers borrowed for the same time.
    pub fn clear(&mut self) {
        self.entries.clear();
        self.values.clear();
    }
}

impl sealed::Arguments for ArgumentList<'_> {
    #[inline]
    fn visit<E>(&self, mut each: impl FnMut(Part<'_>) -> Result<(), E>) -> Result<(), E> {
        self.entries.iter().try_for_each(|entry| match entry {
            Entry::Reference(part) => each(*part),
            Entry::Value(range) => each(Part::untracked(Value::Bytes(&self.values[range.clone()]))),
        })
    }
}

/// A launch's code, and the buffers among its arguments.
pub(crate) struct LaunchResources<'a, A> {
    pub(crate) code: &'a Resource,
    pub(crate) arguments: &'a A,
}

impl<A: Arguments> Touches for LaunchResources<'_, A> {
    #[inline(always)]
    fn code(&self) -> Option<&Resource> {
        Some(self.code)
    }

    #[inline(always)]
    fn try_for_each<E>(
        &self,
        mut each: impl FnMut(&Resource, Use) -> Result<(), E>,
    ) -> Result<(), E> {
        self.arguments.visit(
            #[inline(always)]
            |part| match part.touches {
                Some((buffer, access)) => each(buffer, access.into()),
                None => Ok(()),
            },
        )
    }
}

/// What `argument` amounts to.
pub(crate) fn part_of(argument: &impl Argument) -> Part<'_> {
    argument.part()
}

/// Calls `each` for every argument.
#[inline(always)]
pub(crate) fn for_each(arguments: &impl Arguments, mut each: impl FnMut(Part<'_>)) {
    let Ok(()) = arguments.visit::<std::convert::Infallible>(
        #[inline(always)]
        |part| {
            each(part);
            Ok(())
        },
    );
}
