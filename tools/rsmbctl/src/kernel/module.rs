// SPDX-License-Identifier: GPL-2.0

//! Getting the module of this helper's own version into the kernel.

use super::{records::Server, Kernel};
use crate::{netlink::Socket, VERSION};
use anyhow::{anyhow, bail, ensure, Context, Result};
use std::process::Command;

fn modprobe(options: &[&str]) -> Result<()> {
    let run = |program| Command::new(program).args(options).arg("rsmbd").output();
    let output = run("modprobe").or_else(|_| run("/sbin/modprobe"));
    let output = output.context("modprobe does not run")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}", complaint.trim());
    Ok(())
}

fn connect() -> Result<(Kernel, Server)> {
    let kernel = match Socket::open() {
        Ok(socket) => Kernel(socket),
        Err(_) => {
            modprobe(&[]).map_err(|error| {
                anyhow!(
                    "the rsmbd module is not loaded, and loading it failed ({error:#}); build and \
                     install it for the running kernel, and run this command as root"
                )
            })?;
            Kernel::connect()?
        }
    };
    let server = kernel.server()?;
    Ok((kernel, server))
}

fn mismatch(server: &Server) -> String {
    let version = &server.version;
    format!("this rsmbctl is version {VERSION}, but the loaded module is version {version}")
}

/// Connects, after loading the module if need be. A module of another version, as an upgrade leaves
/// it, is replaced unless it still has its helper. Also returns the state of the server.
pub fn load() -> Result<(Kernel, Server)> {
    let (kernel, old) = connect()?;
    if old.version == VERSION {
        return Ok((kernel, old));
    }
    if old.helper_pid.is_some() {
        bail!("{}, and it is serving; restart the server", mismatch(&old));
    }
    drop(kernel);
    modprobe(&["--remove"]).with_context(|| format!("{}, and it stays", mismatch(&old)))?;
    let (kernel, new) = connect()?;
    if new.version != VERSION {
        bail!("{}; install both from one release", mismatch(&new));
    }
    eprintln!("replaced version {} of the module", old.version);
    Ok((kernel, new))
}
