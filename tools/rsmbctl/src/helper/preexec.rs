// SPDX-License-Identifier: GPL-2.0

//! `root preexec`: the administrator's command that runs before a client connects to a share.

use crate::{config::script::Script, systemd, winbind};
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

/// Lifts the limits of the helper's unit, under which a command could not even make a directory.
const IN_A_UNIT_OF_ITS_OWN: [&str; 7] = [
    "systemd-run",
    // What the command leaves running, such as a FUSE daemon, has to stay.
    "--property=KillMode=process",
    "--quiet",
    "--wait",
    "--collect",
    "--expand-environment=no",
    "--description=root preexec of rsmbd",
];

/// Its errors go to the journal, or without systemd to the helper's standard error.
pub fn run(script: Script, limit: Duration) -> Result<(), Failure> {
    let mut words: Vec<String> = Vec::new();
    if systemd::is_running() {
        words.extend(IN_A_UNIT_OF_ITS_OWN.map(String::from));
        let names = script.environment.iter().map(|(name, _)| name);
        words.extend(names.map(|name| format!("--setenv={name}")));
    }
    let seconds = limit.as_secs_f32().to_string();
    words.extend(
        [
            "timeout",
            "--signal=KILL",
            &seconds,
            "sh",
            "-c",
            &script.line,
        ]
        .map(String::from),
    );
    let run = || {
        Command::new(&words[0])
            .args(&words[1..])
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
