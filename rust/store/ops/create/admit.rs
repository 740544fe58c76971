// SPDX-License-Identifier: GPL-2.0

//! Adding an open to a node, beside the opens that it has.

mod overwrite;
pub(super) mod restore;

use super::{create_guid, Intent, Opened};
use crate::{
    audit::OpenAudit,
    backend::{
        place::{self, Found},
        security, stream,
    },
    error::Result,
    ops::{close, metadata, streams},
    retry::{Attempt, Progress, Retry},
    sharded::OpenId,
    state::{
        io::{IoState, WRITING},
        kernel_lease::KernelLease,
        meta::OpenState,
        node::{Attachment, Locked, NodeRef},
        open::{DataFile, Open, Origin, OwnFile},
        table::Reservation,
    },
};
use kapi::{
    task::{Latch, WaitQueue},
    vfs::{self, File, Mode},
};
use kernel::{
    new_mutex, new_spinlock,
    prelude::*,
    sync::{atomic::Atomic, Arc},
};
use proto::{
    access::Access,
    file::{
        caching::{Caching, Grant, Kind},
        context::LeaseRequest,
        create::Action,
        opens::{Lease, OpenKey, OpenRecord, Selection, DEFAULT_STREAM},
    },
    fscc::Metadata,
    notify::Filter,
    smb2::channel_sequence::ChannelSequence,
    Status,
};

/// Of one file. It bounds the breaks that one request can start.
const MAX_OPENS: usize = 65_536;

/// What is decided about an open before it exists.
struct Plan<'a> {
    found: &'a Found,
    is_new_file: bool,
    id: u64,
    key: OpenKey,
    stream: Option<Arc<stream::Name>>,
    action: Action,
    access: Access,
    withheld: Access,
    wanted_lease: Option<LeaseRequest>,
}

