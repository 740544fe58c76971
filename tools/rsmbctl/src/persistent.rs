// SPDX-License-Identifier: GPL-2.0

//! The records of persistent opens, which continuously available shares keep on their own disks.
//!
//! Each such directory has a keeper: a thread that brings its opens back, and then writes the
//! changes that the module sends. So a disk that stalls holds up only its own shares.

mod database;
mod directory;
mod keeper;
mod owner;
mod restore;

use crate::{
    availability::Unavailable,
    config::{Config, Share, IPC},
    expiring::lock,
    files,
    netlink::Attributes,
    policy::Policy,
    status::Status,
    text,
    uapi::upcall,
};
use anyhow::{bail, Result};
use keeper::{Keeper, Part};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

/// Where the helper leaves the shares that their records keep closed, with the reasons.
const PUBLISHED: &str = "/run/rsmbd/records.json";
/// How long a tree connect waits for records. The module waits 30 seconds for the helper.
const CONNECT_TIME: Duration = Duration::from_secs(20);
/// For this long after the start, every share waits, since a bind mount or a link can lead anywhere.
const START_TIME: Duration = Duration::from_secs(3);
/// How long a reload waits to tell whether the records are back.
const RELOAD_TIME: Duration = Duration::from_secs(5);
/// How long the start of a cluster group waits for its opens.
const GROUP_TIME: Duration = Duration::from_secs(600);

/// For each directory whose records are not back, its shares and the reason.
type Refusals = BTreeMap<String, Vec<(String, String)>>;

/// A shared directory that has records.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Home {
    /// The cluster group whose store has its opens, or nothing.
    group: String,
    path: String,
}

impl Home {
    fn of(config: &Config, share: &Share) -> Option<Self> {
        Some(Self {
            group: share.cluster_group.0.clone(),
            path: config.records_of(share)?,
        })
    }
}

#[derive(Default)]
struct Keepers {
    by_home: BTreeMap<Home, Arc<Keeper>>,
    /// The directories of other groups have no keeper, so that nothing touches them.
    held_groups: BTreeSet<String>,
}

/// The keepers of all directories that have been continuously available.
pub struct Records {
    keepers: Mutex<Keepers>,
    refusals: Arc<Mutex<Refusals>>,
    started: Instant,
}

fn publish(refusals: &Refusals) {
    let json = serde_json::to_vec(refusals).map_err(Into::into);
    if let Err(error) = json.and_then(|it| files::replace(Path::new(PUBLISHED), &it, 0o600)) {
        log!("`rsmbctl status` cannot name the shares that are refused: {error:#}");
    }
}

/// The shares of the running server that are refused because their records are not back.
pub fn unavailable_shares() -> Result<Vec<Unavailable>> {
    let Ok(json) = fs::read(PUBLISHED) else {
        return Ok(Vec::new());
    };
    let refusals: Refusals = serde_json::from_slice(&json)?;
    let unavailable = |(share, reason)| Unavailable {
        share,
        option: "continuous availability",
        reason,
    };
    Ok(refusals.into_values().flatten().map(unavailable).collect())
}

fn homes(config: &Config) -> BTreeSet<Home> {
    let disks = config.shares.iter().filter(|it| !text::same(&it.0, IPC));
    disks.filter_map(|it| Home::of(config, &it.1)).collect()
}

impl Records {
    pub fn new() -> Self {
        Self {
            keepers: Mutex::default(),
            refusals: Arc::default(),
            started: Instant::now(),
        }
    }

    /// None for the directory of a group that is not held.
    fn keeper(&self, home: &Home) -> Option<Arc<Keeper>> {
        let mut keepers = lock(&self.keepers);
        if !home.group.is_empty() && !keepers.held_groups.contains(&home.group) {
            return None;
        }
        let start = || Keeper::start(home, self.refusals.clone());
        Some(
            keepers
                .by_home
                .entry(home.clone())
                .or_insert_with(start)
                .clone(),
        )
    }

    fn keepers_of(&self, policy: &Policy, group: &str) -> Vec<Arc<Keeper>> {
        let homes = homes(&policy.config);
        let own = homes.iter().filter(|it| it.group == group);
        own.filter_map(|it| self.keeper(it)).collect()
    }

