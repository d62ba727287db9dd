//! Reading and editing PTX. Nothing here talks to the driver.
//!
//! For default queues, [`prologue`] puts a few instructions in front of each kernel, and
//! [`step`] some more for graphs. For resident
//! queues, [`paste`] rewrites a kernel that [`allowed`] lists in full, so that it can run inside the
//! resident block, within that block's [`limits`].

#![forbid(unsafe_code)]

mod allowed;
pub(crate) mod limits;
pub(crate) mod module;
pub(crate) mod outline;
pub(crate) mod paste;
pub(crate) mod prologue;
pub(crate) mod step;
#[cfg(test)]
mod tests;
mod text;
