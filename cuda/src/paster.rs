//! Giving loaded kernels their form for the resident block.
//!
//! That takes longer than a load whose machine code the driver has cached, and it allocates, which a
//! launch must not. So it waits until the device has a resident queue, and then a thread does it.

use crate::error::Error;
use crate::kernel::Kernel;
use crate::memory::DeviceMemory;
use crate::ptx::limits;
use crate::ptx::module::Module as Outline;
use crate::ptx::paste::{self, Compiled};
use crate::threads::{SET_UP_TIMEOUT, lock, spawn, wait_until};
use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

/// What a file holds, once it is loaded.
#[derive(Debug)]
pub(crate) struct Contents {
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) globals: Vec<(String, DeviceMemory)>,
    /// As the user gave it.
    pub(crate) ptx: Option<Arc<str>>,
}

#[derive(Debug, Default)]
pub(crate) struct Paster(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// By address. Empty once there is a thread.
    waiting: HashMap<usize, Arc<Contents>>,
    thread: Option<(Sender<Arc<Contents>>, JoinHandle<()>)>,
}

impl Paster {
    /// Has every kernel, now and from now on, know whether it can run on a resident queue.
    pub(crate) fn start(&self) -> Result<(), Error> {
        let mut state = lock(&self.0);
        if state.thread.is_none() {
            let (files, received) = mpsc::channel::<Arc<Contents>>();
            let work = move || received.into_iter().for_each(|contents| contents.paste());
            state.thread = Some((files, spawn("aql-cuda-paste", work)?));
            (state.waiting.drain()).for_each(|(_, contents)| contents.paste());
        }
        Ok(())
    }

    pub(crate) fn add(&self, contents: &Arc<Contents>) {
        let mut state = lock(&self.0);
        let Some((files, _)) = &state.thread else {
            let address = Arc::as_ptr(contents).addr();
            return drop(state.waiting.insert(address, contents.clone()));
        };
        let is_sent = files.send(contents.clone()).is_ok();
        for Kernel(function) in &contents.kernels {
            function.is_being_pasted.store(is_sent, Ordering::Relaxed);
        }
    }

    /// Waits, as a set-up step does, until the caller is the only owner of `contents`, so that its
    /// module goes with it.
    pub(crate) fn forget(&self, contents: &Arc<Contents>) {
        lock(&self.0).waiting.remove(&Arc::as_ptr(contents).addr());
        let _ = wait_until(SET_UP_TIMEOUT, || Arc::strong_count(contents) == 1);
    }
}

impl Drop for Paster {
    fn drop(&mut self) {
        if let Some((files, thread)) = lock(&self.0).thread.take() {
            drop(files);
            let _ = thread.join();
        }
    }
}

impl Contents {
    /// Gives each kernel its form for the resident block, or the reason why it has none.
    fn paste(&self) {
        let outline = self.ptx.as_deref().and_then(Outline::read);
        let texts: HashMap<_, _> = outline
            .iter()
            .flat_map(|outline| &outline.kernels)
            .map(|text| (text.name, text))
            .collect();
        let globals = self
            .globals
            .iter()
            .map(|(name, memory)| (name.clone(), memory.address().get()))
            .collect();
        for Kernel(function) in &self.kernels {
            function.pasted.get_or_init(|| {
                let (outline, text) = (outline.as_ref().zip(texts.get(&*function.name)))
                    .ok_or("it was not loaded as PTX")?;
                let (parameters, group_size) = (&function.parameters, function.group_size);
                let pasted = paste::rewrite(
                    outline,
                    text,
                    Compiled {
                        parameters,
                        group_size,
                        globals: &globals,
                    },
                )?;
                match function.cluster {
                    Some(_) => Err("it runs in clusters"),
                    None if function.registers > limits::REGISTERS => {
                        Err("it needs more than 64 registers")
                    }
                    None => Ok(pasted),
                }
            });
        }
    }
}
