// SPDX-License-Identifier: GPL-2.0

//! Taking up cluster groups and letting go of them. The cluster's manager decides when.
//!
//! A group is held from the writing of its [`Holding`] to its removal. A new helper makes the module
//! agree with those files.

mod holding;

pub use holding::Holding;

use crate::{
    availability,
    config::Config,
    expiring::lock,
    kernel::{groups::State, Kernel},
    persistent::Records,
    policy::Policy,
};
use anyhow::{anyhow, bail, Context, Result};
use holding::Layout;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

const POLL_TIME: Duration = Duration::from_millis(10);

/// Returns when the module holds nothing of the group, however long that takes.
pub fn release_in_module(name: &str) -> Result<()> {
    let Some(kernel) = Kernel::connect_if_loaded()? else {
        return Ok(());
    };
    kernel.stop_group(name)?;
    while kernel.groups()?.contains_key(name) {
        thread::sleep(POLL_TIME);
    }
    Ok(())
}

/// For a new helper: lets go of the groups that cannot go on under `config`, without waiting.
/// Returns the names of the others.
pub fn sort_out(config: &Config) -> Result<Vec<String>> {
    let (kernel, mut kept) = (Kernel::connect()?, Vec::new());
    let in_module = kernel.groups()?.into_keys();
    for name in in_module.chain(Holding::names()).collect::<BTreeSet<_>>() {
        let holding = Holding::read(&name).context("this node does not hold it");
        if let Err(error) = holding.and_then(|it| it.layout.check(config, &name)) {
            log!("letting go of the group {name}: {error:#}");
            Holding::remove(&name)?;
            kernel.stop_group(&name)?;
        } else {
            kept.push(name);
        }
    }
    Ok(kept)
}

/// Fails unless all groups that are held can go on when `new` replaces `old`.
pub fn check_reload(old: &Config, new: &Config) -> Result<()> {
    for name in Holding::names().iter().filter(|it| Holding::exists(it)) {
        let verdict = Layout::of(old, name).map_or(Ok(()), |it| it.check(new, name));
        verdict.map_err(|change| {
            anyhow!("this node holds the group {name}, and {change}; stop or move the group first")
        })?;
    }
    Ok(())
}

/// What the groups need of the helper.
pub trait Site {
    fn records(&self) -> &Records;
    /// Tells the witness's clients that this node has begun or ceased to serve a group.
    fn announce(&self, name: &str, is_served: bool);
    /// Runs `work` on the policy in force, while no reload is under way.
    fn without_reload<T>(&self, work: impl FnOnce(&Arc<Policy>) -> T) -> T;
}

/// The starts and stops of each group take turns. Those of different groups do not wait for each
/// other.
#[derive(Default)]
pub struct Groups(Mutex<BTreeMap<String, Arc<Mutex<()>>>>);

fn serve(site: &impl Site, kernel: &Kernel, name: &str) -> Result<()> {
    kernel.start_group(name, false)?;
    let policy = site.without_reload(Arc::clone);
    site.records()
        .hold(&policy, name)
        .map_err(|it| anyhow!(it))?;
    kernel.start_group(name, true)?;
    site.announce(name, true);
    log!("serving the group {name}");
    Ok(())
}

fn release(site: &impl Site, name: &str) -> Result<()> {
    Holding::remove(name)?;
    // The module writes its records once more.
    release_in_module(name)?;
    // Not earlier, or clients would leave before they have sent their cached writes.
    site.announce(name, false);
    if site.records().release(name) {
        log!("released the group {name}");
    }
    Ok(())
}

fn take_up(site: &impl Site, name: &str) -> Result<()> {
    let layout = site.without_reload(|policy| Layout::of(&policy.config, name));
    let layout =
        layout.context("no share has that \"cluster group\"; see `rsmbctl cluster status`")?;
    for directory in layout.directories() {
        availability::check_directory(directory).map_err(|it| anyhow!(it))?;
    }
    let holding = Holding::new(layout)?;
    site.without_reload(|policy| {
        holding.layout.check(&policy.config, name)?;
        holding.write(name)
    })?;
    serve(site, &Kernel::connect()?, name)
}

impl Groups {
    fn in_turn<T>(&self, name: &str, work: impl FnOnce() -> T) -> T {
        let turn = lock(&self.0).entry(name.into()).or_default().clone();
        let _turn = lock(&turn);
        work()
    }

    /// Returns when the group is served. If it fails, the group is not held.
    pub fn start(&self, site: &impl Site, name: &str) -> Result<()> {
        self.in_turn(name, || {
            match Kernel::connect()?.groups()?.get(name) {
                Some(State::Served) if Holding::exists(name) => return Ok(()),
                Some(State::Stopping) => bail!("the group {name} has not finished stopping"),
                _ => {}
            }
            let Err(error) = take_up(site, name) else {
                return Ok(());
            };
            let error = error.context(format!("cannot start the group {name}"));
            log!("{error:#}");
            release(site, name).and(Err(error))
        })
    }

    /// Returns when nothing holds the group's files any more.
    pub fn stop(&self, site: &impl Site, name: &str) -> Result<()> {
        self.in_turn(name, || release(site, name))
    }

    /// Goes on with a group that an earlier helper held.
    pub fn resume(&self, site: &impl Site, name: &str) -> Result<()> {
        self.in_turn(name, || {
            let Some(holding) = Holding::read(name) else {
                return Ok(());
            };
            let kernel = Kernel::connect()?;
            if kernel.groups()?.get(name) == Some(&State::Served) {
                site.announce(name, true);
                // Its clients go on whatever fails here, which its keepers log and try again.
                let _ = site.records().hold(&site.without_reload(Arc::clone), name);
                return Ok(());
            }
            let served = holding
                .check_disks()
                .and_then(|()| serve(site, &kernel, name));
            served.or_else(|error| {
                log!("letting go of the group {name}: {error:#}");
                release(site, name)
            })
        })
    }
}
