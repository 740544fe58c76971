// SPDX-License-Identifier: GPL-2.0

//! The helper's log: standard error, or syslog once it has detached.

use crate::text::Escaped;
use anyhow::{Context, Result};
use std::{
    fs::File,
    io::{self, Write},
    os::unix::{fs::OpenOptionsExt, net::UnixDatagram},
    process,
    sync::OnceLock,
};

const SYSLOG: &str = "/dev/log";
const FALLBACK: &str = "/var/log/rsmbd.log";
/// Facility daemon, severity notice.
const PRIORITY: u8 = (3 << 3) | 5;

static SYSLOG_SOCKET: OnceLock<UnixDatagram> = OnceLock::new();

macro_rules! log {
    ($($argument:tt)*) => {
        $crate::log::write(&format!($($argument)*))
    };
}

/// A log that cannot be written must not stop the helper, so errors are dropped.
pub fn write(message: &str) {
    let line = format!("rsmbctl[{}]: {}\n", process::id(), Escaped(message));
    let _ = match SYSLOG_SOCKET.get() {
        Some(socket) => socket.send_to(format!("<{PRIORITY}>{line}").as_bytes(), SYSLOG),
        None => io::stderr().write(line.as_bytes()),
    };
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
    if has_syslog {
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        SYSLOG_SOCKET.get_or_init(|| socket);
    }
    Ok(())
}
