// SPDX-License-Identifier: GPL-2.0

//! Opening and creating (MS-SMB2 3.3.5.9, MS-FSA 2.1.5.1).

mod admit;
mod check;
mod place;
mod resume;

pub(super) use place::provide;

use super::{
    ea,
    lease::Holder,
    metadata,
    node::Locked,
    notify, reparse,
    replay::{self, Attempted},
    security,
    setback::{Attempt, Patience, Setback},
    sharded::ClientKey,
    size, snapshot, stream,
    table::Reservation,
    Open,
};
use crate::{
    bytes::Bytes, error::Result, exchange::TreeRequest, identity::Identity, session::Session,
    share::ShareOptions, tree::Tree, Server,
};
use kapi::task::boxed;
use kernel::{
    prelude::{KVVec, GFP_KERNEL},
    sync::Arc,
};
use place::{Found, Permissions, Place};
use proto::{
    access::Access,
    file::{
        caching::OplockLevel,
        context::{Contexts, Durability, LeaseRequest},
        create::{Action, Parameters, Request},
        CreateOptions,
    },
    fscc,
    names::path::{self, Implied},
    smb2::{FileId, Guid, HeaderFlags},
    wire::Utf16,
    Status,
};

/// What the reply to a CREATE says.
pub(crate) struct Opened {
    pub(crate) open: Arc<Open>,
    pub(crate) file_id: FileId,
    pub(crate) action: Action,
    pub(crate) holder: Option<Holder>,
    pub(crate) level: OplockLevel,
    /// If the reply is to say that the open is durable.
    pub(crate) durable_timeout_ms: Option<u32>,
    /// Set if the CREATE has changed the file, after which it must not fail any more.
    pub(crate) metadata: Option<fscc::Metadata>,
}

impl Opened {
    fn new(
        node: &mut Locked<'_>,
        open: Arc<Open>,
        file_id: FileId,
        action: Action,
    ) -> Result<Self> {
        let holder = node.holder(open.holder).copied();
        Ok(Self {
            durable_timeout_ms: node
                .handle(&open)?
                .survival
                .map(|survival| survival.timeout_ms),
            level: holder.map_or(OplockLevel::NONE, |holder| holder.level()),
            open,
            file_id,
            action,
            holder,
            metadata: None,
        })
    }
}

