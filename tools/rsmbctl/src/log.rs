// SPDX-License-Identifier: GPL-2.0

//! The helper's log: standard error, or syslog once it has detached.
//!
//! Both block while their reader is behind. So a thread of its own writes the lines, and whoever
//! logs one waits for that only while the log keeps up.

use crate::text::Escaped;
use anyhow::{Context, Result};
use nix::syslog::{openlog, syslog, Facility, LogFlags, Severity};
use std::{
    fs::File,
    io::{self, Write},
    os::unix::{fs::OpenOptionsExt, net::UnixDatagram},
    process,
    sync::{
        atomic::{AtomicBool, AtomicUsize, Ordering},
        mpsc::{self, Receiver, Sender, SyncSender},
        OnceLock,
    },
    thread,
    time::Duration,
};

const SYSLOG: &str = "/dev/log";
const FALLBACK: &str = "/var/log/rsmbd.log";
const MAX_WAITING: usize = 1024;
const WRITE_TIME: Duration = Duration::from_millis(200);

/// A line, and whom to tell once it is written.
type Line = (String, Sender<()>);

static USES_SYSLOG: AtomicBool = AtomicBool::new(false);
static WRITER: OnceLock<SyncSender<Line>> = OnceLock::new();
/// Set when a line takes too long, until the writer has caught up.
static IS_BEHIND: AtomicBool = AtomicBool::new(false);
static DROPPED: AtomicUsize = AtomicUsize::new(0);

macro_rules! log {
    ($($argument:tt)*) => {
        $crate::log::write(&format!($($argument)*))
    };
}

pub fn write(message: &str) {
    let message = Escaped(message).to_string();
    let Some(writer) = WRITER.get() else {
        return write_now(&message);
    };
    let (written, is_written) = mpsc::channel();
    if writer.try_send((message, written)).is_err() {
        DROPPED.fetch_add(1, Ordering::Relaxed);
    } else if !IS_BEHIND.load(Ordering::Relaxed) && is_written.recv_timeout(WRITE_TIME).is_err() {
        IS_BEHIND.store(true, Ordering::Relaxed);
    }
}

/// Keeps a slow log from holding up its callers from now on.
pub fn start_writer() {
    WRITER.get_or_init(|| {
        let (writer, lines) = mpsc::sync_channel(MAX_WAITING);
        thread::spawn(move || write_lines(&lines));
        writer
    });
}

fn write_lines(lines: &Receiver<Line>) {
    while let Ok(first) = lines.recv() {
        for (message, written) in [first].into_iter().chain(lines.try_iter()) {
            write_now(&message);
            let _ = written.send(());
        }
        if let count @ 1.. = DROPPED.swap(0, Ordering::Relaxed) {
            write_now(&format!(
                "{count} lines were dropped, since the log did not keep up"
            ));
        }
        IS_BEHIND.store(false, Ordering::Relaxed);
    }
}

/// A log that cannot be written must not stop the helper, so errors are dropped.
fn write_now(message: &str) {
    if USES_SYSLOG.load(Ordering::Relaxed) {
        let _ = syslog(Severity::LOG_NOTICE, message);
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
