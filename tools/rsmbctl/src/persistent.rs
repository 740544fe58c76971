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
    availability::Unavailable, expiring::lock, files, netlink::Attributes, policy::Policy,
    status::Status, uapi::upcall,
};
use anyhow::Result;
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

/// For each directory whose records are not back, its shares and the reason.
type Refusals = BTreeMap<String, Vec<(String, String)>>;

/// The keepers of all directories that have been continuously available.
pub struct Records {
    keepers: Mutex<BTreeMap<String, Arc<Keeper>>>,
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

fn directories(policy: &Policy) -> BTreeSet<String> {
    let shares = policy.config.continuous_shares();
    shares.map(|(_, directory)| directory).collect()
}

impl Records {
    pub fn new() -> Self {
        Self {
            keepers: Mutex::default(),
            refusals: Arc::default(),
            started: Instant::now(),
        }
    }

    fn keeper(&self, directory: &str) -> Arc<Keeper> {
        let mut keepers = lock(&self.keepers);
        let start = || Keeper::start(directory, self.refusals.clone());
        keepers
            .entry(directory.into())
            .or_insert_with(start)
            .clone()
    }

    /// Brings back the opens of all shares that `policy` has. Returns a warning for each that fails.
    pub fn serve(&self, policy: &Arc<Policy>) -> String {
        let (served, deadline) = (directories(policy), Instant::now() + RELOAD_TIME);
        for (directory, keeper) in lock(&self.keepers).iter() {
            if !served.contains(directory) {
                keeper.retire(policy);
            }
        }
        let mut refusals = lock(&self.refusals);
        refusals.retain(|directory, _| served.contains(directory));
        publish(&refusals);
        drop(refusals);
        let waits: Vec<_> = (served.iter())
            .map(|directory| (directory, self.keeper(directory).prepare(policy)))
            .collect();
        let warn = |(directory, wait): (_, keeper::Wait)| {
            let reason = wait.until(deadline).err()?;
            Some(format!("warning: {directory} is not served: {reason}\n"))
        };
        waits.into_iter().filter_map(warn).collect()
    }

    /// Fails, with the reason, unless the persistent opens of all files below `path` are back.
    pub fn check(&self, policy: &Arc<Policy>, path: &str) -> Result<(), String> {
        let keepers: Vec<_> = directories(policy)
            .iter()
            .map(|it| self.keeper(it))
            .collect();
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
        self.keeper(&upcall.text(upcall::PATH)).commit(policy, part);
    }
}
