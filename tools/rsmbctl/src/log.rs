// SPDX-License-Identifier: GPL-2.0

//! The helper's log: standard error, or syslog once it has detached.

use crate::text::Escaped;
use anyhow::{Context, Result};
use nix::syslog::{openlog, syslog, Facility, LogFlags, Severity};
use std::{
    fs::File,
    io::{self, Write},
    os::unix::{fs::OpenOptionsExt, net::UnixDatagram},
    process,
    sync::atomic::{AtomicBool, Ordering},
};

const SYSLOG: &str = "/dev/log";
const FALLBACK: &str = "/var/log/rsmbd.log";

static USES_SYSLOG: AtomicBool = AtomicBool::new(false);

macro_rules! log {
    ($($argument:tt)*) => {
        $crate::log::write(&format!($($argument)*))
    };
}

/// A log that cannot be written must not stop the helper, so errors are dropped.
pub fn write(message: &str) {
    let message = Escaped(message).to_string();
    if USES_SYSLOG.load(Ordering::Relaxed) {
        let _ = syslog(Severity::LOG_NOTICE, &message);
    } else {
        let line = format!("rsmbctl[{}]: {message}\n", process::id());
        let _ = io::stderr().write_all(line.as_bytes());
    }
}

/// Lets go of the terminal, for syslog or, on a machine without one, for a file.
pub fn detach() -> Result<()> {
    let has_syslog = UnixDatagram::unbound()?.connect(SYSLOG).is_ok();
    let path = if has_syslog { "/dev/null" } else { FALLBACK };
    let file = File::options()
        .append(true)
        .create(true)
        .mode(0o640)
        .open(path);
    nix::unistd::dup2_stderr(file.with_context(|| format!("cannot open the log {path}"))?)?;
    openlog(Some(c"rsmbctl"), LogFlags::LOG_PID, Facility::LOG_DAEMON)?;
    USES_SYSLOG.store(has_syslog, Ordering::Relaxed);
    Ok(())
}
