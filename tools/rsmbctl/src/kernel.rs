// SPDX-License-Identifier: GPL-2.0

//! The module's requests and lists, as Rust types.

pub mod adapter;
pub mod failure;
pub mod groups;
pub mod rdma;
pub mod records;
pub mod settings;

use crate::{
    netlink::{self, Attributes, Builder, Socket},
    uapi::{close, command, terms},
};
use anyhow::{anyhow, bail, Context, Result};
use nix::errno::Errno;
use records::{Record, Server, Session, Tree};
use std::{path::Path, process::Command};

/// A connection to the module.
pub struct Kernel(pub Socket);

/// What the module can be told to close.
#[derive(Clone, Copy)]
pub enum Closable {
    Session(u64),
    Tree { session: u64, tree: u32 },
    Open(u64),
}

impl Kernel {
    pub fn connect() -> Result<Self> {
        Socket::open().map(Self).map_err(|error| match error.errno {
            Errno::ENOENT if Path::new("/sys/module/rsmbd").exists() => anyhow!(
                "the rsmbd module does not answer in this network namespace; \
                 run this command in the host's"
            ),
            Errno::ENOENT => anyhow!(
                "the rsmbd module is not loaded; `rsmbctl serve` loads it and starts the server"
            ),
            _ => anyhow!("cannot open a netlink socket: {error}"),
        })
    }

    /// None if the module is not loaded.
    pub fn connect_if_loaded() -> Result<Option<Self>> {
        match Self::connect() {
            Err(_) if !Path::new("/sys/module/rsmbd").exists() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Connects, after loading the module if need be.
    pub fn load() -> Result<Self> {
        if let Ok(socket) = Socket::open() {
            return Ok(Self(socket));
        }
        let run = |program| Command::new(program).arg("rsmbd").output();
        let output = run("modprobe").or_else(|_| run("/sbin/modprobe"));
        let output = output.context("the rsmbd module is not loaded, and modprobe does not run")?;
        if !output.status.success() {
            bail!(
                "the rsmbd module is not loaded, and loading it failed ({}); build and install it \
                 for the running kernel, and run this command as root",
                String::from_utf8_lossy(&output.stderr).trim()
            );
        }
        Self::connect()
    }

    pub fn server(&self) -> Result<Server> {
        let reply = self.0.request(command::SERVER_GET, &Builder::default())?;
        Ok(Server::read(Attributes(&reply)))
    }

    /// For commands that have nothing to show otherwise.
    pub fn running_server(&self) -> Result<Server> {
        let server = self.server()?;
        if !server.running {
            bail!("the server is not running; start it with `rsmbctl serve`");
        }
        Ok(server)
    }

    pub fn list<T: Record>(&self) -> Result<Vec<T>> {
        let replies = self.0.dump(T::COMMAND)?;
        Ok(replies
            .iter()
            .map(|reply| T::read(Attributes(reply)))
            .collect())
    }

    pub fn sessions_with_trees(&self) -> Result<Vec<Session>> {
        let mut sessions = self.list::<Session>()?;
        for tree in self.list::<Tree>()? {
            // The module lists sessions by their ids.
            if let Ok(index) = sessions.binary_search_by_key(&tree.session, |it| it.id) {
                sessions[index].trees.push(tree);
            }
        }
        Ok(sessions)
    }

    pub fn stop(&self) -> netlink::Result<()> {
        self.0.request(command::STOP, &Builder::default()).map(drop)
    }

    /// Gives a tree connect the settings in `grant`. Returns false if it has to be closed instead.
    pub fn set_tree(&self, session: u64, tree: u32, grant: Builder) -> Result<bool> {
        let request = grant.uint(terms::SESSION, session).u32(terms::TREE, tree);
        match self.0.request(command::TREE_SET, &request) {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.errno, Errno::EACCES | Errno::ENOENT) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Asks the client for its cached writes, so that a later `close` has less to wait for.
    pub fn recall(&self, what: Closable) -> Result<()> {
        self.end(command::RECALL, what).map(drop)
    }

    /// Waits for the client's cached writes first. Returns whether it was still there.
    pub fn close(&self, what: Closable) -> Result<bool> {
        self.end(command::CLOSE, what)
    }

    fn end(&self, command: u8, what: Closable) -> Result<bool> {
        let request = Builder::default();
        let request = match what {
            Closable::Session(id) => request.uint(close::SESSION, id),
            Closable::Tree { session, tree } => {
                request.uint(close::SESSION, session).u32(close::TREE, tree)
            }
            Closable::Open(id) => request.uint(close::OPEN, id),
        };
        match self.0.request(command, &request) {
            Ok(_) => Ok(true),
            Err(error) if error.errno == Errno::ENOENT => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}
