// SPDX-License-Identifier: GPL-2.0

//! A grant in the form that the module takes.

use super::grant::{sorted, Grant};
use crate::{kernel::settings, netlink::Builder, uapi};
use md5::{Digest, Md5};
use std::collections::BTreeSet;

impl Grant<'_> {
    fn share_settings(&self) -> Builder {
        use uapi::share::*;
        settings::share(self.config, self.share)
            .each(&self.recycle_bin, |all, bin| {
                all.nest(RECYCLE, settings::recycle(self.share, bin))
            })
            .text(NAME, &self.name)
            .each(&self.path, |nest, path| nest.text(PATH, path))
            .u32(MAXIMAL_ACCESS, self.access)
    }

    /// Changes whenever a tree that was connected under this grant has to be connected anew.
    pub fn fingerprint(&self) -> u64 {
        let forced = self
            .forced
            .iter()
            .flat_map(|who| [who.uid, who.gid].into_iter().chain(sorted(&who.groups)));
        let mut hash = Md5::new_with_prefix(self.share_settings().encoded().unwrap_or_default());
        forced.for_each(|id| hash.update(id.to_le_bytes()));
        let sids = self.forced.iter().flat_map(|who| &who.sids);
        (BTreeSet::from_iter(sids).into_iter())
            .for_each(|it| hash.update(crate::sid::to_bytes(it)));
        u128::from_le_bytes(hash.finalize().into()) as u64
    }

    pub fn encode(&self) -> Builder {
        self.encode_into(uapi::upcall::SHARE, uapi::upcall::IDENTITY)
    }

    /// The share and the forced identity, as attributes with these numbers.
    pub fn encode_into(&self, share: u16, identity: u16) -> Builder {
        let settings = self
            .share_settings()
            .u32(uapi::share::MAX_CONNECTIONS, self.share.max_connections.0)
            .uint(uapi::share::FINGERPRINT, self.fingerprint());
        Builder::default()
            .nest(share, settings)
            .each(&self.forced, |answer, who| {
                answer.nest(identity, who.encode())
            })
    }
}
