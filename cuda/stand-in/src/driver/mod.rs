//! The entry points, under the names and with the types of cuda.h.

#![allow(non_snake_case)]

mod call;
mod control;
mod device;
mod graph;
mod handles;
mod launch;
mod memory;
mod module;
mod stream;
