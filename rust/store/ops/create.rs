// SPDX-License-Identifier: GPL-2.0

//! Opening and creating (MS-SMB2 3.3.5.9, MS-FSA 2.1.5.1).

mod admit;
mod check;
mod persist;
mod quota_index;
mod resume;

pub use admit::restore::{finish_restoring, restore, restore_creations};

use super::{attributes, caller::Caller, close, compression, ea, size};
use crate::{
    backend::{
        place::{self, Found, Permissions, Place},
        reparse_point, security, stream,
    },
    bytes::Bytes,
    error::{Error, Result},
    identity::Identity,
    retry::{Attempt, Backoff, Retry},
    services::{Wait, Waiter},
    state::{
        node::Locked,
        notify,
        open::Open,
        replay::{self, CreateAttempt},
        store::Store,
        table::{OpenTable, Reservation},
    },
    tree::Tree,
};
use kapi::task::boxed;
use kernel::{
    prelude::{KVVec, GFP_KERNEL},
    sync::Arc,
};
use proto::{
    access::Access,
    file::{
        caching::OplockLevel,
        context::{Contexts, DurableRequest, LeaseRequest},
        create::{Action, Parameters},
        opens::{ClientKey, Lease},
        CreateOptions,
    },
    fscc,
    names::path::{self, Implied},
    smb2::{FileId, Guid},
    wire::Utf16,
    Status,
};

/// What a client asks to open, and how. A reconnect needs neither a name nor parameters, so those
/// that are malformed fail only where they are used.
pub struct Arguments<'a> {
    /// From the root of the share on.
    pub name: Result<Utf16<'a>>,
    /// The access, the share mode, the disposition and the options.
    pub parameters: Result<Parameters>,
    /// The oplock that it wants, or that it wants a lease.
    pub oplock: OplockLevel,
    /// Its further wishes.
    pub contexts: &'a Contexts<'a>,
    /// Whether the client may have asked for this before.
    pub is_replay: bool,
}

/// What a CREATE has opened.
pub struct Opened {
    /// The open.
    pub open: Arc<Open>,
    /// Its id in the caller's table.
    pub file_id: FileId,
    /// Whether the file was opened, created or replaced.
    pub action: Action,
    /// Its lease or oplock.
    pub lease: Option<Lease>,
    /// The oplock level that the client is to be told.
    pub level: OplockLevel,
    /// How long it would wait for a reconnect, if the client is to be told that it is durable.
    pub durable_timeout_ms: Option<u32>,
    /// What the file is like, if the CREATE has changed it. After that it must not fail any more.
    pub metadata: Option<fscc::Metadata>,
}

impl Opened {
    fn new(node: &Locked<'_>, open: Arc<Open>, file_id: FileId, action: Action) -> Result<Self> {
        let lease = node.opens.lease(open.lease_id).copied();
        Ok(Self {
            durable_timeout_ms: node
                .handle(&open)?
                .record
                .durability
                .map(|durability| durability.timeout_ms),
            level: lease.map_or(OplockLevel::NONE, |lease| lease.level()),
            open,
            file_id,
            action,
            lease,
            metadata: None,
        })
    }
}

/// How a CREATE ends, if not with a plain error.
pub enum Outcome {
    /// With an open.
    Opened(Opened),
    /// At a symbolic link that a client made, which is for the client to follow.
    Stopped {
        /// The link's reparse point.
        point: KVVec<u8>,
        /// How many bytes of the requested name follow the link's.
        unparsed: usize,
    },
}

/// A name from the wire as it is stored.
pub(crate) struct Name {
    pub(crate) path: Bytes,
    pub(crate) stream: Option<stream::Name>,
    pub(crate) implied: Implied,
}

impl Name {
    pub(crate) fn parse(store: &Store, tree: &Tree, name: Utf16<'_>) -> Result<Self> {
        if name.0.len() > path::MAX_PATH {
            return Err(store.backend.over_limit(Status::OBJECT_NAME_INVALID));
        }
        let mut path = Bytes::new();
        path.0.reserve(name.0.len(), GFP_KERNEL)?;
        let parsed = if tree.is_posix {
            path::parse_posix(name, &mut path)?
        } else {
            path::parse(name, &mut path)?
        };
        let stream = parsed.stream.map(|stream| {
            let mut text = Bytes::new();
            stream.put_utf8(&mut text)?;
            stream::Name::new(tree, &text)
        });
        Ok(Self {
            path,
            stream: stream.transpose()?,
            implied: parsed.implied,
        })
    }
}

/// A CREATE that is not a reconnect, as far as it can be understood without the file.
struct Intent<'a> {
    store: &'a Arc<Store>,
    opens: &'a Arc<OpenTable>,
    tree: &'a Arc<Tree>,
    user: Arc<Identity>,
    channel_sequence: u16,
    requested_name: Utf16<'a>,
    name: Name,
    parameters: Parameters,
    contexts: &'a Contexts<'a>,
    oplock: OplockLevel,
    wanted_lease: Option<LeaseRequest>,
    durability: Option<DurableRequest>,
}

