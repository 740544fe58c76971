// SPDX-License-Identifier: GPL-2.0

//! `root preexec`: the administrator's command that runs before a client connects to a share.

use crate::{config::script::Script, winbind};
use std::{
    process::{Command, Stdio},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

/// Commands that hang must leave the helper threads for logons and other shares.
const MAX_RUNNING: usize = 16;

static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// Why a command did not succeed.
pub enum Failure {
    /// It was not started, since too many are running.
    Busy,
    Failed(String),
}

/// Its errors go to the helper's standard error.
pub fn run(script: Script, limit: Duration) -> Result<(), Failure> {
    let run = || {
        Command::new("timeout")
            .args(["--signal=KILL", &limit.as_secs_f32().to_string()])
            .args(["sh", "-c", &script.line])
            .envs(script.environment)
            .env_remove(winbind::OFF_SWITCH)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .status()
    };
    let outcome = (RUNNING.fetch_add(1, Relaxed) < MAX_RUNNING).then(run);
    RUNNING.fetch_sub(1, Relaxed);
    match outcome.ok_or(Failure::Busy)? {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(Failure::Failed(status.to_string())),
        Err(error) => Err(Failure::Failed(error.to_string())),
    }
}
