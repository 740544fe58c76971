// SPDX-License-Identifier: GPL-2.0

//! The steps of the test, their time limits, and the record of how each went.

use super::advice::{self, Diagnosis};
use crate::client::{Deadline, Fault};
use serde::Serialize;
use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

/// A part of the test that passes or fails by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Devices,
    Tcp,
    Negotiate,
    Logon,
    Share,
    Interfaces,
    Create,
    Address,
    Route,
    Connect,
    SmbDirect,
    Bind,
    Memory,
    Messages,
    Write,
    Read,
    Invalidate,
    WriteRate,
    ReadRate,
    Close,
}

impl Step {
    /// Its name, and what it does.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Devices => ("devices", "find this machine's RDMA devices"),
            Self::Tcp => ("tcp", "connect over TCP"),
            Self::Negotiate => ("negotiate", "negotiate SMB 3.1.1 with multichannel"),
            Self::Logon => ("logon", "log on"),
            Self::Share => ("share", "connect to the share"),
            Self::Interfaces => ("interfaces", "ask for the server's RDMA addresses"),
            Self::Create => ("create", "create a temporary file"),
            Self::Address => ("address", "resolve the RDMA address"),
            Self::Route => ("route", "resolve the RDMA route"),
            Self::Connect => ("connect", "connect by RDMA"),
            Self::SmbDirect => ("smb-direct", "negotiate SMB Direct"),
            Self::Bind => ("bind", "bind the RDMA channel to the session"),
            Self::Memory => ("memory", "register memory"),
            Self::Messages => ("messages", "write and read inside messages"),
            Self::Write => ("write", "write by RDMA, and check the file over TCP"),
            Self::Read => ("read", "read by RDMA, and check the data"),
            Self::Invalidate => ("invalidate", "write and read with remote invalidation"),
            Self::WriteRate => ("write-rate", "measure writes"),
            Self::ReadRate => ("read-rate", "measure reads"),
            Self::Close => ("close", "delete the temporary file"),
        }
    }

    /// Its limit, as a part of the limit on the whole test.
    fn part_of_time(self) -> f64 {
        match self {
            Self::WriteRate | Self::ReadRate => 1. / 3.,
            Self::Logon | Self::Messages | Self::Write | Self::Read => 1. / 6.,
            _ => 1. / 12.,
        }
    }
}

/// A fault, and the transfer that it struck.
pub struct Failure {
    pub fault: Fault,
    pub transfer: Option<String>,
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self {
            fault,
            transfer: None,
        }
    }
}

/// The result of a step.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Ok,
    Skipped,
    Failed,
}

/// How one step went.
#[derive(Serialize)]
pub struct Record {
    pub step: &'static str,
    pub description: &'static str,
    /// The server's RDMA address, for the steps that are done for each.
    pub address: Option<IpAddr>,
    pub result: Outcome,
    pub seconds: f64,
    #[serde(flatten)]
    pub diagnosis: Option<Diagnosis>,
}

/// Runs steps, each within its own limit and that of the whole.
pub struct Steps {
    pub records: Vec<Record>,
    pub(super) address: Option<IpAddr>,
    deadline: Deadline,
    start: Instant,
    limit: Duration,
    observer: fn(&Record),
}

impl Steps {
    /// `observer` sees each step as it ends.
    pub fn new(limit: Duration, observer: fn(&Record)) -> Self {
        Self {
            records: Vec::new(),
            address: None,
            deadline: Deadline::after(limit),
            start: Instant::now(),
            limit,
            observer,
        }
    }

    /// For all steps but the last, whose time is kept back, with some for the report.
    pub(super) fn time_left(&self) -> Duration {
        (self.limit * 7 / 8).saturating_sub(self.start.elapsed())
    }

    /// `None` if the step failed.
    pub(super) fn run<T>(
        &mut self,
        step: Step,
        work: impl FnOnce(&Deadline) -> Result<T, Failure>,
    ) -> Option<T> {
        self.run_or_skip(step, |_| false, work).ok()
    }

    /// A step with a fault that `is_excused` is skipped, and does not fail the test.
    pub(super) fn run_or_skip<T>(
        &mut self,
        step: Step,
        is_excused: impl FnOnce(&Fault) -> bool,
        work: impl FnOnce(&Deadline) -> Result<T, Failure>,
    ) -> Result<T, Outcome> {
        let (start, own) = (Instant::now(), self.limit.mul_f64(step.part_of_time()));
        let limit = if step == Step::Close {
            own
        } else {
            own.min(self.time_left())
        };
        self.deadline.set(start + limit);
        let mut diagnosis = None;
        let outcome = work(&self.deadline).map_err(|mut failure| {
            if matches!(failure.fault, Fault::Timeout) && limit < own {
                failure.fault = advice::out_of_time();
            }
            diagnosis = Some(advice::diagnose(step, &failure, limit));
            if is_excused(&failure.fault) {
                Outcome::Skipped
            } else {
                Outcome::Failed
            }
        });
        let (name, description) = step.words();
        let record = Record {
            step: name,
            description,
            address: self.address,
            result: outcome.as_ref().err().copied().unwrap_or(Outcome::Ok),
            seconds: start.elapsed().as_micros() as f64 / 1e6,
            diagnosis,
        };
        (self.observer)(&record);
        self.records.push(record);
        outcome
    }

    pub fn first_failure(&self) -> Option<&Record> {
        self.records.iter().find(|it| it.result == Outcome::Failed)
    }
}
