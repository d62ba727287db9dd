//! Memory together with the record of who uses it.

use super::agent::{Agent, AgentId};
use super::import_owner::ImportOwner;
use super::lanes;
use crate::backend::{Image, Memory};
use crate::error::{Error, Result};
use crate::feature::Feature;
use aql_queue::{Access, Uses};
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering, fence};
use std::sync::{Arc, OnceLock};
use std::{fmt, iter, mem};

/// A buffer's or a module's memory, and what has used it.
#[repr(C)]
pub(crate) struct Resource {
    owner: AgentId,
    pub(crate) uses: Uses,
    /// How many host accesses are under way, by [`Access`].
    claims: [AtomicUsize; 2],
    peers: OnceLock<Box<Peer>>,
    contents: Contents,
    /// What imported memory belongs to. It goes after the device's mapping.
    import_owner: Option<ImportOwner>,
}

/// What a [`Resource`] keeps on the device.
enum Contents {
    /// The blocks of a pool share one.
    Memory(Arc<dyn Memory>),
    Image(#[expect(dead_code, reason = "it is only kept loaded")] Arc<dyn Image>),
}

/// A list that only grows, so that a launch can walk it without a lock.
struct Peer {
    id: AgentId,
    next: OnceLock<Box<Peer>>,
}

impl Resource {
    /// The memory of a buffer, or of a queue's signals.
    pub(crate) fn memory(&self) -> &dyn Memory {
        match &self.contents {
            Contents::Memory(memory) => &**memory,
            Contents::Image(_) => unreachable!("a module reaches its image by itself"),
        }
    }

    /// Whether work on `agent` may use this.
    #[inline(always)]
    pub(crate) fn reachable_from(&self, agent: AgentId) -> bool {
        self.owner == agent || self.shared_with(agent)
    }

    #[cold]
    fn shared_with(&self, agent: AgentId) -> bool {
        iter::successors(self.peers.get(), |peer| peer.next.get()).any(|peer| peer.id == agent)
    }

    pub(crate) fn share_with(&self, agent: &Agent) -> Result<()> {
        let id = agent.id();
        if self.reachable_from(id) {
            return Ok(());
        }
        agent
            .backend_with(Feature::PeerAccess)?
            .reach(self.memory())?;
        let mut link = &self.peers;
        loop {
            let next = OnceLock::new();
            let peer = link.get_or_init(|| Box::new(Peer { id, next }));
            if peer.id == id {
                return Ok(());
            }
            link = &peer.next;
        }
    }

    /// Whether all tracked work that conflicts with `access` has finished.
    pub(crate) fn is_free_for(&self, access: Access) -> bool {
        let mut conflicts = self.uses.conflicts(access);
        conflicts.all(|(lane, stamp)| lanes::has_passed(lane, stamp))
    }

    /// Whether a host access that conflicts with `access` is under way.
    ///
    /// A launch borrows its buffers, so the compiler rules that out. A batch does not: it records
    /// its uses, fences, and asks this. Either it sees the claim, or the claim sees its uses.
    pub(crate) fn is_claimed_against(&self, access: Access) -> bool {
        let claimed = |access| self.claims[access as usize].load(Ordering::Acquire) != 0;
        claimed(Access::Write) || access == Access::Write && claimed(Access::Read)
    }
}

/// Whether a host access waits for the device or says that it is busy.
#[derive(Clone, Copy, Debug)]
pub(crate) enum WhenBusy {
    Wait,
    Refuse,
}

/// Shared ownership of a [`Resource`], whose memory is freed only when no work can touch it.
#[derive(Clone)]
pub(crate) struct Handle {
    resource: Arc<Resource>,
    pub(crate) agent: Agent,
    /// The blocks of the pool that this one was taken from. They outlive it and do its freeing.
    pool: Option<Arc<[Handle]>>,
}

impl Handle {
    pub(crate) fn new(agent: &Agent, memory: Box<dyn Memory>) -> Self {
        Self::with(agent, memory.into(), None)
    }

