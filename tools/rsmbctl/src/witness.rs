// SPDX-License-Identifier: GPL-2.0

//! The witness service (MS-SWN), which tells clients when their cluster group has moved.
//!
//! `listener` runs a thread for each connection. Its `session` answers calls with `methods`, which
//! work on the `state` that all threads share. No thread waits for I/O while it has that locked.

mod listener;
mod methods;
mod network;
mod registry;
#[cfg(any(test, feature = "fuzz"))]
pub mod samples;
mod session;
mod state;
#[cfg(test)]
mod tests;

use crate::{
    auth::throttle::Throttle,
    expiring::lock,
    pacemaker::watch::{Cluster, Observer, Watch},
    policy::Policy,
    rpc::epmapper,
};
use listener::Listener;
pub use registry::Summary;
use serde::{Deserialize, Serialize};
use state::State;
use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::{Arc, Mutex},
    time::Instant,
};

/// What `rsmbctl witness` shows.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub ports: Vec<u16>,
    pub problems: Vec<String>,
    pub registrations: Vec<Summary>,
}

/// What runs while the configuration has a group.
#[derive(Default)]
struct Running {
    /// For each port, its listener or why there is none.
    ports: BTreeMap<u16, Result<Listener, String>>,
    watch: Option<Watch>,
}

impl Running {
    fn problems(&self) -> impl Iterator<Item = String> + '_ {
        let all = self.ports.values();
        all.filter_map(|it| it.as_ref().err().cloned())
    }
}

/// The helper's handle on the service. `running` is locked before `state`.
pub struct Witness {
    running: Mutex<Running>,
    state: Arc<Mutex<State>>,
    throttle: Arc<Throttle>,
}

impl Witness {
    /// It does nothing before [`Self::configure`].
    pub fn new(policy: Arc<Policy>, throttle: Arc<Throttle>) -> Self {
        Self {
            running: Mutex::default(),
            state: Arc::new(Mutex::new(State::new(policy, network::resolve))),
            throttle,
        }
    }

    /// Starts, changes or ends the service, and returns warnings. Files are served in any case.
    pub fn configure(&self, policy: Arc<Policy>) -> String {
        let port = policy.config.global.witness_port.0 as u16;
        let is_wanted = port != 0 && !policy.config.groups().is_empty();
        let running = &mut *lock(&self.running);
        lock(&self.state).set_policy(policy);
        if !is_wanted {
            self.end(running);
            return String::new();
        }
        let wanted = [epmapper::PORT, port];
        let earlier: Vec<_> = running.problems().collect();
        (running.ports).retain(|port, it| wanted.contains(port) && it.is_ok());
        for port in wanted {
            let open = || Listener::open(port, self.state.clone(), self.throttle.clone());
            running.ports.entry(port).or_insert_with(open);
        }
        let problems: Vec<_> = running.problems().collect();
        lock(&self.state).port = problems.is_empty().then_some(port);
        if running.watch.is_none() {
            lock(&self.state).problem = Some("the witness has not yet heard from Pacemaker".into());
            running.watch = Some(Watch::start(self.state.clone()));
        }
        for problem in problems.iter().filter(|it| !earlier.contains(it)) {
            log!("{problem}");
        }
        let warnings = problems.into_iter().map(|it| format!("warning: {it}\n"));
        warnings.collect()
    }

    pub fn stop(&self) {
        self.end(&mut lock(&self.running));
    }

    fn end(&self, running: &mut Running) {
        *running = Running::default();
        lock(&self.state).end();
    }

    /// Takes note that this node has begun or ceased to serve a group.
    pub fn set_served(&self, group: &str, is_served: bool) {
        lock(&self.state).set_served(group, is_served, Instant::now());
    }

    pub fn report(&self) -> Report {
        let running = lock(&self.running);
        let open = running.ports.iter().filter(|(_, it)| it.is_ok());
        let state = &mut *lock(&self.state);
        Report {
            ports: open.map(|(&port, _)| port).collect(),
            problems: running.problems().chain(state.problem.clone()).collect(),
            registrations: state.registry.summaries(Instant::now()),
        }
    }
}

impl Observer for Arc<Mutex<State>> {
    fn addresses(&self) -> Vec<IpAddr> {
        let (policy, port) = {
            let state = lock(self);
            (state.policy.clone(), state.port)
        };
        port.map_or(Vec::new(), |_| network::own_addresses(&policy.config))
    }

    fn update(&self, cluster: anyhow::Result<Cluster>) {
        let problem = cluster.as_ref().err();
        let problem = problem.map(|it| format!("the witness does not see the cluster: {it:#}"));
        let mut state = lock(self);
        state.set_cluster(cluster.ok(), Instant::now());
        let earlier = std::mem::replace(&mut state.problem, problem.clone());
        drop(state);
        if problem != earlier {
            let line = problem.as_deref();
            log!("{}", line.unwrap_or("the witness sees the cluster"));
        }
    }
}
