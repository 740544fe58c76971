// SPDX-License-Identifier: GPL-2.0

//! Whether a CREATE fits its file, and what access it gets (MS-FSA 2.1.5.1.1, 2.1.5.1.2).

use super::Intent;
use crate::{
    backend::{dos, place::Found, security, stream, symlink},
    error::Result,
    ops::delete::{self, require_deletable},
    state::io::WRITING,
};
use kapi::vfs::{Kind, Path};
use proto::{
    access::Access,
    file::opens::DEFAULT_STREAM,
    file::{context::LeaseRequest, create::Action, CreateOptions},
    fscc::Attributes,
    names::path::Implied,
    Status,
};

fn refuse_if(condition: bool, status: Status) -> Result {
    if condition {
        return Err(status.into());
    }
    Ok(())
}

impl Intent<'_> {
    pub(super) fn has(&self, option: CreateOptions) -> bool {
        self.parameters.options.contains(option)
    }

    /// The rights that the request names, and does not leave to `MAXIMUM_ALLOWED`.
    pub(super) fn explicit_access(&self) -> Access {
        self.parameters.desired.map_generic()
    }

    pub(super) fn check_syntax(&self) -> Result {
        let (implied, directory) = (self.name.implied, self.has(CreateOptions::DIRECTORY_FILE));
        refuse_if(
            implied == Implied::Data && directory,
            Status::NOT_A_DIRECTORY,
        )?;
        refuse_if(
            implied == Implied::Directory && self.has(CreateOptions::NON_DIRECTORY_FILE),
            Status::OBJECT_NAME_INVALID,
        )
    }

    /// Checks what needs no permissions for a new entry, and returns whether it is a directory.
    pub(super) fn check_new(&self, parent: &Path, name: &[u8]) -> Result<bool> {
        let (tree, attributes) = (self.tree, self.parameters.attributes);
        let is_directory = self.has(CreateOptions::DIRECTORY_FILE);
        let lacks_streams = self.name.stream.is_some() && !stream::are_supported(tree, parent);
        refuse_if(lacks_streams, Status::OBJECT_NAME_INVALID)?;
        self.parameters.disposition.action(false)?;
        refuse_if(tree.is_snapshot, Status::MEDIA_WRITE_PROTECTED)?;
        refuse_if(
            matches!(self.name.implied, Implied::Directory | Implied::Index) && !is_directory,
            Status::OBJECT_NAME_INVALID,
        )?;
        refuse_if(tree.share.is_vetoed(name), Status::ACCESS_DENIED)?;
        refuse_if(
            is_directory && attributes.contains(Attributes::TEMPORARY),
            Status::INVALID_PARAMETER,
        )?;
        security::grant_to_creator(tree, self.parameters.desired)?;
        if self.has(CreateOptions::DELETE_ON_CLOSE) {
            require_deletable(tree, None, attributes)?;
        }
        let node = self.store.node(parent);
        let is_delete_pending =
            node.is_some_and(|node| node.state.lock().is_delete_pending(parent, DEFAULT_STREAM));
        refuse_if(is_delete_pending, Status::DELETE_PENDING).map(|()| is_directory)
    }

    fn check_kind(&self, found: &Found, action: Action) -> Result {
        if self.name.stream.is_some() {
            return Ok(());
        }
        let is_link = found.path.kind() == Kind::Symlink && !self.tree.is_posix;
        // Listings show a link to a directory as a file to some clients, and as a directory to others.
        if is_link && self.parameters.only_unlinks() && !action.truncates() {
            return Ok(());
        }
        let is_directory = found.path.is_directory()
            || (is_link && symlink::leads_to_directory(self.tree, &found.path)?);
        if !is_directory {
            refuse_if(
                self.has(CreateOptions::DIRECTORY_FILE) || self.name.implied == Implied::Index,
                Status::NOT_A_DIRECTORY,
            )?;
            return refuse_if(
                self.name.implied == Implied::Directory,
                Status::OBJECT_NAME_INVALID,
            );
        }
        let wants_data =
            self.has(CreateOptions::NON_DIRECTORY_FILE) || self.name.implied == Implied::Data;
        refuse_if(wants_data, Status::FILE_IS_A_DIRECTORY)?;
        refuse_if(action.truncates(), Status::INVALID_PARAMETER)
    }

    fn check_attributes(&self, found: &Found, action: Action, attributes: Attributes) -> Result {
        // For other clients, a local link is found in place of its target only if it is meant.
        let is_reparse_point = attributes.contains(Attributes::REPARSE_POINT)
            && (self.tree.is_posix || found.path.kind() != Kind::Symlink);
        refuse_if(
            is_reparse_point && !self.has(CreateOptions::OPEN_REPARSE_POINT),
            Status::IO_REPARSE_TAG_NOT_HANDLED,
        )?;
        let is_file = self.name.stream.is_none();
        if self.has(CreateOptions::DELETE_ON_CLOSE) {
            let of_entry = attributes.when(self.link_in_place(found).is_none());
            require_deletable(self.tree, is_file.then(|| found.entry()), of_entry)?;
            if is_file {
                delete::prepare(self.store, self.tree, found.entry())?;
            }
        }
        let implied = dos::implied_by_name(&self.tree.share, found.entry());
        let dropped = attributes.without(self.parameters.attributes | implied)
            & (Attributes::HIDDEN | Attributes::SYSTEM);
        refuse_if(
            is_file && action.truncates() && !dropped.is_empty(),
            Status::ACCESS_DENIED,
        )
    }

    /// The link that a deletion or a rename would act on, in place of the file that is opened.
    fn link_in_place<'a>(&self, found: &'a Found) -> Option<&'a Path> {
        found.link.as_ref().filter(|_| self.name.stream.is_none())
    }

    /// What the permissions of `path`, which has an entry in `parent`, grant of `desired`.
    fn grant(&self, path: &Path, parent: Option<&Path>, desired: Access) -> Result<Access> {
        let stat = &path.stat()?;
        let object = security::Object { path, stat, parent };
        security::grant(&self.store.backend, self.tree, &object, desired)
    }

    /// Behind a link, the right to delete is the link's, and all others are the target's.
    fn grant_found(&self, found: &Found, desired: Access) -> Result<Access> {
        let parent = found.parent.as_ref();
        let Some(link) = self.link_in_place(found) else {
            return self.grant(&found.path, parent, desired);
        };
        let named = desired.map_generic();
        let of_target = self.grant(&found.path, parent, named.without(Access::DELETE))?;
        let of_link = match named & (Access::DELETE | Access::MAXIMUM_ALLOWED) {
            Access::NONE => Access::NONE,
            wanted => self.grant(link, parent, wanted)?,
        };
        Ok(of_target.without(Access::DELETE) | (of_link & Access::DELETE))
    }

    /// The access that an open of an existing file gets.
    pub(super) fn check_existing(&self, found: &Found, action: Action) -> Result<Access> {
        self.check_kind(found, action)?;
        let changes = action != Action::Opened || self.has(CreateOptions::DELETE_ON_CLOSE);
        refuse_if(
            changes && self.tree.is_snapshot,
            Status::MEDIA_WRITE_PROTECTED,
        )?;
        let (path, stat) = (&found.path, &found.path.stat()?);
        let implicit = Access::WRITE_DATA.when(action != Action::Opened)
            | Access::DELETE.when(self.has(CreateOptions::DELETE_ON_CLOSE));
        let desired = self.parameters.desired;
        let granted = self.grant_found(found, desired | implicit);
        let granted = granted.map_err(|refusal| {
            if changes && refusal.is_denial() {
                security::explain_refusal(self.tree, path, refusal)
            } else {
                refusal
            }
        })?;
        if action == Action::Superseded && self.name.stream.is_none() {
            // Superseding stands for deleting the file and making another.
            let parent = found.link.is_some().then(|| path.parent()).transpose()?;
            self.grant(
                path,
                parent.as_ref().or(found.parent.as_ref()),
                Access::DELETE,
            )?;
        }
        let attributes = dos::binding_attributes(self.tree, path, stat)?;
        let is_read_only = attributes.contains(Attributes::READONLY) && !path.is_directory();
        refuse_if(
            is_read_only && (self.explicit_access() | implicit).intersects(WRITING),
            Status::ACCESS_DENIED,
        )?;
        self.check_attributes(found, action, attributes)?;
        let unasked = implicit
            .without(self.explicit_access())
            .when(!desired.contains(Access::MAXIMUM_ALLOWED));
        let withheld = WRITING | Access::DELETE_CHILD.without(self.explicit_access());
        Ok(granted.without(unasked | withheld.when(is_read_only)))
    }

    /// A lease key belongs to one file (MS-SMB2 3.3.5.9.8). A client that could not know that its
    /// file has given way to another gets an open without a lease.
    pub(super) fn usable_lease(&self, path: Option<&Path>) -> Result<Option<LeaseRequest>> {
        // A client has one key for a name, and may hold it on the link's target.
        if path.is_some_and(|path| path.kind() == Kind::Symlink) {
            return Ok(None);
        }
        let Some(key) = self.wanted_lease.map(|it| self.client_key(it.key)) else {
            return Ok(None);
        };
        let node = self.store.leased_node(&key);
        let Some(other) = node.filter(|node| Some(node.key) != path.map(Path::inode_key)) else {
            return Ok(self.wanted_lease);
        };
        let state = other.state.lock();
        let Some(lease) = state.opens.lease_by_key(key) else {
            return Ok(self.wanted_lease);
        };
        let is_leaving = state.opens_in(lease.opens()).any(|open| {
            open.is_delete_pending()
                || open.options.contains(CreateOptions::DELETE_ON_CLOSE)
                || open.entry().is_unlinked()
        });
        refuse_if(
            !is_leaving && !lease.grant.state().is_empty(),
            Status::INVALID_PARAMETER,
        )
        .map(|()| None)
    }
}
