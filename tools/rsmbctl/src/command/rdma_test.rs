// SPDX-License-Identifier: GPL-2.0

//! `rsmbctl rdma test`: its arguments, and its report for a terminal or as JSON.

use super::{password, rdma, table};
use crate::{
    auth::initiator::Credentials,
    client::Protection,
    kernel::adapter::{self, Port, Symptom},
    rdma_test::{
        self,
        report::{Findings, PathFindings, Rate},
        steps::{Outcome, Record, Steps},
        target::{Target, MAX_NAME},
        Plan,
    },
    text::Escaped,
    VERSION,
};
use anyhow::{bail, Result};
use clap::{value_parser, Args};
use nix::sys::utsname::uname;
use serde::Serialize;
use std::{
    io::{self, Write},
    net::IpAddr,
    path::Path,
    time::Duration,
};

#[derive(Args)]
pub struct Test {
    /// A share, or a directory in one, where the user may create a file
    #[arg(value_name = "//SERVER/SHARE")]
    target: Target,
    /// The SMB user, as NAME or DOMAIN\NAME
    #[arg(long, value_name = "NAME")]
    user: String,
    /// Read the password from the first line of standard input
    #[arg(long)]
    password_stdin: bool,
    /// Test this RDMA address instead of those that the server advertises; may be repeated
    #[arg(long)]
    address: Vec<IpAddr>,
    /// The server's TCP port
    #[arg(long, default_value_t = 445)]
    port: u16,
    /// Sign, even if the server does not require it
    #[arg(long)]
    sign: bool,
    /// Encrypt, even if the server does not require it
    #[arg(long, conflicts_with = "sign")]
    encrypt: bool,
    /// How long to measure each direction; a quarter of the time limit at most
    #[arg(long, value_name = "SECONDS", default_value_t = 3)]
    duration: u16,
    /// The limit on the whole test, of which each step gets a part
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = value_parser!(u16).range(1..))]
    time_limit: u16,
    /// Print one report in JSON, with all that a bug report needs and no secret
    #[arg(long)]
    json: bool,
}

/// This machine.
#[derive(Serialize)]
struct Client {
    rsmbctl: &'static str,
    kernel: String,
    architecture: &'static str,
    adapters_before: Vec<Port>,
    adapters_after: Vec<Port>,
    symptoms: Vec<PortSymptom>,
}

/// A counter of loss or congestion that rose during the test.
#[derive(Serialize)]
struct PortSymptom {
    device: String,
    port: u32,
    #[serde(flatten)]
    symptom: Symptom,
}

/// What `rsmbctl rdma test --json` prints.
#[derive(Serialize)]
struct Report<'a> {
    passed: bool,
    started: String,
    target: &'a Target,
    steps: &'a [Record],
    #[serde(flatten)]
    findings: Findings,
    client: Client,
    /// What `rsmbctl rdma` says, if a server runs on this machine.
    local_server: Option<rdma::Report>,
}

impl Test {
    /// `json` is the option of `rsmbctl rdma`, which counts too.
    pub fn run(self, json: bool) -> Result<()> {
        let (json, limit) = (
            json || self.json,
            Duration::from_secs(self.time_limit.into()),
        );
        let plan = self.into_plan()?;
        let (started, before) = (chrono::Utc::now().to_rfc3339(), adapter::ports());
        let mut steps = Steps::new(limit, if json { |_| () } else { print_step });
        let findings = rdma_test::run(&plan, &mut steps);
        let report = Report {
            passed: steps.first_failure().is_none(),
            started,
            target: &plan.target,
            steps: &steps.records,
            findings,
            client: Client::describe(before)?,
            local_server: local_server(),
        };
        let printed = if json {
            table::print_json(&report)
        } else {
            report.print()
        };
        if let Some(Record {
            step,
            address,
            diagnosis: Some(diagnosis),
            ..
        }) = steps.first_failure()
        {
            let place = address.map(|it| format!(" for {it}")).unwrap_or_default();
            bail!(
                "the step \"{step}\" failed{place}: {}\nCheck {}.",
                diagnosis.cause,
                diagnosis.check
            );
        }
        printed
    }