fn create_guid(contexts: &Contexts<'_>) -> Option<Guid> {
    match contexts.durability {
        Some(DurableRequest::RequestV2 { create_guid, .. }) if create_guid != Guid::default() => {
            Some(create_guid)
        }
        _ => None,
    }
}

impl<'a> Intent<'a> {
    fn new(caller: &Caller<'a>, tree: &'a Arc<Tree>, arguments: &Arguments<'a>) -> Result<Self> {
        let (requested_name, contexts) = (arguments.name?, arguments.contexts);
        if requested_name.units().next() == Some(b'\\'.into()) {
            return Err(Status::INVALID_PARAMETER.into());
        }
        let mut parameters = arguments.parameters?;
        let name = Name::parse(caller.store, tree, requested_name)?;
        // For a POSIX client the mode says that, and does not keep a file from being removed.
        parameters.attributes = parameters
            .attributes
            .without(fscc::Attributes::READONLY.when(tree.is_posix));
        parameters.options |= CreateOptions::WRITE_THROUGH.when(tree.share.records.is_some());
        contexts
            .extended_attributes
            .map(fscc::ea::List::parse)
            .transpose()?;
        // Clients use one lease key for all versions of a file. With no caching, none is durable.
        let oplock = if tree.is_snapshot {
            OplockLevel::NONE
        } else {
            arguments.oplock
        };

        Ok(Self {
            store: caller.store,
            opens: caller.opens,
            tree,
            user: caller.user.clone(),
            channel_sequence: caller.channel_sequence,
            requested_name,
            name,
            parameters,
            contexts,
            oplock,
            wanted_lease: contexts
                .lease
                .filter(|_| caller.may_lease && oplock == OplockLevel::LEASE),
            durability: contexts.durability.filter(|_| caller.may_be_durable),
        })
    }

    fn client_key(&self, key: Guid) -> ClientKey {
        ClientKey {
            key,
            client: self.opens.client_guid,
        }
    }

    fn stop_at(&self, point: KVVec<u8>, names_left: usize) -> Attempt<Outcome> {
        let unparsed = path::unparsed_length(self.requested_name, self.tree.is_posix, names_left)?;
        Ok(Outcome::Stopped { point, unparsed })
    }

    /// A reparse point opens only as such, so it is enough to look for a link after a failure.
    fn open_or_stop(&self, reservation: &mut Reservation<'_>, found: &Found) -> Attempt<Outcome> {
        let error = match self.open_existing(reservation, found) {
            Err(Retry::Failed(error)) => error,
            opened => return opened.map(Outcome::Opened),
        };
        let is_about_name = matches!(
            error.status(),
            Status::OBJECT_NAME_COLLISION | Status::DELETE_PENDING
        );
        if is_about_name || self.has(CreateOptions::OPEN_REPARSE_POINT) {
            return Err(error.into());
        }
        self.stop_at(
            reparse_point::stored_symlink(self.tree, found.entry())?.ok_or(error)?,
            0,
        )
    }

    async fn attempt(&self, reservation: &mut Reservation<'_>) -> Attempt<Outcome> {
        let parameters = self.name.stream.is_none().then_some(&self.parameters);
        let (parent, name) =
            match place::locate_for(&self.store.backend, self.tree, &self.name.path, parameters)? {
                Place::Found(found) => return self.open_or_stop(reservation, &found),
                Place::Symlink { point, names_left } => return self.stop_at(point, names_left),
                Place::Missing { parent, name } => (parent, name),
            };
        let is_directory = self.check_new(&parent, &name)?;
        let wanted_lease = self.usable_lease(None)?;
        let asked = self
            .contexts
            .posix
            .and_then(|posix| posix.mode)
            .filter(|_| self.tree.is_posix);
        let creation = security::Creation {
            is_directory,
            descriptor: self.contexts.descriptor,
            mode: place::mode(self.tree, &parent, is_directory, asked)?,
            is_mode_asked: asked.is_some(),
        };
        let inheritance =
            security::prepare(&self.store.backend, self.tree, &parent, creation).await?;
        let permissions = match &inheritance {
            Some(inheritance) => Permissions::Inherited(inheritance),
            None => Permissions::Mode(creation.mode),
        };
        let found = place::create(
            &self.store.backend,
            self.tree,
            parent,
            &name,
            is_directory,
            permissions,
        )?;
        let opened = self.open_new(reservation, &found, wanted_lease);
        if let Some(parent) = &found.parent {
            self.store
                .directory_changed(parent, wanted_lease.and_then(|it| it.parent_key));
        }
        opened.map(Outcome::Opened)
    }

