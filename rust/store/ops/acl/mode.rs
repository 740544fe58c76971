// SPDX-License-Identifier: GPL-2.0

//! The Unix mode inside a DACL, where Macs read it and where they and POSIX clients set it.

use crate::{
    backend::security::privilege,
    bytes::Bytes,
    error::Result,
    state::{notify, open::Open},
};
use kapi::vfs::Changes;
use proto::{
    access::Access,
    apple::Capabilities,
    notify::Filter,
    posix::without_set_id,
    security::{posix::NfsSid, Ace, AceFlags, Acl, Descriptor, Effect},
    wire::Sink,
};

fn is_nfs(ace: &Ace<'_>) -> bool {
    NfsSid::ALL
        .iter()
        .any(|kind| kind.number_in(&ace.sid).is_some())
}

fn has_nfs_entries(open: &Open) -> bool {
    open.tree.apple().contains(Capabilities::NFS_ACE)
}

/// Appends `descriptor` with the entries of `dacl` that have no NFS SID, and with `more`.
fn encode_with(
    descriptor: &Descriptor<'_>,
    dacl: Acl<'_>,
    more: &[Ace<'_>],
    sink: &mut impl Sink,
) -> Result {
    let (mut bytes, own) = (Bytes::new(), dacl.entries().filter(|ace| !is_nfs(ace)));
    dacl.build(&mut bytes, |add| {
        Iterator::chain(own, more.iter().copied()).try_for_each(add)
    })?;
    Ok(Descriptor {
        dacl: Some(Acl::parse(&bytes)?),
        ..*descriptor
    }
    .encode(sink)?)
}

/// Appends `descriptor` as the client of `open` is to see it.
pub(super) fn show(open: &Open, descriptor: &Descriptor<'_>, sink: &mut impl Sink) -> Result {
    let Some(dacl) = descriptor.dacl.filter(|_| has_nfs_entries(open)) else {
        return Ok(descriptor.encode(sink)?);
    };
    let stat = open.path.stat()?;
    let sids = [
        NfsSid::Mode.with((stat.format | stat.mode).into()),
        NfsSid::User.with(stat.uid),
        NfsSid::Group.with(stat.gid),
    ];
    encode_with(
        descriptor,
        dacl,
        &sids.map(|sid| Ace::new(Effect::Deny, AceFlags::NONE, Access::NONE, sid)),
        sink,
    )
}

/// What a client's descriptor asks for.
pub(super) enum Requested {
    /// A new mode. A Mac sends it back with every ACL, so it counts only if it differs or comes
    /// alone.
    Mode(u16),
    Descriptor(Bytes),
}

/// Separates the mode from the rest of `descriptor`. Returns `None` if that is to be used as it is.
pub(super) fn interpret(open: &Open, descriptor: &[u8]) -> Result<Option<Requested>> {
    let descriptor = Descriptor::parse(descriptor)?;
    let Some(dacl) = descriptor
        .dacl
        .filter(|_| open.tree.is_posix || has_nfs_entries(open))
    else {
        return Ok(None);
    };
    let mode = dacl
        .entries()
        .find_map(|ace| NfsSid::Mode.number_in(&ace.sid));
    let (mode, old) = (
        mode.and_then(|mode| u16::try_from(mode & 0o7777).ok()),
        open.path.stat()?.mode,
    );
    let is_all = open.tree.is_posix || dacl.entries().all(|ace| is_nfs(&ace));
    if let Some(mode) = mode.filter(|&mode| is_all || mode != old) {
        return Ok(Some(Requested::Mode(without_set_id(
            mode,
            open.path.is_directory(),
        ))));
    }
    let mut rest = Bytes::new();
    encode_with(&descriptor, dacl, &[], &mut rest)?;
    Ok(Some(Requested::Descriptor(rest)))
}

/// Sets the mode, which affects a stored NT ACL as a local chmod does.
pub(super) fn change(open: &Open, mode: u16) -> Result {
    let (store, tree, path) = (&open.store, &open.tree, &open.path);
    let mut changes = Changes {
        mode: Some(mode),
        ..Changes::default()
    };
    let is_privileged = privilege::rights(tree, path).contains(Access::WRITE_DAC);
    let changing = store.backend.lock_acl(path);
    let owner = path.stat()?.uid;
    if !is_privileged {
        tree.plain_cred.apply(|| path.set_attributes(&changes))?;
    } else if privilege::must_disarm(tree, path, owner) {
        // Naming an owner, even the same one, takes the capabilities in the same step.
        changes.uid = Some(owner);
        tree.privileged(|| path.set_attributes(&changes))?;
    } else {
        tree.cred.apply(|| path.set_attributes(&changes))?;
    }
    drop(changing);
    notify::modified(store, open, Filter::SECURITY);
    open.entry_changed();
    Ok(())
}