/// How a CREATE ends, if not with a plain error.
pub(crate) enum Outcome {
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
pub(super) struct Name {
    pub(super) path: Bytes,
    pub(super) stream: Option<stream::Name>,
    pub(super) implied: Implied,
}

impl Name {
    pub(super) fn parse(server: &Server, tree: &Tree, name: Utf16<'_>) -> Result<Self> {
        if name.0.len() > path::MAX_PATH {
            return Err(server.counters.over_limit(Status::OBJECT_NAME_INVALID));
        }
        let mut path = Bytes::new();
        path.0.reserve(name.0.len(), GFP_KERNEL)?;
        let parsed = match tree.is_posix {
            true => path::parse_posix(name, &mut path)?,
            false => path::parse(name, &mut path)?,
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
    server: &'a Arc<Server>,
    session: &'a Arc<Session>,
    tree: &'a Arc<Tree>,
    user: Arc<Identity>,
    channel_sequence: u16,
    requested_name: Utf16<'a>,
    name: Name,
    parameters: Parameters,
    contexts: &'a Contexts<'a>,
    oplock: OplockLevel,
    lease: Option<LeaseRequest>,
    durability: Option<Durability>,
}

fn create_guid(contexts: &Contexts<'_>) -> Option<Guid> {
    match contexts.durability {
        Some(Durability::RequestV2 { create_guid, .. }) if create_guid != Guid::default() => {
            Some(create_guid)
        }
        _ => None,
    }
}

/// The name in a request, from the root of the share on.
fn requested_name<'a>(request: &TreeRequest<'a>, body: &Request) -> Result<Utf16<'a>> {
    let name = body.name(request.message)?;
    let is_dfs = request.header.flags().contains(HeaderFlags::DFS_OPERATIONS)
        && request.tree.share.options.contains(ShareOptions::DFS_ROOT);
    Ok(if is_dfs {
        path::below_dfs_root(name)
    } else {
        name
    })
}

/// The tree as the request's contexts want to see it.
async fn view(request: &TreeRequest<'_>, contexts: &Contexts<'_>) -> Result<Arc<Tree>> {
    let mut tree = request.tree.clone();
    if contexts.posix.is_some() && request.connection.terms()?.posix {
        if !tree.share.options.contains(ShareOptions::POSIX_EXTENSIONS) {
            return Err(Status::NOT_SUPPORTED.into());
        }
        tree = tree.posix_view()?;
    }
    match contexts.timewarp {
        Some(time) => boxed(|| snapshot::view(request, &tree, time))?.await,
        None => Ok(tree),
    }
}

impl<'a> Intent<'a> {
    fn new<'r: 'a>(
        request: &TreeRequest<'r>,
        tree: &'a Arc<Tree>,
        body: &Request,
        contexts: &'a Contexts<'a>,
    ) -> Result<Self> {
        let requested_name = requested_name(request, body)?;
        if requested_name.units().next() == Some(b'\\'.into()) {
            return Err(Status::INVALID_PARAMETER.into());
        }
        let mut parameters = body.parameters()?;
        let name = Name::parse(&request.connection.server, tree, requested_name)?;
        // For a POSIX client the mode says that, and does not keep a file from being removed.
        parameters.attributes = parameters
            .attributes
            .without(fscc::Attributes::READONLY.when(tree.is_posix));
        contexts
            .extended_attributes
            .map(fscc::ea::List::parse)
            .transpose()?;
        // Clients use one lease key for all versions of a file. With no caching, none is durable.
        let oplock = if tree.is_snapshot {
            OplockLevel::NONE
        } else {
            body.oplock_level()
        };
        let config = request.server.config();
        Ok(Self {
            server: request.server,
            session: request.session,
            tree,
            user: request.session.identity()?,
            channel_sequence: request.header.channel_sequence(),
            requested_name,
            name,
            parameters,
            contexts,
            oplock,
            lease: contexts
                .lease
                .filter(|_| config.leases && oplock == OplockLevel::LEASE),
            durability: contexts.durability.filter(|_| config.durable_handles),
        })
    }

    fn client_key(&self, key: Guid) -> ClientKey {
        ClientKey {
            key,
            client: self.session.client_guid,
        }
    }

    fn stop_at(&self, point: KVVec<u8>, names_left: usize) -> Attempt<Outcome> {
        let unparsed = path::unparsed_length(self.requested_name, self.tree.is_posix, names_left)?;
        Ok(Outcome::Stopped { point, unparsed })
    }

    /// A reparse point opens only as such, so it is enough to look for a link after a failure.
    fn open_or_stop(&self, reservation: &mut Reservation<'_>, found: &Found) -> Attempt<Outcome> {
        let error = match self.open_existing(reservation, found) {
            Err(Setback::Failed(error)) => error,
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
            reparse::stored_symlink(self.tree, found.entry())?.ok_or(error)?,
            0,
        )
    }

    async fn attempt(&self, reservation: &mut Reservation<'_>) -> Attempt<Outcome> {
        let parameters = self.name.stream.is_none().then_some(&self.parameters);
        let (parent, name) =
            match place::locate_for(self.server, self.tree, &self.name.path, parameters)? {
                Place::Found(found) => return self.open_or_stop(reservation, &found),
                Place::Symlink { point, names_left } => return self.stop_at(point, names_left),
                Place::Missing { parent, name } => (parent, name),
            };
        let is_directory = self.check_new(&parent, &name)?;
        let lease = self.usable_lease(None)?;
        let asked = self
            .contexts
            .posix
            .and_then(|posix| posix.mode)
            .filter(|_| self.tree.is_posix);
        let creation = security::Creation {
            is_directory,
            descriptor: self.contexts.descriptor,
            mode: place::mode(&self.tree.share, is_directory, asked),
            is_mode_asked: asked.is_some(),
        };
        let inheritance = security::prepare(self.server, self.tree, &parent, creation).await?;
        let permissions = match &inheritance {
            Some(inheritance) => Permissions::Inherited(inheritance),
            None => Permissions::Mode(creation.mode),
        };
        let found = place::create(
            self.server,
            self.tree,
            parent,
            &name,
            is_directory,
            permissions,
        )?;
        let opened = self.open_new(reservation, &found, lease);
        if let Some(parent) = &found.parent {
            self.server
                .files
                .directory_changed(parent, lease.and_then(|lease| lease.parent_key));
        }
        opened.map(Outcome::Opened)
    }

