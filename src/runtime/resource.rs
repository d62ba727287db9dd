//! Memory together with the record of who uses it.

use super::agent::{Agent, AgentId};
use super::grow_only::GrowOnly;
use super::history::{History, Use};
use super::host_access::{Accesses, WhenBusy};
use super::import_owner::ImportOwner;
use crate::backend::{DeviceGraph, Foreign, Image, Memory};
use crate::error::{Error, Result};
use crate::feature::Feature;
use aql_packets::DeviceAddress;
use aql_queue::Access;
use std::convert::Infallible;
use std::mem::ManuallyDrop;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::{fmt, ptr};

/// A buffer's or a module's memory, and what has used it. The fields that every launch reads come
/// first.
#[repr(C)]
pub(crate) struct Resource {
    owner: AgentId,
    /// The host's accesses that are under way.
    pub(super) host: Accesses,
    /// The batches with this resource that are being submitted.
    pub(super) batches: Accesses,
    pub(super) history: History,
    /// The other agents whose work may use it.
    peers: GrowOnly<AgentId>,
    contents: Contents,
    /// What imported memory belongs to. It is dropped after the device's mapping.
    import_owner: Option<ImportOwner>,
}

/// What a [`Resource`] keeps on the device.
enum Contents {
    /// The blocks of a pool share one.
    Memory(Arc<dyn Memory>),
    Image(#[expect(dead_code, reason = "it is only kept loaded")] Arc<dyn Image>),
    Graph(#[expect(dead_code, reason = "likewise")] Arc<dyn DeviceGraph>),
    /// The resource only keeps a [`Lease`]'s owner.
    Nothing,
}

/// Tells a resource from all others that are alive.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ResourceId(usize);

/// The resources of one piece of work.
pub(crate) trait Touches {
    /// Calls `each` for every resource, until it fails.
    fn try_for_each<E>(&self, each: impl FnMut(&Resource, Use) -> Result<(), E>) -> Result<(), E>;

    /// One more resource, which no work ever writes. It has to be kept alive but needs no ordering.
    #[inline(always)]
    fn code(&self) -> Option<&Resource> {
        None
    }

    #[inline(always)]
    fn for_each(&self, mut each: impl FnMut(&Resource, Use)) {
        let Ok(()) = self.try_for_each::<Infallible>(
            #[inline(always)]
            |resource, how| {
                each(resource, how);
                Ok(())
            },
        );
    }
}

impl<const N: usize> Touches for [(&Resource, Use); N] {
    fn try_for_each<E>(
        &self,
        mut each: impl FnMut(&Resource, Use) -> Result<(), E>,
    ) -> Result<(), E> {
        self.iter()
            .try_for_each(|&(resource, how)| each(resource, how))
    }
}

impl Resource {
    fn new(agent: &Agent, contents: Contents, import_owner: Option<ImportOwner>) -> Self {
        Self {
            owner: agent.id(),
            host: Accesses::default(),
            batches: Accesses::default(),
            history: History::new(),
            peers: GrowOnly::new(),
            contents,
            import_owner,
        }
    }

    pub(crate) fn id(&self) -> ResourceId {
        ResourceId(ptr::from_ref(self).addr())
    }

    /// The memory of a buffer, or of a queue's signals.
    pub(crate) fn memory(&self) -> &dyn Memory {
        match &self.contents {
            Contents::Memory(memory) => &**memory,
            _ => unreachable!("a module reaches its image by itself, and a plan its graph"),
        }
    }

    pub(super) fn is_code(&self) -> bool {
        matches!(self.contents, Contents::Image(_))
    }

    /// Whether work on `agent` may use this.
    #[inline(always)]
    pub(crate) fn reachable_from(&self, agent: AgentId) -> bool {
        self.owner == agent || self.shared_with(agent)
    }

    #[cold]
    fn shared_with(&self, agent: AgentId) -> bool {
        self.peers.iter().any(|&peer| peer == agent)
    }

    pub(crate) fn share_with(&self, agent: &Agent) -> Result<()> {
        if !self.reachable_from(agent.id()) {
            let backend = agent.backend_with(Feature::PeerAccess)?;
            backend.reach(self.memory())?;
            self.peers.push(agent.id());
        }
        Ok(())
    }

    /// Whether any work that uses it is unfinished, or is being submitted.
    pub(crate) fn is_busy(&self) -> bool {
        self.batches.conflict_with(Access::Write) || self.history.unfinished_use().is_some()
    }
}

/// Shared ownership of a [`Resource`], whose memory is freed only when no work can touch it.
#[derive(Clone)]
pub(crate) struct Handle {
    resource: ManuallyDrop<Arc<Resource>>,
    agent: Agent,
    /// The blocks of the pool that this one was taken from. They outlive it, and so do its freeing.
    pool: Option<Arc<[Handle]>>,
    lease: Option<Arc<Lease>>,
}

/// What keeps wrapped memory allocated. Other buffers may share the memory's resource for much
/// longer, so the owner has one of its own, which takes over the uses at the end.
struct Lease {
    shared: Handle,
    owner: Handle,
}

impl Drop for Lease {
    fn drop(&mut self) {
        for (lane, stamp) in self.shared.history.uses.conflicts(Access::Write) {
            (self.owner.history.uses).record_shared(lane, stamp, Access::Read);
        }
    }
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

    /// Keeps a back end's graph for as long as its runs need it.
    pub(crate) fn for_graph(agent: &Agent, graph: Arc<dyn DeviceGraph>) -> Self {
        Self::holding(agent, Contents::Graph(graph), None)
    }

    fn holding(agent: &Agent, contents: Contents, import_owner: Option<ImportOwner>) -> Self {
        Self::of(agent, Resource::new(agent, contents, import_owner).into())
    }

    fn of(agent: &Agent, resource: Arc<Resource>) -> Self {
        Self {
            resource: ManuallyDrop::new(resource),
            agent: agent.clone(),
            pool: None,
            lease: None,
        }
    }

    /// Lets [`at`](Self::at) find this resource, as `bytes` from `offset` bytes into its memory.
    pub(crate) fn listed(self, offset: usize, bytes: usize) -> Self {
        let start = self.memory().address().offset(offset as u64);
        (self.agent.address_book()).add_own(start..start.offset(bytes as u64), &self.resource);
        self
    }

    /// The resource of the agent's own buffer or of another runtime's allocation that holds `pointer`;
    /// its range; and where the device sees `pointer`.
    ///
    /// # Safety
    ///
    /// The result may be used only where, and while, that memory is allocated.
    pub(crate) unsafe fn at(
        agent: &Agent,
        pointer: DeviceAddress,
    ) -> Result<(Self, Range<DeviceAddress>, DeviceAddress)> {
        if let Some((range, resource)) = agent.address_book().find_own(pointer) {
            return Ok((Self::of(agent, resource), range, pointer));
        }
        // SAFETY: the caller's promise.
        let Foreign {
            memory,
            bytes,
            address,
        } = unsafe { agent.backend()?.foreign(pointer) }?;
        let range = memory.address()..memory.address().offset(bytes as u64);
        let new = || Resource::new(agent, Contents::Memory(memory.into()), None);
        let resource = agent.address_book().find_foreign(range.clone(), new)?;
        Ok((Self::of(agent, resource), range, address))
    }

    /// This handle, now keeping `owner` until it and its clones are gone and their work has finished.
    pub(crate) fn leased(mut self, owner: ImportOwner) -> Self {
        self.lease = Some(Arc::new(Lease {
            shared: self.clone(),
            owner: Self::holding(&self.agent, Contents::Nothing, Some(owner)),
        }));
        self
    }

    /// If this is a [leased](Self::leased) handle: what tells its lease from others on the resource.
    pub(crate) fn lease(&self) -> Option<ResourceId> {
        self.lease.as_ref().map(|lease| lease.owner.id())
    }

    /// A handle to the same resource that keeps no lease.
    pub(crate) fn without_lease(&self) -> Self {
        (self.lease.as_ref())
            .map_or(self, |lease| &lease.shared)
            .clone()
    }

    /// The agent that owns the memory.
    #[inline(always)]
    pub(crate) fn agent(&self) -> &Agent {
        &self.agent
    }

    /// A handle to one of a pool's blocks, if it has no other and no work uses it. One thread at a
    /// time may take from a pool.
    pub(crate) fn take(pool: &Arc<[Self]>, block: usize) -> Option<Self> {
        let block = &pool[block];
        if Arc::strong_count(&block.resource) != 1 {
            return None;
        }
        // The last holder recorded its uses, and then released the count by dropping its handle.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        if block.is_busy() {
            return None;
        }
        // The last holder may have forgotten a view. And a new buffer promises no contents.
        block.host.clear();
        block.accept_contents();
        let mut taken = block.clone();
        taken.pool = Some(pool.clone());
        Some(taken)
    }

    /// Whether other buffers may have other parts of the memory.
    pub(crate) fn has_neighbours(&self) -> bool {
        self.pool.is_some() || self.lease.is_some()
    }

    /// Forgets any lost write. No work may be using the resource.
    pub(super) fn accept_contents(&self) {
        if self.history.lost_write().is_some() {
            self.history.supersede(|_, _| true);
        }
    }

    /// If no other handle exists, waits for all work and takes the owner out. This handle must then
    /// be dropped before the owner is used.
    pub(crate) fn take_import_owner(&mut self) -> Result<ImportOwner> {
        // In this order: while a batch holds another handle, it can still be submitted.
        if Arc::strong_count(&self.resource) != 1 {
            return Err(Error::Busy);
        }
        // The last other holder recorded its uses, and then released the count.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        (self.host_access(Access::Write, WhenBusy::Wait)?).check_contents()?;
        (self.agent.address_book()).remove_own(self.memory().address());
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
    /// Work is recorded only through a live handle, so the last one to go sees every use.
    fn drop(&mut self) {
        if self.agent.has_forked() {
            return;
        }
        // SAFETY: this is the field's last use.
        let resource = unsafe { ManuallyDrop::take(&mut self.resource) };
        if let Some(resource) = Arc::into_inner(resource) {
            self.agent.deferred_frees().free(resource);
        }
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("uses", &self.history)
            .finish_non_exhaustive()
    }
}
