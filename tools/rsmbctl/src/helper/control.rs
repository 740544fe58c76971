// SPDX-License-Identifier: GPL-2.0

//! How other commands reach the running helper: one line in, its outcome back.

use crate::files;
use anyhow::{anyhow, bail, Context, Result};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use serde::{Deserialize, Serialize};
use std::{
    fs::{self, Permissions},
    io::ErrorKind::{ConnectionRefused, NotFound},
    net::Shutdown,
    os::unix::{
        fs::PermissionsExt,
        net::{UnixListener, UnixStream},
    },
    path::Path,
    thread,
    time::Duration,
};

const PATH: &str = "/run/rsmbd/control";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// What a command asks of the helper.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Request {
    Reload,
    /// Leaves the configuration alone: its file may be in the middle of an edit.
    ReloadAccounts,
    StartGroup(String),
    StopGroup(String),
    /// Answered with the witness service's report, as JSON.
    Witness,
}

/// Warnings, or why nothing changed.
type Outcome = Result<String, String>;

/// The helper's end of the control socket.
pub struct Listener(UnixListener);

impl Listener {
    /// Only the helper that the module has accepted may call this: it replaces any earlier socket.
    pub fn bind() -> Result<Self> {
        let bind = || {
            files::parent(Path::new(PATH))?;
            let _ = fs::remove_file(PATH);
            let listener = UnixListener::bind(PATH)?;
            fs::set_permissions(PATH, Permissions::from_mode(0o600)).map(|()| Self(listener))
        };
        bind().with_context(|| format!("cannot create {PATH}; make its directory writable"))
    }

    /// Each request has a thread, since a group whose disk stalls must not hold up the others.
    pub fn serve(&self, handle: impl Fn(Request) -> Result<String> + Sync) {
        let converse = |stream: UnixStream| -> Result<()> {
            if getsockopt(&stream, PeerCredentials)?.uid() != 0 {
                bail!("it is not root's");
            }
            stream.set_read_timeout(Some(REQUEST_TIMEOUT))?;
            let outcome: Outcome =
                handle(serde_json::from_reader(&stream)?).map_err(|error| format!("{error:#}"));
            Ok(serde_json::to_writer(&stream, &outcome)?)
        };
        let answer = &|stream| {
            if let Err(error) = converse(stream) {
                log!("dropped a control connection: {error}");
            }
        };
        thread::scope(|scope| {
            for stream in self.0.incoming().flatten() {
                if let Err(error) =
                    thread::Builder::new().spawn_scoped(scope, move || answer(stream))
                {
                    log!("dropped a control connection: {error}");
                }
            }
        });
    }
}

/// Returns the helper's warnings, or None if no helper runs.
pub fn send(request: Request) -> Result<Option<String>> {
    let stream = match UnixStream::connect(PATH) {
        Ok(stream) => stream,
        Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => return Ok(None),
        Err(error) => bail!("cannot reach the helper at {PATH}: {error}; run this command as root"),
    };
    serde_json::to_writer(&stream, &request)?;
    stream.shutdown(Shutdown::Write)?;
    let outcome: Outcome =
        serde_json::from_reader(&stream).context("the helper did not answer; see its log")?;
    outcome.map(Some).map_err(|message| anyhow!(message))
}
