// SPDX-License-Identifier: GPL-2.0

//! `rsmbctl metrics`: the text format of Prometheus.

use crate::{
    kernel::{
        rdma::{Address, Port},
        records::{Connection, Counters, Open, Session, ShareUsage},
        Kernel,
    },
    text::Escaped,
};
use anyhow::Result;
use std::{
    collections::BTreeMap,
    io::{self, Write},
};

/// The samples of each metric, by its name, since they have to stand together.
#[derive(Default)]
struct Metrics(BTreeMap<String, Vec<String>>);

impl Metrics {
    fn add(&mut self, name: &str, labels: &[(&str, &str)], value: impl ToString) {
        let label = |(name, value): &(&str, &str)| {
            let value = Escaped(value)
                .to_string()
                .replace('\\', r"\\")
                .replace('"', r#"\""#);
            format!("{name}=\"{value}\"")
        };
        let labels: Vec<_> = labels.iter().map(label).collect();
        let labels = if labels.is_empty() {
            String::new()
        } else {
            format!("{{{}}}", labels.join(","))
        };
        self.0
            .entry(format!("rsmbd_{name}"))
            .or_default()
            .push(format!("{labels} {}", value.to_string()));
    }

    fn counters(&mut self, prefix: &str, labels: &[(&str, &str)], counters: &Counters) {
        for (name, &value) in counters {
            match name.strip_suffix("_nanoseconds") {
                Some(name) => self.add(
                    &format!("{prefix}{name}_seconds_total"),
                    labels,
                    value as f64 / 1e9,
                ),
                None => self.add(&format!("{prefix}{name}_total"), labels, value),
            }
        }
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        for (name, samples) in &self.0 {
            let kind = if name.ends_with("_total") {
                "counter"
            } else {
                "gauge"
            };
            writeln!(out, "# TYPE {name} {kind}")?;
            samples
                .iter()
                .try_for_each(|sample| writeln!(out, "{name}{sample}"))?;
        }
        Ok(())
    }

    fn of_running_server(&mut self, kernel: &Kernel) -> Result<()> {
        let connections = kernel.list::<Connection>()?;
        for transport in ["tcp", "rdma"] {
            let open = connections.iter().filter(|one| one.transport == transport);
            self.add(
                "open_connections",
                &[("transport", transport)],
                open.count(),
            );
        }
        self.add("open_sessions", &[], kernel.list::<Session>()?.len());
        self.add("open_files", &[], kernel.list::<Open>()?.len());
        let addresses = kernel.list::<Address>()?.into_iter();
        self.add(
            "rdma_addresses",
            &[],
            addresses.filter(|it| it.rdma).count(),
        );
        for port in kernel.list::<Port>()? {
            let number = port.port.to_string();
            let labels = [("device", port.device.as_str()), ("port", &number)];
            self.add("rdma_port_failures_total", &labels, port.failures);
        }
        for share in kernel.list::<ShareUsage>()? {
            let labels = [("share", share.name.as_str())];
            self.add("share_trees", &labels, share.trees);
            self.counters("share_", &labels, &share.counters);
        }
        Ok(())
    }
}

pub fn metrics() -> Result<()> {
    let kernel = Kernel::connect()?;
    let (server, mut metrics) = (kernel.server()?, Metrics::default());
    metrics.add("info", &[("version", &server.version)], 1);
    metrics.add("up", &[], u8::from(server.running));
    metrics.add("helper_up", &[], u8::from(server.helper_pid.is_some()));
    if server.running {
        metrics.counters("", &[], &server.counters);
        metrics.of_running_server(&kernel)?;
    }
    Ok(metrics.write(&mut io::stdout().lock())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_labels_and_counts_in_seconds() {
        let (mut metrics, mut text) = (Metrics::default(), Vec::new());
        metrics.counters(
            "share_",
            &[("share", "a\"\n")],
            &[("storage_nanoseconds".into(), 1_500_000_000)].into(),
        );
        metrics.write(&mut text).unwrap();
        let expected = "# TYPE rsmbd_share_storage_seconds_total counter\n\
                        rsmbd_share_storage_seconds_total{share=\"a\\\"\\\\u{a}\"} 1.5\n";
        assert_eq!(String::from_utf8(text).unwrap(), expected);
    }
}
