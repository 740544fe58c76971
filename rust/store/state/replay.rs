// SPDX-License-Identifier: GPL-2.0

//! Recognising a CREATE that a client sends again (MS-SMB2 3.3.5.9, 3.3.5.9.10).

use super::{open::Open, store::Store};
use crate::error::Result;
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};
use proto::{file::opens::ClientKey, Status};

/// The claim of a running CREATE to its create GUID, until it is dropped or fulfilled.
pub(crate) struct Claim<'a> {
    store: &'a Store,
    key: ClientKey,
}

/// Whether a CREATE is the first with its create GUID.
pub(crate) enum CreateAttempt<'a> {
    First(Claim<'a>),
    Replay(Arc<Open>),
}

pub(crate) fn claim(store: &Store, key: ClientKey, is_replay: bool) -> Result<CreateAttempt<'_>> {
    let mut creates = store.creates.lock(&key);
    match creates.get(&key) {
        Some(Some(open)) if is_replay && open.is_persistent() => {
            return Ok(CreateAttempt::Replay(open.clone()))
        }
        Some(Some(open)) if !open.is_replayable.load(Relaxed) => {}
        Some(_) if !is_replay => return Err(Status::DUPLICATE_OBJECTID.into()),
        Some(Some(open)) => return Ok(CreateAttempt::Replay(open.clone())),
        Some(None) => return Err(Status::FILE_NOT_AVAILABLE.into()),
        None => {}
    }
    let replaced = creates.try_create_and_insert(key, None, GFP_KERNEL)?;
    drop((creates, replaced));
    Ok(CreateAttempt::First(Claim { store, key }))
}

impl Claim<'_> {
    pub(crate) fn fulfil(self, open: &Arc<Open>) {
        // Under the node's lock, it cannot be closed between the check and the entry.
        let state = open.node.state.lock();
        let mut creates = self.store.creates.lock(&self.key);
        if let (Some(entry), Ok(_)) = (creates.get_mut(&self.key), state.handle(open)) {
            *entry = Some(open.clone());
            core::mem::forget(self);
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.store.creates.lock(&self.key).remove(&self.key);
    }
}

pub(crate) fn forget(store: &Store, open: &Open) {
    let Some(key) = open.origin.create_guid else {
        return;
    };
    let key = ClientKey {
        key,
        client: open.origin.client,
    };
    let mut creates = store.creates.lock(&key);
    if matches!(creates.get(&key), Some(Some(known)) if known.id == open.id) {
        creates.remove(&key);
    }
}
