// SPDX-License-Identifier: GPL-2.0

//! `rsmbctl top`: rates, and where the time goes.

use super::table::{self, row, Row};
use crate::kernel::{
    records::{Connection, Counters, Id, Session, ShareUsage},
    Kernel,
};
use anyhow::Result;
use clap::Args;
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    io::{self, IsTerminal, Write},
    net::IpAddr,
    thread,
    time::{Duration, Instant},
};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Args)]
pub struct Top {
    /// The time between updates
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    interval: Duration,
    /// Stop after this many updates
    #[arg(long, value_name = "N")]
    count: Option<u64>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (0.1..=86400.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("give from 0.1 to 86400 seconds")
}

/// The counters at one moment.
struct Sample {
    time: Instant,
    total: Counters,
    shares: BTreeMap<String, Counters>,
    connections: BTreeMap<Id, Connection>,
    sessions: Vec<Session>,
}

impl Sample {
    fn take(kernel: &Kernel) -> Result<Self> {
        let (shares, connections) = (kernel.list::<ShareUsage>()?, kernel.list::<Connection>()?);
        Ok(Self {
            time: Instant::now(),
            total: kernel.running_server()?.counters,
            shares: shares
                .into_iter()
                .map(|share| (share.name, share.counters))
                .collect(),
            connections: connections.into_iter().map(|one| (one.id, one)).collect(),
            sessions: kernel.list()?,
        })
    }

    /// A client is an address, with all of its connections.
    fn clients_since(&self, earlier: &Self) -> Vec<(String, Work)> {
        let mut clients = BTreeMap::<IpAddr, (BTreeSet<&str>, Work)>::new();
        for (id, connection) in &self.connections {
            let (users, work) = clients.entry(connection.peer.address).or_default();
            let sessions = self
                .sessions
                .iter()
                .filter(|session| session.channels.contains(id));
            users.extend(sessions.map(Session::user));
            work.add(
                &connection.counters,
                earlier.connections.get(id).map(|one| &one.counters),
            );
        }
        let named = clients.into_iter().map(|(address, (users, work))| {
            (
                format!("{address} {}", Vec::from_iter(users).join(",")),
                work,
            )
        });
        named.collect()
    }

    fn print_since(&self, earlier: &Self) -> io::Result<()> {
        let print = |title, mut rows: Vec<(String, Work)>| {
            rows.sort_by_key(|(_, work)| Reverse(work.of("request_nanoseconds") as u64));
            let rows = rows
                .iter()
                .map(|(name, work)| work.row(name, self.time - earlier.time));
            table::print(title, rows)
        };
        let shares = self
            .shares
            .iter()
            .map(|(name, now)| (name.clone(), Work::between(now, earlier.shares.get(name))));
        let total = Work::between(&self.total, Some(&earlier.total));
        print("Server", vec![("all".into(), total)])?;
        print("Shares", shares.collect())?;
        print("Clients", self.clients_since(earlier))
    }
}

/// By how much counters have grown.
#[derive(Default)]
struct Work(Counters);

impl Work {
    fn between(now: &Counters, before: Option<&Counters>) -> Self {
        let mut work = Self::default();
        work.add(now, before);
        work
    }

    fn add(&mut self, now: &Counters, before: Option<&Counters>) {
        for (name, value) in now {
            let start = before.and_then(|before| before.get(name)).unwrap_or(&0);
            *self.0.entry(name.clone()).or_default() += value.saturating_sub(*start);
        }
    }

    /// Bytes have a counter for each way that they can take, and those share a prefix.
    fn of(&self, prefix: &str) -> f64 {
        let matching = self.0.iter().filter(|(name, _)| name.starts_with(prefix));
        matching.map(|(_, value)| value).sum::<u64>() as f64
    }

    fn row(&self, name: &str, elapsed: Duration) -> Row {
        let rate = |name, unit: f64| format!("{:.1}", self.of(name) / unit / elapsed.as_secs_f64());
        let ratio = |part: f64, whole: f64, show: fn(f64) -> String| {
            table::or_dash((whole > 0.0).then(|| show(part / whole)))
        };
        let latency = ratio(self.of("request_nanoseconds"), self.of("requests"), |ns| {
            format!("{:.3}", ns / 1e6)
        });
        let parts = [
            "storage_nanoseconds",
            "network_nanoseconds",
            "crypto_nanoseconds",
        ]
        .map(|name| self.of(name));
        let [storage, network, crypto] = parts.map(|part| {
            ratio(part, parts.iter().sum(), |share| {
                format!("{:.0}%", share * 100.0)
            })
        });
        row![
            "NAME": name,
            "READ MB/s": rate("read_bytes", 1e6),
            "WRITE MB/s": rate("write_bytes", 1e6),
            "REQUESTS/s": rate("requests", 1.0),
            "LATENCY ms": latency,
            "STORAGE": storage,
            "NETWORK": network,
            "CRYPTO": crypto,
        ]
    }
}

impl Top {
    pub fn run(self) -> Result<()> {
        let kernel = Kernel::connect()?;
        let mut earlier = Sample::take(&kernel)?;
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            thread::sleep(self.interval);
            let now = Sample::take(&kernel)?;
            if io::stdout().is_terminal() {
                write!(io::stdout(), "{CLEAR_SCREEN}")?;
            }
            now.print_since(&earlier)?;
            earlier = now;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_counters_into_rates_and_shares() {
        let counters = |scale: u64| {
            let values = [
                ("read_bytes_tcp_copied", 4_000_000),
                ("read_bytes_rdma_inline", 1_000_000),
                ("requests", 10),
                ("request_nanoseconds", 25_000_000),
                ("storage_nanoseconds", 3),
                ("network_nanoseconds", 1),
            ];
            values
                .map(|(name, value)| (name.to_string(), value * scale))
                .into()
        };
        let row = |now, before| {
            let work = Work::between(&counters(now), Some(&counters(before)));
            let cells = work.row("s", Duration::from_secs(2)).into_iter();
            cells.map(|(_, text)| text).collect::<Vec<_>>()
        };
        assert_eq!(
            row(3, 2),
            ["s", "2.5", "0.0", "5.0", "2.500", "75%", "25%", "0%"]
        );
        assert_eq!(row(1, 2), ["s", "0.0", "0.0", "0.0", "-", "-", "-", "-"]);
    }
}