    /// Gives a stream that was just made what the request has for it.
    fn furnish(&self, open: &Open, is_new_file: bool) -> Result {
        if is_new_file {
            metadata::initialize(open, self.parameters.attributes, is_new_file)?;
            if let Some(list) = self.contexts.extended_attributes {
                ea::set(open, fscc::ea::List::parse(list)?)?;
            }
        }
        notify::stream_added(&self.server.files, open);
        if self.contexts.allocation != 0 {
            size::reserve(open, self.contexts.allocation)?;
        }
        Ok(())
    }
}

fn reserve<'a>(request: &TreeRequest<'a>) -> Result<Reservation<'a>> {
    let limit = request.server.config().max_open_files;
    let reservation = request.session.opens.reserve(request.tree.id, limit)?;
    let reservation = reservation.ok_or_else(|| {
        request
            .connection
            .over_limit(Status::INSUFFICIENT_RESOURCES)
    })?;
    match request.tree.ended.is_set() {
        true => Err(Status::NETWORK_NAME_DELETED.into()),
        false => Ok(reservation),
    }
}

async fn open_anew(request: &mut TreeRequest<'_>, intent: &Intent<'_>) -> Result<Outcome> {
    let (mut reservation, mut patience) = (reserve(request)?, Patience::default());
    loop {
        match intent.attempt(&mut reservation).await {
            Ok(outcome) => return Ok(outcome),
            Err(setback) if setback.takes_long() => {
                boxed(|| request.wait_in_session(patience.endure(setback)))?.await??;
            }
            Err(setback) => patience.endure(setback).await?,
        }
    }
}

pub(crate) async fn open(
    request: &mut TreeRequest<'_>,
    body: &Request,
    contexts: &Contexts<'_>,
) -> Result<Outcome> {
    if let Some(Durability::Reconnect { id, create_guid }) = contexts.durability {
        return resume::reconnect(request, body, contexts, id, create_guid).map(Outcome::Opened);
    }
    let (files, client) = (&request.server.files, request.session.client_guid);
    let claim = create_guid(contexts)
        .map(|key| replay::claim(files, ClientKey { key, client }, request.header.is_replay()));
    let claim = match claim.transpose()? {
        Some(Attempted::Replay(open)) => {
            return resume::replay(request, body, contexts, open).map(Outcome::Opened)
        }
        Some(Attempted::First(claim)) => Some(claim),
        None => None,
    };
    let tree = view(request, contexts).await?;
    let intent = Intent::new(request, &tree, body, contexts)?;
    intent.check_syntax()?;
    let outcome = open_anew(request, &intent).await?;
    if let (Some(claim), Outcome::Opened(opened)) = (claim, &outcome) {
        claim.fulfil(&opened.open);
    }
    Ok(outcome)
}

/// What the user of `tree` could open the same file for.
pub(crate) fn maximal_access(tree: &Tree, open: &Open) -> Result<Access> {
    let parent = (open.path != open.tree.share.root)
        .then(|| open.entry().parent())
        .transpose()?;
    let object = security::Object {
        path: &open.path,
        stat: &open.path.stat()?,
        parent: parent.as_ref(),
    };
    security::maximal_access(&open.server.files, tree, &object)
}