    /// Gives a stream that was just made what the request has for it.
    fn furnish(&self, open: &Open, is_new_file: bool) -> Result {
        if is_new_file {
            attributes::initialize(open, self.parameters.attributes, is_new_file)?;
            if self.has(CreateOptions::NO_COMPRESSION) {
                compression::disinherit(open)?;
            }
            if let Some(list) = self.contexts.extended_attributes {
                ea::set(open, fscc::ea::List::parse(list)?)?;
            }
        }
        notify::stream_added(self.store, open);
        if self.contexts.allocation != 0 {
            size::reserve(open, self.contexts.allocation)?;
        }
        Ok(())
    }
}

fn reserve<'a>(caller: &Caller<'a>) -> Result<Reservation<'a>> {
    let reservation = caller.opens.reserve(caller.tree.id, caller.max_opens)?;
    let reservation =
        reservation.ok_or_else(|| caller.meter.refuse(Status::INSUFFICIENT_RESOURCES))?;
    if caller.tree.ended.is_set() {
        return Err(Status::NETWORK_NAME_DELETED.into());
    }
    Ok(reservation)
}

/// How a CREATE goes on.
pub enum Start<'a> {
    /// It was a reconnect or a replay, and has its open.
    Resumed(Opened),
    /// It is for a new open.
    New(NewOpen<'a>),
}

/// A CREATE that is to make a new open. Meanwhile its replays are told to try again.
pub struct NewOpen<'a>(Option<replay::Claim<'a>>);

/// Begins a CREATE, and ends one that asks for an open which exists.
pub fn start<'a>(caller: &Caller<'a>, arguments: &Arguments<'_>) -> Result<Start<'a>> {
    if let Some(DurableRequest::Reconnect { id, create_guid }) = arguments.contexts.durability {
        return resume::reconnect(caller, arguments, id, create_guid).map(Start::Resumed);
    }
    let Some(key) = create_guid(arguments.contexts) else {
        return Ok(Start::New(NewOpen(None)));
    };
    let client = caller.opens.client_guid;
    match replay::claim(caller.store, ClientKey { key, client }, arguments.is_replay)? {
        CreateAttempt::Replay(open) => resume::replay(caller, arguments, open).map(Start::Resumed),
        CreateAttempt::First(claim) => Ok(Start::New(NewOpen(Some(claim)))),
    }
}

impl NewOpen<'_> {
    /// Opens or creates the file in `view`, which is the caller's tree or a view of it.
    pub async fn open(
        self,
        caller: &Caller<'_>,
        view: &Arc<Tree>,
        arguments: &Arguments<'_>,
        waiter: &mut dyn Waiter,
    ) -> Result<Outcome> {
        let invoked = arguments.parameters.map(|it| it.invoked_privileges());
        let for_backup = view.backup_view(invoked.unwrap_or_default())?;
        let mut intent = if view.is_quota_index {
            Intent::new(caller, view, &quota_index::stand_in(arguments)?)?
        } else {
            Intent::new(caller, for_backup.as_ref().unwrap_or(view), arguments)?
        };
        intent.check_syntax()?;
        let mut persistence = intent.persistence(caller.record_owner.as_ref())?;
        if let Some(persistence) = &mut persistence {
            boxed(|| intent.prepare_creation(persistence, arguments.is_replay, waiter))?.await?;
        }
        let note_failure =
            |error: &Error| persistence.iter().for_each(|it| it.note_failure(*error));
        let (mut reservation, mut backoff) = (reserve(caller)?, Backoff::default());
        let mut outcome = loop {
            let retry = match intent.attempt(&mut reservation).await {
                Ok(outcome) => break outcome,
                Err(Retry::Failed(error)) => return Err(error).inspect_err(note_failure),
                Err(retry) => retry,
            };
            boxed(|| backoff.wait(retry, waiter, Wait::Replayable))?.await?;
        };
        if let Outcome::Opened(opened) = &mut outcome {
            let settled = intent
                .settle(opened, persistence.as_ref())
                .inspect_err(note_failure);
            settled.inspect_err(|_| close::abandon(&opened.open))?;
            // The index of quotas is opened without its create GUID, and so cannot be replayed.
            if let Some(claim) = self.0.filter(|_| !view.is_quota_index) {
                claim.fulfil(&opened.open);
            }
        }
        Ok(outcome)
    }
}

/// What the user of `tree` could open the same file for.
pub fn maximal_access(tree: &Tree, open: &Open) -> Result<Access> {
    let parent = (open.path != open.tree.share.root)
        .then(|| open.entry().parent())
        .transpose()?;
    let object = security::Object {
        path: &open.path,
        stat: &open.path.stat()?,
        parent: parent.as_ref(),
    };
    security::maximal_access(&open.store.backend, tree, &object)
}