    pub(crate) fn with(
        agent: &Agent,
        memory: Arc<dyn Memory>,
        import_owner: Option<ImportOwner>,
    ) -> Self {
        Self::holding(agent, Contents::Memory(memory), import_owner)
    }

    /// Keeps a program loaded for as long as its launches need it.
    pub(crate) fn for_image(agent: &Agent, image: Arc<dyn Image>) -> Self {
        Self::holding(agent, Contents::Image(image), None)
    }

    fn holding(agent: &Agent, contents: Contents, import_owner: Option<ImportOwner>) -> Self {
        let resource = Arc::new(Resource {
            owner: agent.id(),
            uses: Uses::new(),
            claims: Default::default(),
            peers: OnceLock::new(),
            contents,
            import_owner,
        });
        Self {
            resource,
            agent: agent.clone(),
            pool: None,
        }
    }

    /// A handle to one of a pool's blocks, if it has no other and no work uses it. One thread at a
    /// time may take from a pool.
    pub(crate) fn take(pool: &Arc<[Self]>, block: usize) -> Option<Self> {
        let block = &pool[block];
        if Arc::strong_count(&block.resource) != 1 {
            return None;
        }
        // The last holder's drop released the count, after it had recorded its uses.
        fence(Ordering::Acquire);
        if !block.is_free_for(Access::Write) {
            return None;
        }
        // It may have forgotten a view.
        block
            .claims
            .iter()
            .for_each(|claims| claims.store(0, Ordering::Relaxed));
        let mut taken = block.clone();
        taken.pool = Some(pool.clone());
        Some(taken)
    }

    pub(crate) fn is_pooled(&self) -> bool {
        self.pool.is_some()
    }

    /// Takes the memory for the host, once conflicting work has finished.
    pub(crate) fn claim(&self, access: Access, when_busy: WhenBusy) -> Result<HostAccess<'_>> {
        self.agent.backend()?;
        let count = &self.claims[access as usize];
        count.fetch_add(1, Ordering::Relaxed);
        let claim = HostAccess(count);
        fence(Ordering::SeqCst);
        for (lane, stamp) in self.uses.conflicts(access) {
            lanes::with_track(lane, stamp, |track, index| match when_busy {
                WhenBusy::Wait => track.wait_through(index),
                WhenBusy::Refuse if track.has_passed(index) => Ok(()),
                WhenBusy::Refuse => track.check_health().and(Err(Error::Busy)),
            })?;
        }
        Ok(claim)
    }

    /// Whether both stand for one resource.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.resource, &other.resource)
    }

    /// Waits for all work, and takes the owner out if no other handle exists. This handle must then
    /// be dropped before the owner is used.
    pub(crate) fn take_import_owner(&mut self) -> Result<ImportOwner> {
        drop(self.claim(Access::Write, WhenBusy::Wait)?);
        self.agent.free_finished();
        let resource = Arc::get_mut(&mut self.resource).ok_or(Error::Busy)?;
        resource
            .import_owner
            .take()
            .ok_or(Error::Invalid("the buffer was not imported"))
    }
}

impl Deref for Handle {
    type Target = Resource;

    #[inline(always)]
    fn deref(&self) -> &Resource {
        &self.resource
    }
}

impl Drop for Handle {
    /// Work is recorded only through a live handle, so the last use is seen by some handle's drop.
    fn drop(&mut self) {
        if self.agent.backend().is_err() {
            mem::forget(self.resource.clone());
        } else if !self.is_pooled() && !self.is_free_for(Access::Write) {
            self.agent.deferred_frees().defer(self.resource.clone());
        }
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("uses", &self.uses)
            .finish_non_exhaustive()
    }
}

/// A host access under way.
#[derive(Debug)]
pub(crate) struct HostAccess<'r>(&'r AtomicUsize);

impl Drop for HostAccess<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Release);
    }
}
