// SPDX-License-Identifier: GPL-2.0

//! Checks of cluster groups. Each share is compared with those before it.

use super::Validator;
use crate::{
    availability::constant_directory,
    config::{self, groups::MAX_GROUPS, substitute, Config, Share, IPC},
    text,
};
use std::path::Path;

const GROUP: &str = "cluster group";
const ADDRESSES: &str = "cluster addresses";

/// A share, as far as it matters for which file system it keeps busy.
struct Reach<'a> {
    name: &'a str,
    group: Option<&'a str>,
    /// The part of its path that is above any variable.
    directory: String,
    has_variables: bool,
    crosses_mounts: bool,
}

impl<'a> Reach<'a> {
    fn new(name: &'a str, share: &'a Share, config: &Config) -> Option<Self> {
        if text::same(name, IPC) || share.path.is_empty() {
            return None;
        }
        let path = config::rooted(&config.global, &share.path);
        Some(Self {
            name,
            group: share.group(name),
            directory: constant_directory(&path)?,
            has_variables: substitute::constant(&path).is_none(),
            crosses_mounts: share.cross_mounts,
        })
    }

    fn is_within(&self, other: &Self) -> bool {
        Path::new(&self.directory).starts_with(&other.directory)
    }
}

impl Validator<'_> {
    pub(super) fn cluster_group(&mut self, name: &str, share: &Share, config: &Config) {
        if let Some(group) = share.group(name) {
            self.member_of(group, name, share, config);
        } else if !share.cluster_addresses.0.is_empty() && !text::same(name, IPC) {
            let message = format!("[{name}] has addresses but no group; add \"{GROUP} = NAME\"");
            self.error(ADDRESSES, message);
        }
        let Some(own) = Reach::new(name, share, config) else {
            return;
        };
        let earlier = config.shares.iter();
        let others = earlier.filter(|(name, share)| share.group(name) != own.group);
        for other in others.filter_map(|(name, share)| Reach::new(name, share, config)) {
            if own.is_within(&other) {
                self.nested(&own, &other);
            } else if other.is_within(&own) {
                self.nested(&other, &own);
            }
        }
    }

    fn member_of(&mut self, group: &str, name: &str, share: &Share, config: &Config) {
        if share.path.is_empty() || substitute::constant(&share.path).is_none() {
            let message =
                format!("[{name}] moves with its disk, so it needs a path without variables");
            self.error(GROUP, message);
        }
        if !share.continuous {
            let message = format!(
                "the clients of [{name}] lose their open files when {group} moves; add \
                 \"continuous availability = yes\""
            );
            self.warning(GROUP, message);
        }
        let (known, own) = (config.groups(), &share.cluster_addresses.0);
        if known.len() >= MAX_GROUPS && known.iter().all(|it| it.name != group) {
            self.error(GROUP, format!("there can be {MAX_GROUPS} groups at most"));
        }
        for other in known {
            let theirs = &other.addresses;
            if other.name == group {
                if !own.is_empty() && !theirs.is_empty() && own != theirs {
                    let message = format!(
                        "an earlier share gives {group} other addresses; list all of them on one \
                         of its shares"
                    );
                    self.error(ADDRESSES, message);
                }
            } else if other.name.eq_ignore_ascii_case(group) {
                let message = format!("{group} and {} differ only in case; use one", other.name);
                self.error(GROUP, message);
            } else if let Some(address) = own.iter().find(|it| theirs.contains(it)) {
                let message = format!(
                    "{address} already belongs to the group {}; give {group} an address of its own",
                    other.name
                );
                self.error(ADDRESSES, message);
            }
        }
    }

    /// The two are not in the same group, and `inner` lies in the directory of `outer`.
    fn nested(&mut self, inner: &Reach, outer: &Reach) {
        let (within, around) = (inner.name, outer.name);
        if let Some(group) = outer.group {
            let message = format!(
                "[{within}] lies within [{around}], and would keep its disk busy when {group} is \
                 to move; put both in one group"
            );
            return self.error("path", message);
        }
        let group = inner.group.unwrap_or_default();
        let message = format!(
            "clients of [{around}] can reach into [{within}], and keep its disk busy when {group} \
             is to move; give them separate directories"
        );
        if outer.has_variables {
            self.warning("path", message);
        } else if outer.is_within(inner) {
            self.error("path", message);
        } else if outer.crosses_mounts {
            self.error(
                "path",
                format!("{message}, or [{around}] \"crossmnt = no\""),
            );
        }
    }
}
