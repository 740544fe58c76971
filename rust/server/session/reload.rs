// SPDX-License-Identifier: GPL-2.0

//! Changes a session's tree connects under their client, as after a reload.

use super::Session;
use crate::{
    config::Encryption, error::Result, identity::Identity, share::ShareGrant, tree::Target,
};
use kernel::{
    sync::{atomic::Relaxed, Arc},
    time::{Instant, Monotonic},
};
use proto::Status;
use store::{Recall, Store};

impl Session {
    /// Makes new opens of the tree connect `id` follow `grant`, as `forced` if that is given. Those
    /// that exist keep their tree. Fails with `ACCESS_DENIED` if they might then allow too much.
    pub(crate) fn update_tree(
        &self,
        store: &Store,
        id: u32,
        grant: ShareGrant,
        forced: Option<Arc<Identity>>,
    ) -> Result {
        let user = forced.map_or_else(|| self.identity(), Ok)?;
        let mut state = self.state.lock();
        let (connect, target) = state.trees.get_mut(&id).ok_or(Status::BAD_NETWORK_NAME)?;
        let lacks_encryption =
            grant.encryption == Encryption::Required && !connect.encrypted && !self.is_encrypted();
        if lacks_encryption || connect.withdrawn.as_ref().is_some() {
            return Err(Status::ACCESS_DENIED.into());
        }
        let replaced = match (target, grant.disk) {
            (Target::Pipes(_), None) => None,
            (Target::Disk(old), Some(share)) => {
                let new = connect.tree(store, &self.apple, share, grant.maximal_access, user)?;
                if !new.allows_all_of(old) {
                    return Err(Status::ACCESS_DENIED.into());
                }
                let keeps_caching = new.share.allows_caching_of(&old.share);
                Some((core::mem::replace(old, new), keeps_caching))
            }
            _ => return Err(Status::ACCESS_DENIED.into()),
        };
        connect.fingerprint.store(grant.fingerprint, Relaxed);
        connect.audit.configure(grant.audit);
        drop(state);
        if replaced.is_some_and(|(_, keeps_caching)| !keeps_caching) {
            Recall::Table(&self.opens, Some(id)).start();
        }
        Ok(())
    }

    /// Gives the session's token to the tree connects that act with that of `earlier`. Opens keep
    /// their tree. Returns whether the two tokens differ.
    pub(crate) fn replace_token(&self, store: &Store, earlier: &Identity) -> Result<bool> {
        let state = &mut *self.state.lock();
        let Some(user) = (state.identity.as_ref()).filter(|it| !it.has_same_token(earlier)) else {
            return Ok(false);
        };
        for (connect, target) in state.trees.values_mut() {
            let Target::Disk(tree) = target else { continue };
            if let Some(access) = tree.access_as(earlier) {
                *tree =
                    connect.tree(store, &self.apple, tree.share.clone(), access, user.clone())?;
            }
        }
        Ok(true)
    }

    /// Refuses new opens on one tree connect or on all, which are about to end. Returns when that
    /// began, or `None` if there is no such tree connect.
    pub(crate) fn withdraw_trees(&self, only: Option<u32>) -> Option<Instant<Monotonic>> {
        let mut state = self.state.lock();
        let mut since = None;
        for (id, (connect, target)) in state.trees.iter_mut() {
            if only.is_some_and(|only| only != *id) {
                continue;
            }
            if connect.withdrawn.populate(Instant::now()) {
                // No grant has it, so a helper that takes over ends this tree connect too.
                connect.fingerprint.store(0, Relaxed);
                // Without memory, it only stays open until it ends.
                if let Target::Disk(tree) = target {
                    *tree = tree.withdrawn_view().unwrap_or_else(|_| tree.clone());
                }
            }
            since = since.or(connect.withdrawn.copy());
        }
        since
    }
}
