// SPDX-License-Identifier: GPL-2.0

//! Writes a record to the journal, or else to syslog, or else to a file. It may block for any time.

use super::record::Record;
use crate::config::Value;
use anyhow::{anyhow, Context, Result};
use libsystemd::logging::{journal_send, Priority};
use nix::libc;
use std::{collections::BTreeMap, fs::File, io::Write, os::unix::fs::OpenOptionsExt, process};
use syslog::{Formatter3164, LogFormat, Severity};

/// Samba's, by which syslog's rules pick the records.
const IDENTIFIER: &str = "smbd_audit";
const FILE: &str = "/var/log/rsmbd-audit.log";

fn priority(record: &Record) -> (Priority, Severity) {
    match record.label.priority.0 {
        1 => (Priority::Alert, Severity::LOG_ALERT),
        2 => (Priority::Critical, Severity::LOG_CRIT),
        3 => (Priority::Error, Severity::LOG_ERR),
        4 => (Priority::Warning, Severity::LOG_WARNING),
        6 => (Priority::Info, Severity::LOG_INFO),
        7 => (Priority::Debug, Severity::LOG_DEBUG),
        _ => (Priority::Notice, Severity::LOG_NOTICE),
    }
}

fn to_journal(record: &Record) -> Result<()> {
    let facility = record.label.facility.0.to_string();
    let own = record
        .fields
        .iter()
        .map(|(name, value)| (*name, value.as_str()));
    let fields = own.chain([
        ("SYSLOG_IDENTIFIER", IDENTIFIER),
        ("SYSLOG_FACILITY", &facility),
    ]);
    Ok(journal_send(priority(record).0, &record.message, fields)?)
}

fn to_syslog(record: &Record) -> Result<()> {
    let formatter = Formatter3164 {
        facility: record.label.facility.show().parse().unwrap_or_default(),
        hostname: None,
        process: IDENTIFIER.into(),
        pid: process::id(),
    };
    let mut logger = syslog::unix(formatter).map_err(|error| anyhow!("{error}"))?;
    let sent = (logger.formatter).format(&mut logger.backend, priority(record).1, &record.message);
    sent.map_err(|error| anyhow!("{error}"))
}

/// The file is opened for each record, so that it can be rotated at any time.
fn to_file(record: &Record) -> Result<()> {
    let mut fields: BTreeMap<_, _> = record.fields.iter().map(|(name, it)| (*name, it)).collect();
    fields.insert("MESSAGE", &record.message);
    let line = serde_json::to_string(&fields)? + "\n";
    let mut file = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(libc::O_NOFOLLOW)
        .open(FILE)?;
    let len = file.metadata()?.len();
    // Half a line would spoil the next one too.
    Ok(file
        .write_all(line.as_bytes())
        .inspect_err(|_| drop(file.set_len(len)))?)
}

pub fn write(record: &Record) -> Result<()> {
    if record.label.uses_syslog && to_journal(record).or_else(|_| to_syslog(record)).is_ok() {
        return Ok(());
    }
    to_file(record).with_context(|| format!("cannot write {FILE}"))
}
