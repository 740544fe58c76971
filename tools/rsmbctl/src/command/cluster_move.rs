// SPDX-License-Identifier: GPL-2.0

//! `rsmbctl cluster move`: has Pacemaker move a cluster group.
//!
//! It only ever adds a preference for the new node, never a ban, so the group can fail over at any
//! moment. The preference is removed at the end, and expires by itself if this command is killed.

use crate::{
    pacemaker::{self, status::Status, Definition},
    text::Escaped,
};
use anyhow::{bail, Context, Result};
use chrono::Utc;
use clap::Args;
use nix::sys::{
    signal::{SigSet, Signal},
    signalfd::{SfdFlags, SignalFd},
};
use std::{
    io::{self, Write},
    time::{Duration, Instant},
};

const MOVE_TIME: Duration = Duration::from_secs(300);
const PREFERENCE_TIME: Duration = Duration::from_secs(600);

#[derive(Args)]
pub struct Move {
    /// The cluster group
    name: String,
    /// The node to move it to, instead of the one that serves the fewest groups
    #[arg(long, value_name = "NODE")]
    to: Option<String>,
}

fn status() -> Result<Status> {
    pacemaker::status()?.context("the cluster is electing its controller; try again in a moment")
}

impl Move {
    pub fn run(self) -> Result<()> {
        let (name, before) = (&self.name, status()?);
        let definitions = pacemaker::definitions(&before)?;
        let group = definitions.iter().find(|it| it.group == *name);
        let group = group.with_context(|| {
            format!("Pacemaker has no resource ocf:rsmbd:group with name={name}")
        })?;
        let origin = before.host_of(&group.resource);
        let origin = origin.with_context(|| format!("no node serves {name}; see `crm_mon -1`"))?;
        let say = |news: &str| writeln!(io::stdout(), "{}", Escaped(news));
        if self.to.as_deref() == Some(origin) {
            return Ok(say(&format!("{name} is already on {origin}"))?);
        }
        let targets = self.targets(&before, origin)?;
        let mover = Mover::new(group)?;
        for target in &targets {
            match mover.move_to(target)?.as_deref() {
                Some(host) if host == origin => {}
                Some(host) if host == *target => {
                    mover.check_that_it_stays(target)?;
                    return Ok(say(&format!("{name} has moved from {origin} to {target}"))?);
                }
                Some(host) => bail!("{name} went to {host}, not to {target}; see `crm_mon -1`"),
                None => bail!("no node serves {name} now; see `crm_mon -1`"),
            }
        }
        bail!(
            "{name} is still on {origin}: it has failed on {}, a constraint keeps it away, or it \
             is unmanaged; see `crm_mon -1 --failcounts`",
            targets.join(" and ")
        )
    }

    /// The nodes to try, the best first.
    fn targets<'a>(&self, status: &'a Status, origin: &str) -> Result<Vec<&'a str>> {
        if let Some(name) = &self.to {
            return match status.nodes.iter().find(|it| it.name == *name) {
                Some(node) if node.takes_groups => Ok(vec![&node.name]),
                Some(node) if node.is_up => {
                    bail!("{name} is in standby or maintenance, or is stopping")
                }
                Some(_) => bail!("{name} is offline"),
                None => {
                    let names: Vec<_> = status.nodes.iter().map(|it| &*it.name).collect();
                    bail!("the cluster has no node {name}, only {}", names.join(", "))
                }
            };
        }
        let fit = status
            .nodes
            .iter()
            .filter(|it| it.takes_groups && it.name != origin);
        let mut names: Vec<_> = fit.map(|it| it.name.as_str()).collect();
        let hosts = || status.resources.values().flatten();
        names.sort_by_key(|name| hosts().filter(|host| host == name).count());
        if names.is_empty() {
            bail!("no other node can take {}; see `crm_mon -1`", self.name);
        }
        Ok(names)
    }
}

fn quoted(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;");
    format!("\"{}\"", text.replace('"', "&quot;"))
}

/// Moves one group. From its start on, signals wait until it has cleaned up.
struct Mover<'a> {
    group: &'a Definition,
    constraint: String,
    signals: SignalFd,
    deadline: Instant,
}

impl<'a> Mover<'a> {
    fn new(group: &'a Definition) -> Result<Self> {
        let signals = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]);
        signals.thread_block()?;
        Ok(Self {
            group,
            deadline: Instant::now() + MOVE_TIME,
            constraint: format!("rsmbctl-move-{}", group.unit),
            signals: SignalFd::with_flags(
                &signals,
                SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC,
            )?,
        })
    }

    /// Returns the node that serves the group afterwards.
    fn move_to(&self, target: &str) -> Result<Option<String>> {
        let host = self.prefer(target).and_then(|()| self.wait(Some(target)));
        let (id, xml) = (
            &self.constraint,
            format!("<rsc_location id={}/>", quoted(&self.constraint)),
        );
        let removed = pacemaker::run(
            "cibadmin",
            &["--delete", "--scope=constraints", "--xml-text", &xml],
        );
        let host = host?;
        removed
            .with_context(|| format!("the constraint {id} is left, and holds for 10 minutes"))?;
        Ok(host)
    }

    /// It takes the place of one that a killed command has left.
    fn prefer(&self, target: &str) -> Result<()> {
        let end = (Utc::now() + PREFERENCE_TIME).format("%F %TZ").to_string();
        let [id, rule, node_id, time_id] =
            ["", "-rule", "-node", "-time"].map(|it| quoted(&format!("{}{it}", self.constraint)));
        let [unit, target, end] = [&self.group.unit, target, &end].map(quoted);
        let xml = format!(
            "<constraints><rsc_location id={id} rsc={unit}><rule id={rule} score=\"INFINITY\">\
             <expression id={node_id} attribute=\"#uname\" operation=\"eq\" value={target}/>\
             <date_expression id={time_id} operation=\"lt\" end={end}/>\
             </rule></rsc_location></constraints>"
        );
        pacemaker::run(
            "cibadmin",
            &["--modify", "--scope=constraints", "--xml-text", &xml],
        )
        .map(drop)
    }

    /// Returns the group's node, once that is `target` or the cluster has nothing left to do.
    fn wait(&self, target: Option<&str>) -> Result<Option<String>> {
        let name = &self.group.group;
        loop {
            let has_settled = pacemaker::has_settled()?;
            if let Some(status) = pacemaker::status()? {
                let host = status.host_of(&self.group.resource);
                if has_settled || host.is_some() && host == target {
                    return Ok(host.map(Into::into));
                }
            }
            if self.signals.read_signal()?.is_some() {
                bail!("interrupted; `crm_mon -1` shows where {name} goes");
            } else if Instant::now() > self.deadline {
                bail!("the cluster is still busy after 5 minutes; `crm_mon -1` shows where {name} goes");
            }
        }
    }

    fn check_that_it_stays(&self, target: &str) -> Result<()> {
        if self.wait(None)?.as_deref() != Some(target) {
            bail!(
                "{} came to {target}, but Pacemaker has taken it away again; give {} a \
                 resource-stickiness above the scores of its location constraints",
                self.group.group,
                self.group.unit
            );
        }
        Ok(())
    }
}