    /// Brings back the opens of a cluster group, and keeps their records from now on.
    pub fn hold(&self, policy: &Arc<Policy>, group: &str) -> Result<(), String> {
        lock(&self.keepers).held_groups.insert(group.into());
        let (keepers, deadline) = (self.keepers_of(policy, group), Instant::now() + GROUP_TIME);
        keepers
            .iter()
            .try_for_each(|it| it.restore(policy, deadline))
    }

    /// Closes the records of a cluster group, however long that takes. Returns whether it was held.
    pub fn release(&self, group: &str) -> bool {
        let mut keepers = lock(&self.keepers);
        let was_held = keepers.held_groups.remove(group);
        let all = std::mem::take(&mut keepers.by_home).into_iter();
        let (own, others): (BTreeMap<_, _>, _) = all.partition(|(home, _)| home.group == group);
        keepers.by_home = others;
        drop(keepers);
        for (home, keeper) in own {
            keeper.close();
            let mut refusals = lock(&self.refusals);
            if refusals.remove(&home.path).is_some() {
                publish(&refusals);
            }
        }
        was_held
    }

    /// Fails if `config` gives a group a directory that has persistent opens outside it.
    pub fn check_reload(&self, config: &Config) -> Result<()> {
        let keepers = lock(&self.keepers);
        for Home { group, path } in homes(config).into_iter().filter(|it| !it.group.is_empty()) {
            let before = Home {
                group: String::new(),
                path,
            };
            if keepers
                .by_home
                .get(&before)
                .is_some_and(|it| it.has_opens())
            {
                bail!(
                    "{} has persistent opens, and so cannot join the group {group} in a reload; \
                     restart the server, and they come back when the group starts",
                    before.path
                );
            }
        }
        Ok(())
    }

    /// Brings back the opens of all shares that `policy` has. Returns a warning for each that fails.
    pub fn serve(&self, policy: &Arc<Policy>) -> String {
        let (served, deadline) = (homes(&policy.config), Instant::now() + RELOAD_TIME);
        for (home, keeper) in &lock(&self.keepers).by_home {
            if !served.contains(home) {
                keeper.retire(policy);
            }
        }
        let mut refusals = lock(&self.refusals);
        refusals.retain(|directory, _| served.iter().any(|it| it.path == *directory));
        publish(&refusals);
        drop(refusals);
        let waits: Vec<_> = (served.iter())
            .filter_map(|home| Some((&home.path, self.keeper(home)?.prepare(policy))))
            .collect();
        let warn = |(directory, wait): (_, keeper::Wait)| {
            let reason = wait.until(deadline).err()?;
            Some(format!("warning: {directory} is not served: {reason}\n"))
        };
        waits.into_iter().filter_map(warn).collect()
    }

    /// Fails, with the reason, unless the persistent opens of all files below `path` are back.
    pub fn check(&self, policy: &Arc<Policy>, group: &str, path: &str) -> Result<(), String> {
        let keepers = self.keepers_of(policy, group);
        if keepers.is_empty() {
            return Ok(());
        }
        if self.started.elapsed() < START_TIME {
            let waits: Vec<_> = keepers.iter().map(|it| it.prepare(policy)).collect();
            for wait in waits {
                // What fails for a share of the same files is found out below.
                let _ = wait.until(self.started + START_TIME);
            }
        }
        let real =
            fs::canonicalize(path).map_err(|it| format!("{path} cannot be reached: {it}"))?;
        let deadline = Instant::now() + CONNECT_TIME;
        let mut concerned = (keepers.iter())
            .filter(|keeper| keeper.overlaps(Path::new(path)) || keeper.overlaps(&real));
        concerned.try_for_each(|keeper| keeper.prepare(policy).until(deadline))
    }

    /// Takes a `records-commit` upcall, and returns at once. They must come in the order sent.
    pub fn commit(
        &self,
        policy: Arc<Policy>,
        upcall: Attributes,
        answer: impl FnOnce(Status) + Send + 'static,
    ) {
        let part = Part {
            offset: upcall.count(upcall::OFFSET),
            total: upcall.count(upcall::TOTAL),
            data: upcall.bytes(upcall::DATA).unwrap_or_default().into(),
            answer: Box::new(answer),
        };
        let home = Home {
            group: upcall.text(upcall::GROUP),
            path: upcall.text(upcall::PATH),
        };
        match self.keeper(&home) {
            Some(keeper) => keeper.commit(policy, part),
            // A new helper has yet to take up the group, and the module tries again.
            None => (part.answer)(Status::IO_TIMEOUT),
        }
    }
}