    fn into_plan(self) -> Result<Plan> {
        // It would go to the server as a name, and from there to the log.
        if self.user.contains('%') {
            bail!("--user takes no password; it is asked for, or read with --password-stdin");
        }
        if self.user.is_empty() || self.user.len() > MAX_NAME {
            bail!("--user needs a name of 1 to {MAX_NAME} bytes");
        }
        let password = if self.password_stdin {
            password::from_stdin()?
        } else {
            password::ask(&format!("SMB password of {}: ", Escaped(&self.user)))?
        };
        let protection = if self.encrypt {
            Protection::Encrypted
        } else if self.sign {
            Protection::Signed
        } else {
            Protection::Plain
        };
        Ok(Plan {
            target: self.target,
            port: self.port,
            credentials: Credentials::new(&self.user, &password),
            addresses: self.address,
            protection,
            duration: Duration::from_secs(self.duration.into()),
        })
    }
}

/// Asking for a module that is not loaded would load it.
fn local_server() -> Option<rdma::Report> {
    let is_loaded = Path::new("/sys/module/rsmbd").exists();
    is_loaded.then(|| rdma::report().ok())?
}

impl Client {
    fn describe(adapters_before: Vec<Port>) -> Result<Self> {
        let (adapters_after, mut symptoms) = (adapter::ports(), Vec::new());
        for after in &adapters_after {
            let is_same = |it: &&Port| (&it.device, it.port) == (&after.device, after.port);
            let Some(before) = adapters_before.iter().find(is_same) else {
                continue;
            };
            let mut rise = after.details.counters.clone();
            for (name, value) in &mut rise {
                *value = value.saturating_sub(*before.details.counters.get(name).unwrap_or(value));
            }
            symptoms.extend(
                adapter::symptoms(&rise)
                    .into_iter()
                    .map(|symptom| PortSymptom {
                        device: after.device.clone(),
                        port: after.port,
                        symptom,
                    }),
            );
        }
        Ok(Self {
            rsmbctl: VERSION,
            kernel: uname()?.release().to_string_lossy().into(),
            architecture: std::env::consts::ARCH,
            adapters_before,
            adapters_after,
            symptoms,
        })
    }
}

/// A reader that has gone is noticed at the end, once the file is deleted.
fn print_step(record: &Record) {
    let result = match record.result {
        Outcome::Ok => "ok",
        Outcome::Skipped => "skipped",
        Outcome::Failed => "FAILED",
    };
    let place = record
        .address
        .map(|it| format!("{it}: "))
        .unwrap_or_default();
    let Record {
        step,
        seconds,
        description,
        ..
    } = record;
    let mut lines = format!("{result:7}  {step:10} {seconds:6.2} s  {place}{description}\n");
    if let Some(diagnosis) = &record.diagnosis {
        lines += &format!("{:9}{}\n", "", Escaped(&diagnosis.cause));
    }
    let _ = io::stdout().write_all(lines.as_bytes());
}

fn describe_rate(rate: &Rate) -> String {
    let bytes = rate.bytes_per_second as f64;
    format!(
        "{:.1} MB/s ({:.2} Gb/s), with {} requests of {} KiB in flight",
        bytes / 1e6,
        bytes * 8. / 1e9,
        rate.requests_in_flight,
        rate.request_size >> 10
    )
}

impl Report<'_> {
    fn print(&self) -> Result<()> {
        let mut out = io::stdout().lock();
        let protection = match self.findings.protection {
            Some(Protection::Encrypted) => "encrypted",
            Some(Protection::Signed) => "signed",
            _ => "neither signed nor encrypted",
        };
        for path in self.findings.paths.iter().filter(|path| path.passed) {
            let PathFindings {
                local: Some(local),
                write: Some(write),
                read: Some(read),
                largest_io: Some(largest),
                ..
            } = path
            else {
                continue;
            };
            let (from, device) = (Escaped(&local.address), Escaped(&local.device));
            writeln!(
                out,
                "\nRDMA works from {from} ({device}) to {}, port {}.",
                path.address, local.server_port
            )?;
            writeln!(out, "  checked  1 to {largest} bytes, {protection}")?;
            writeln!(out, "  write    {}", describe_rate(write))?;
            writeln!(out, "  read     {}", describe_rate(read))?;
            if path.short_of_locked_memory {
                writeln!(
                    out,
                    "  `ulimit -l` held the test back: raise it to 32768, or run as root."
                )?;
            }
        }
        if !self.client.symptoms.is_empty() {
            writeln!(out, "\nDuring the test, this machine counted:")?;
        }
        for PortSymptom {
            device,
            port,
            symptom,
        } in &self.client.symptoms
        {
            let (device, counter) = (Escaped(device), Escaped(&symptom.counter));
            writeln!(
                out,
                "  {device}/{port}: {} {counter}: {}",
                symptom.value, symptom.meaning
            )?;
        }
        Ok(())
    }
}
