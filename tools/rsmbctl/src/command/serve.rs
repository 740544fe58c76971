// SPDX-License-Identifier: GPL-2.0

//! Starting, reloading and stopping.

use crate::{
    helper::{
        control::{self, Request},
        Helper,
    },
    kernel::Kernel,
    log,
};
use anyhow::{bail, Context, Result};
use nix::unistd;
use std::{
    env,
    fs::{self, File},
    io::{self, Read, Write},
    path::Path,
    process::{self, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

const EXIT_TIME: Duration = Duration::from_secs(10);

pub fn serve(config: &Path, accounts: &Path) -> Result<()> {
    let helper = Helper::start(config, accounts)?;
    sd_notify::notify(false, &[sd_notify::NotifyState::Ready])?;
    helper.run()
}

/// Runs `serve_detached` in a new process, and returns once that says that it listens.
pub fn detach(config: &Path, accounts: &Path) -> Result<()> {
    let mut command = Command::new(env::current_exe()?);
    command
        .args(["serve", "--detached", "--config"])
        .arg(config)
        .arg("--accounts")
        .arg(accounts);
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()?;
    let pipe = child.stdout.take();
    if pipe.is_some_and(|mut pipe| pipe.read_exact(&mut [0]).is_ok()) {
        return Ok(());
    }
    let status = child.wait()?;
    // With an exit code, it has said why itself.
    let ended = || format!("the helper ended with {status}");
    process::exit(status.code().with_context(ended)?)
}

pub fn serve_detached(config: &Path, accounts: &Path) -> Result<()> {
    unistd::setsid()?;
    let helper = Helper::start(config, accounts)?;
    log::detach()?;
    // The server goes on even if whoever started it has gone.
    let _ = io::stdout().write_all(b"\n");
    unistd::dup2_stdout(File::options().write(true).open("/dev/null")?)?;
    helper.run()
}

pub fn reload() -> Result<()> {
    let warnings = control::send(Request::Reload)?;
    eprint!(
        "{}",
        warnings.context("no helper is running; start one with `rsmbctl serve`")?
    );
    Ok(())
}

/// Waits for the helper too, so that another can start at once.
pub fn stop() -> Result<()> {
    let kernel = Kernel::connect()?;
    let server = kernel.server()?;
    if server.running {
        kernel.stop().context("cannot stop the server")?;
    }
    let start = Instant::now();
    while let Some(pid) = server.helper_pid.filter(|&pid| is_alive(pid)) {
        if start.elapsed() > EXIT_TIME {
            bail!("the server has stopped, but its helper has not; end it with `kill -9 {pid}`");
        }
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// A zombie, which has no executable any more, does not count.
fn is_alive(pid: i32) -> bool {
    fs::read_link(format!("/proc/{pid}/exe")).is_ok()
}