impl Intent<'_> {
    pub(super) fn open_existing(
        &self,
        reservation: &mut Reservation<'_>,
        found: &Found,
    ) -> Attempt<Opened> {
        let wanted_lease = self.usable_lease(Some(&found.path))?;
        self.supplant_earlier_instance(found)?;
        self.admit(reservation, found, wanted_lease, false)
    }

    /// A new file that cannot be opened is removed again, unless someone else has it open by then.
    pub(super) fn open_new(
        &self,
        reservation: &mut Reservation<'_>,
        found: &Found,
        wanted_lease: Option<LeaseRequest>,
    ) -> Attempt<Opened> {
        let outcome = self.admit(reservation, found, wanted_lease, true);
        if matches!(outcome, Err(Retry::Failed(_))) && self.store.node(&found.path).is_none() {
            let _ = place::unlink(&self.store.backend, self.tree, &found.path);
        }
        outcome
    }

    /// MS-SMB2 3.3.5.9.13.
    fn supplant_earlier_instance(&self, found: &Found) -> Result {
        let instance = self.contexts.app_instance;
        let Some((instance, node)) =
            instance.and_then(|it| Some((it, self.store.node(&found.path)?)))
        else {
            return Ok(());
        };
        let is_earlier = |open: &&Arc<Open>| {
            open.origin
                .app_instance
                .is_some_and(|other| other.id == instance.id)
                && open.origin.client != self.opens.client_guid
                && open.tree.share.name == self.tree.share.name
                && open.entry().is_same_entry(found.entry())
        };
        let Some(earlier) = node
            .state
            .lock()
            .opens_in(Selection::ALL)
            .find(is_earlier)
            .cloned()
        else {
            return Ok(());
        };
        if !earlier
            .origin
            .app_instance
            .is_some_and(|other| instance.succeeds(&other))
        {
            return Err(Status::FILE_FORCED_CLOSED.into());
        }
        if super::maximal_access(self.tree, &earlier)?.contains(Access::FILE_READ) {
            close::discard(&earlier);
        }
        Ok(())
    }

    fn admit(
        &self,
        reservation: &mut Reservation<'_>,
        found: &Found,
        wanted_lease: Option<LeaseRequest>,
        is_new_file: bool,
    ) -> Attempt<Opened> {
        let node_ref = NodeRef::new(self.store, &found.path)?;
        let unlocked = node_ref.node.clone();
        let mut node = self.store.lock(&unlocked);
        let mut plan = self.plan(&node, found, wanted_lease, is_new_file)?;
        self.make_way(&mut node, &plan)?;
        let file = self
            .open_data(&mut plan)?
            .map(|file| OwnFile::new(file, node.node));
        let open = self.build(&node, &plan, node_ref, file)?;
        let registered = self.register(&mut node, reservation, &plan, &open);
        let mut opened = registered.inspect_err(|_| node.unregister(&open))?;
        drop(node);
        if opened.action.truncates() {
            if self.contexts.extended_attributes.is_some() && open.stream().is_none() {
                open.modified(Filter::EA | Filter::ATTRIBUTES);
            }
            open.entry_changed();
        } else if opened.action == Action::Created {
            let furnished = self.furnish(&open, is_new_file);
            let described = furnished.and_then(|()| metadata::query(&open));
            opened.metadata = Some(described.inspect_err(|_| withdraw(&open, is_new_file))?);
        }
        Ok(opened)
    }

    fn plan<'a>(
        &self,
        node: &Locked<'_>,
        found: &'a Found,
        wanted_lease: Option<LeaseRequest>,
        is_new_file: bool,
    ) -> Attempt<Plan<'a>> {
        if found.entry().is_unlinked() {
            return Err(Retry::Raced);
        }
        let id = node.store.new_id();
        let (stream, exists) = match &self.name.stream {
            None => (None, !is_new_file),
            Some(name) => {
                let host = stream::Host {
                    backend: &self.store.backend,
                    tree: self.tree,
                    path: &found.path,
                };
                host.find(name).map(|(name, exists)| (Some(name), exists))?
            }
        };
        let stream_id = stream
            .as_ref()
            .map_or(DEFAULT_STREAM, |name| node.stream_id(name).unwrap_or(id));
        if node.is_delete_pending(found.entry(), stream_id) {
            return Err(Status::DELETE_PENDING.into());
        }
        let action = self.parameters.disposition.action(exists)?;
        let access = if is_new_file {
            security::grant_to_creator(self.tree, self.parameters.desired)?
        } else {
            self.check_existing(found, action)?
        };
        let withheld = access
            .without(Access::FILE_READ | Access::FILE_EXECUTE | Access::SYSTEM_SECURITY)
            .when(self.tree.is_snapshot);
        // Only version 2 has leases on directories.
        let is_directory = stream.is_none() && found.path.is_directory();
        let wanted_lease = wanted_lease.filter(|it| !is_directory || it.kind == Kind::LeaseV2);
        let lease = wanted_lease.and_then(|it| node.opens.lease_by_key(self.client_key(it.key)));
        if lease.is_some_and(|lease| lease.stream != stream_id) {
            return Err(Status::INVALID_PARAMETER.into());
        }
        let serial = OpenId(id).serial();
        let key = OpenKey {
            stream: stream_id,
            lease: lease.map_or(serial, |lease| lease.id),
            serial,
        };
        let stream = stream.map(|name| Arc::new(name, GFP_KERNEL)).transpose()?;
        Ok(Plan {
            found,
            is_new_file,
            id,
            key,
            stream,
            action,
            access: access.without(withheld),
            withheld,
            wanted_lease,
        })
    }

    /// Checks the share modes, and breaks what the open does not go with.
    fn make_way(&self, node: &mut Locked<'_>, plan: &Plan<'_>) -> Attempt {
        if node.opens.len() >= MAX_OPENS {
            return Err(self
                .store
                .backend
                .over_limit(Status::INSUFFICIENT_RESOURCES)
                .into());
        }
        let wanted = (plan.access, self.parameters.share);
        let truncates = plan.action.truncates();
        // A look at the attributes harms nobody, and the owner's programs go on while its client
        // comes back for one open after another.
        let beyond_looking = plan.access.without(Access::READ_CONTROL);
        let only_looks = !truncates && Grant::allowed_beside_open(beyond_looking) == Caching::ALL;
        let own = self.opens.client_guid;
        if !only_looks && node.awaited_clients().any(|client| client != own) {
            return Err(Status::FILE_NOT_AVAILABLE.into());
        }
        match node.admit(plan.key, wanted, truncates) {
            Err(Retry::Failed(error))
                if error.status() == Status::SHARING_VIOLATION
                    && node.awaited_clients().next().is_some() =>
            {
                Err(Status::FILE_NOT_AVAILABLE.into())
            }
            outcome => outcome,
        }
    }

    /// Opens the file if its data is wanted.
    fn open_data(&self, plan: &mut Plan<'_>) -> Attempt<Option<File>> {
        let path = &plan.found.path;
        let reads = plan.access.intersects(Access::READ_DATA | Access::EXECUTE);
        let mode = match (
            reads,
            plan.access.intersects(WRITING) || plan.action.truncates(),
        ) {
            _ if plan.stream.is_some()
                || matches!(path.kind(), vfs::Kind::Directory | vfs::Kind::Symlink) =>
            {
                return Ok(None)
            }
            // A POSIX client opens a special file only to look at it or change its name.
            _ if self.tree.is_posix && path.kind() == vfs::Kind::Special => return Ok(None),
            (false, false) => return Ok(None),
            (true, false) => Mode::Read,
            (false, true) => Mode::Write,
            (true, true) => Mode::ReadWrite,
        };
        let open = if plan.is_new_file {
            File::open_created
        } else {
            File::open
        };
        let must_write = self.explicit_access().intersects(WRITING) || plan.action.truncates();
        match security::acting(self.tree, &[(path, security::to_open(mode))], || {
            open(path, mode)
        }) {
            // Rights do not tell of running programs, read-only mounts, or append-only and immutable
            // files.
            Err(ETXTBSY | EROFS | EACCES | EPERM) if mode != Mode::Read && !must_write => {
                plan.access = plan.access.without(WRITING);
                self.open_data(plan)
            }
            file => Ok(Some(file?)),
        }
    }

    fn build(
        &self,
        node: &Locked<'_>,
        plan: &Plan<'_>,
        node_ref: NodeRef,
        file: Option<OwnFile>,
    ) -> Result<Arc<Open>> {
        let options = self.parameters.options;
        let lease = node.opens.lease(plan.key.lease);
        let inherited_key = lease.and_then(|lease| lease.parent_key);
        let lease_progress = match lease.and_then(|it| node.opens_in(it.opens()).next()) {
            Some(sibling) => sibling.lease_progress.clone(),
            None => Arc::pin_init(Progress::new(), GFP_KERNEL)?,
        };
        if let Some(link) = &plan.found.link {
            node.node.note_link(link);
        }
        let open = pin_init!(Open {
            id: plan.id,
            store: self.store.clone(),
            tree: self.tree.clone(),
            node: node.node.clone(),
            path: plan.found.path.clone(),
            link: plan.found.link.clone(),
            access: plan.access,
            withheld: plan.withheld,
            options,
            file: DataFile(file),
            last_kernel_lease <- new_mutex!(KernelLease::default()),
            _node_ref: node_ref,
            origin: Origin {
                user: self.user.clone(),
                client: self.opens.client_guid,
                create_guid: create_guid(self.contexts),
                app_instance: self.contexts.app_instance,
                action: plan.action,
            },
            lease_id: plan.key.lease,
            lease_progress,
            parent_key: plan.wanted_lease.and_then(|it| it.parent_key).or(inherited_key),
            stream_id: Atomic::new(plan.key.stream),
            stream <- new_spinlock!(plan.stream.clone()),
            is_dirty: Atomic::new(false),
            is_replayable: Atomic::new(true),
            is_announced: Atomic::new(false),
            delete_pending: Atomic::new(false),
            is_persistent: Atomic::new(false),
            channel_sequence <- new_spinlock!(ChannelSequence::new(self.channel_sequence)),
            closed <- Latch::new(),
            reconnected <- WaitQueue::new(),
            meta <- OpenState::new(self.parameters.options.0),
            notify: Default::default(),
            io <- IoState::new(&plan.found.path, plan.is_new_file),
            audit <- OpenAudit::new(),
        });
        Ok(Arc::pin_init(open, GFP_KERNEL)?)
    }

    /// Creates or empties the stream, and describes one that it has emptied. It comes late, since a
    /// failure cannot undo it.
    fn reset_data(&self, open: &Open, action: Action) -> Result<Option<Metadata>> {
        match open.stream() {
            _ if action.truncates() => self.overwrite(open).map(Some),
            Some(name) if action == Action::Created => {
                streams::create(open, &name, false).map(|()| None)
            }
            _ => Ok(None),
        }
    }

    /// Gives the open its lease or oplock, which caches nothing yet, and returns what it asks for.
    fn add_lease(&self, node: &mut Locked<'_>, plan: &Plan<'_>, open: &Open) -> Result<Caching> {
        // An oplock would only be in the way if it came with no more than a look at the attributes.
        let is_glance = plan.action == Action::Opened
            && Grant::allowed_beside_open(plan.access) == Caching::ALL;
        let (key, grant, requested) = match plan.wanted_lease {
            Some(it) => (
                Some(self.client_key(it.key)),
                Grant::new(it.kind, it.epoch),
                it.state,
            ),
            None if is_glance || open.is_directory() || self.oplock.caching().is_empty() => {
                return Ok(Caching::NONE)
            }
            None => (None, Grant::new(Kind::Oplock, 0), self.oplock.caching()),
        };
        if plan.key.lease == plan.key.serial {
            node.add_lease(Lease::new(plan.key, key, open.parent_key, grant))?;
        }
        Ok(requested)
    }

    fn register(
        &self,
        node: &mut Locked<'_>,
        reservation: &mut Reservation<'_>,
        plan: &Plan<'_>,
        open: &Arc<Open>,
    ) -> Result<Opened> {
        let record = OpenRecord::new(plan.key, open.access, self.parameters.share);
        node.opens.insert(record, open.clone())?;
        let id = OpenId(open.id);
        node.store
            .opens
            .lock(&id)
            .try_create_and_insert(id, open.clone(), GFP_KERNEL)?;
        let requested = self.add_lease(node, plan, open)?;
        let file_id = reservation.fill(open)?;
        let table = self.opens.clone();
        node.opens.attach(plan.key, Attachment { table, file_id })?;
        let metadata = self.reset_data(open, plan.action)?;
        node.promote(open, requested);
        if let Some(request) = self.durability.filter(|_| !open.is_directory()) {
            node.opens.request_durability(plan.key, request)?;
        }
        let opened = Opened::new(node, open.clone(), file_id, plan.action)?;
        Ok(Opened { metadata, ..opened })
    }
}

/// Closes an open whose CREATE fails, and removes the stream that it has added to an older file.
fn withdraw(open: &Arc<Open>, is_new_file: bool) {
    if let Some(name) = open.stream().filter(|_| !is_new_file) {
        let node = open.lock_node();
        let mut users = node.opens_in(Selection::stream(open.stream_id()));
        if users.all(|it| it.id == open.id) {
            if let Err(error) = streams::remove(open, &name) {
                open.log_failure("remove a new stream of", error);
            }
        }
    }
    close::abandon(open);
}
