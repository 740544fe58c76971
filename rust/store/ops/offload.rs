// SPDX-License-Identifier: GPL-2.0

//! Offloaded copy (MS-FSA 2.1.5.10.20 and 2.1.5.10.21).
//!
//! An offload read clones its range into an unnamed file. So its token stands for the data as it
//! was, whoever changes the source afterwards, and a copy within one file needs no care.

use super::{copy, data_change::Locks, sparse, volume};
use crate::{
    audit::Operations,
    error::Result,
    state::{
        open::Open,
        token_budget::{Claim, GrantedClaim},
        tokens::{Frozen, Token},
    },
};
use core::ops::Range;
use kapi::{
    errno::{EDQUOT, EOPNOTSUPP},
    task::{race, timeout},
    vfs::{File, Path},
};
use kernel::{prelude::*, sync::Arc, time::Delta};
use proto::{
    fscc::{
        control::CopyRange,
        offload::{Read, ReadOutput, TokenId},
    },
    Status,
};

/// The most that one token stands for, and so the most that one request copies. Windows copies
/// files in steps of this size.
const MAX_LENGTH: u64 = 256 << 20;

fn length_of(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}

fn round_up(bytes: u64, unit: u32) -> u64 {
    bytes.checked_next_multiple_of(unit.into()).unwrap_or(bytes)
}

fn round_down(bytes: u64, unit: u32) -> u64 {
    bytes.saturating_sub(bytes.checked_rem(unit.into()).unwrap_or(0))
}

/// The size of the file of `open`, if `range` of it can be read or written by offloading.
fn check(open: &Open, range: &Range<u64>, write: bool) -> Result<u64> {
    if open.is_directory() || open.stream().is_some() || sparse::is_sparse(open)? {
        return Err(if write {
            Status::OFFLOAD_WRITE_FILE_NOT_SUPPORTED.into()
        } else {
            Status::OFFLOAD_READ_FILE_NOT_SUPPORTED.into()
        });
    }
    open.check_range(range.start, length_of(range), write)?;
    let size = open.size()?;
    if range.start >= size {
        return Err(Status::END_OF_FILE.into());
    }
    Ok(size)
}

/// Clones `blocks` of the file of `open` to the start of an unnamed file.
///
/// XFS counts shared blocks against quotas. So the file is root's, and is made at the top of the
/// mount, outside of any project. But it must also inherit what the source has, such as btrfs's
/// lack of checksums, for which the source's own directory is the second try.
fn clone_blocks(open: &Open, blocks: &Range<u64>) -> Result<File> {
    let source = open.file()?;
    let clone_in = |directory: &Path| {
        let file = File::unnamed(directory)?;
        file.share_from(0, source, blocks.start, length_of(blocks))?;
        Ok::<_, Error>(file)
    };
    let clone = || match clone_in(&open.path.mount_root()) {
        Err(EINVAL | EROFS | EPERM) => clone_in(&open.path.parent()?),
        result => result,
    };
    match open.store.backend.privileged.apply(clone) {
        Err(EOPNOTSUPP) => Err(Status::NOT_SUPPORTED.into()),
        // None of these keeps the client from copying in another way.
        Err(EINVAL | EROFS | EPERM | EACCES | EXDEV | ENOTDIR | EOVERFLOW | ENOSPC | EDQUOT) => {
            Err(Status::OFFLOAD_READ_FILE_NOT_SUPPORTED.into())
        }
        result => Ok(result?),
    }
}

/// Counts a token for `bytes` of the file of `open` against the limits.
fn claim(open: &Open, bytes: u64) -> Result<GrantedClaim> {
    // Within a project, XFS would tell what is left of the project's quota.
    let measure = || open.path.mount_root().stat_fs();
    let space = open.store.backend.privileged.apply(measure)?;
    let free = space.available_blocks.saturating_mul(space.block_size);
    let claim = Claim {
        user: open.origin.user.clone(),
        device: open.path.device(),
        bytes,
    };
    GrantedClaim::new(&open.store.quotas.tokens, claim, free)
}

