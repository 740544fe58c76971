// SPDX-License-Identifier: GPL-2.0

//! The requests that change or end what clients have: `tree-set`, `recall` and `close`.

use super::{refuse, to_errno};
use crate::{
    command::Services,
    identity,
    instance::Server,
    session::{End, Session},
    share::ShareGrant,
};
use kapi::netlink::Request;
use kernel::{
    prelude::*,
    sync::Arc,
    time::{Instant, Monotonic},
};
use proto::{
    netlink::Attributes,
    uapi::{close, terms},
};
use store::{Closing, Open, Recall};

/// What a `recall` or a `close` names.
enum Subject {
    /// With the id of one of its tree connects, or as a whole.
    Session(Arc<Session>, Option<u32>),
    Open(Arc<Open>),
}

impl Subject {
    fn find(server: &Server, request: &Request<'_>) -> Result<Self> {
        let attributes = Attributes::parse(request.attributes()).map_err(to_errno)?;
        let id = |kind| {
            attributes
                .optional(kind, Attributes::uint)
                .map_err(to_errno)
        };
        let found = match (id(close::SESSION)?, id(close::TREE)?, id(close::OPEN)?) {
            (None, None, Some(open)) => {
                let stores = server.groups.stores()?;
                stores
                    .iter()
                    .find_map(|it| it.open_by_id(open))
                    .map(Self::Open)
            }
            (Some(session), tree, None) => {
                let tree = tree.map(u32::try_from).transpose()?;
                let session = server.services.sessions.get(session);
                session.map(|session| Self::Session(session, tree))
            }
            _ => {
                let message = c"name a session, a session's tree, or an open";
                return refuse(request, EINVAL, message);
            }
        };
        found.ok_or(ENOENT)
    }

    /// Starts the recall unless that was done, and returns it with the time of its start.
    fn recall(&self) -> (Recall<'_>, Instant<Monotonic>) {
        let (recall, started) = match self {
            Self::Session(session, tree) => (
                Recall::Table(&session.opens, *tree),
                session.withdraw_trees(*tree),
            ),
            Self::Open(open) => (Recall::Open(open), None),
        };
        recall.start();
        (recall, started.unwrap_or_else(Instant::now))
    }
}

pub(super) fn recall(server: &Server, request: &Request<'_>) -> Result {
    Subject::find(server, request)?.recall();
    Ok(())
}

pub(super) fn close(server: &Server, request: &Request<'_>) -> Result {
    let subject = Subject::find(server, request)?;
    let (recall, started) = subject.recall();
    recall.wait(started);
    let (sessions, mut closing) = (&server.services.sessions, Closing::default());
    match &subject {
        // Its client may have answered the break by closing it.
        Subject::Open(open) => closing.add_open(open),
        Subject::Session(session, None) => session.end(sessions, End::Closed, &mut closing),
        Subject::Session(session, Some(tree))
            if session.disconnect_tree(sessions, *tree, &mut closing) => {}
        Subject::Session(..) => return Err(ENOENT),
    }
    closing.block();
    Ok(())
}

/// Runs in the helper's process, where a share's path means what the administrator meant.
pub(super) fn set_tree(services: &Services, request: &Request<'_>) -> Result {
    let update = || -> crate::error::Result {
        let attributes = Attributes::parse(request.attributes())?;
        let session = services.sessions.get(attributes.uint(terms::SESSION)?);
        let forced = attributes.optional(terms::IDENTITY, Attributes::nested)?;
        session.ok_or(proto::Status::BAD_NETWORK_NAME)?.update_tree(
            &services.store,
            attributes.u32(terms::TREE)?,
            ShareGrant::parse(attributes.nested(terms::SHARE)?)?,
            forced.map(identity::parse).transpose()?,
        )
    };
    update().map_err(to_errno)
}