/// Makes a token for the start of a range. An empty range gets none.
pub fn read(open: &Arc<Open>, request: &Read) -> Result<Option<ReadOutput>> {
    let Range { start, end } = request.range;
    if !open.path.may_share_extents() {
        return Err(Status::NOT_SUPPORTED.into());
    }
    if start == end {
        return Ok(None);
    }
    let size = check(open, &request.range, false)?;
    let (cluster, sector) = (
        volume::cluster_size(open)?,
        volume::device(open).sector_size(),
    );
    let data_end = end.min(size).min(start.saturating_add(MAX_LENGTH));
    let blocks = round_down(start, cluster)..round_up(data_end, cluster).min(size);
    let length = round_up(length_of(&(start..data_end)), sector);
    let claim = claim(open, length_of(&blocks))?;
    let data = Frozen {
        file: clone_blocks(open, &blocks)?,
        start: start.saturating_sub(blocks.start),
        length,
        ends_file: data_end == size,
    };
    let token = Token::new(data, claim)?;
    open.io.tokens.lock().add(token.clone())?;
    let lifetime = Delta::from_millis(request.lifetime_ms.into());
    let timer = expire(open.clone(), token.clone(), lifetime);
    if let Err(error) = open.store.spawner.spawn(timer) {
        open.io.tokens.lock().remove(&token);
        return Err(error.into());
    }
    let id = TokenId {
        open: open.id.into(),
        secret: token.secret,
    };
    Ok(Some(ReadOutput::new(
        id,
        length,
        data_end == size && end > size,
    )))
}

/// Ends `token` when its time is up, or before that with its open.
async fn expire(open: Arc<Open>, token: Arc<Token>, lifetime: Delta) {
    let ended = race(open.closed.wait(), token.displaced.wait());
    timeout(lifetime, race(ended, open.store.backend.stopping.wait())).await;
    open.io.tokens.lock().remove(&token);
    let allowance = open.tree.allowance.clone();
    let _place = allowance.enter().await;
    // The last references release files, which can block.
    drop((token, open));
}

/// A valid token, and the open that it was read from.
pub struct Redeemed {
    /// The source of the copy.
    pub open: Arc<Open>,
    token: Arc<Token>,
}

/// The open that a token names. A token serves only the user who read it, since others may have
/// seen it on the network.
pub fn source_of(target: &Open, id: &TokenId) -> Option<Arc<Open>> {
    let open = target.store.open_by_id(id.open.get());
    open.filter(|it| it.origin.user.is_same_user(&target.origin.user))
}

/// Finds the token that a client shows to `target`.
pub fn redeem(target: &Open, id: &TokenId) -> Result<Redeemed> {
    let open = source_of(target, id).ok_or(Status::INVALID_TOKEN)?;
    let token = open.io.tokens.lock().find(&id.secret);
    let token = token.ok_or(Status::INVALID_TOKEN)?;
    Ok(Redeemed { open, token })
}

/// How much of `range` can be written: no more than reaches the last sector of the file.
fn writable_length(target: &Open, range: &Range<u64>) -> Result<u64> {
    let size = round_up(
        check(target, range, true)?,
        volume::device(target).sector_size(),
    );
    Ok(length_of(&(range.start..range.end.min(size))))
}

/// Writes the zero token to the start of `range`, and returns how many bytes that covers.
pub async fn write_zeros(target: &Open, range: Range<u64>) -> Result<u64> {
    let length = writable_length(target, &range)?;
    sparse::zero(target, range).await.map(|()| length)
}

/// Writes the data of a token, from `offset` on, to the start of `range`. Returns how many bytes
/// that covers. The file does not grow.
pub async fn write(
    target: &Open,
    range: Range<u64>,
    source: &Redeemed,
    offset: u64,
) -> Result<u64> {
    let data = &source.token.data;
    // The target's sectors may be larger than the source's, of which the last must still arrive.
    let round = if data.ends_file { round_up } else { round_down };
    let left = round(
        data.length.saturating_sub(offset),
        volume::device(target).sector_size(),
    );
    let length = writable_length(target, &range)?.min(left);
    if length == 0 {
        return Err(Status::INVALID_PARAMETER.into());
    }
    let mut rest = CopyRange {
        source: data.start.saturating_add(offset),
        target: range.start,
        length: length.min(target.file()?.size().saturating_sub(range.start)),
    };
    let stored = rest.advance(data.file.size().saturating_sub(rest.source));
    source.open.audit_once(Operations::READ, Status::SUCCESS);
    let copy = async {
        copy::copy_in_steps(&data.file, target, stored, Locks::OfTarget).await?;
        sparse::pad(target, rest.target_range(), Locks::OfTarget).await?;
        target.sync_if_write_through().map(|()| length)
    };
    let copied = copy.await;
    copied.map_err(|error| target.audit_partial(Some(&source.open), error))
}
