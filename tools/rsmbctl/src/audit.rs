// SPDX-License-Identifier: GPL-2.0

//! Carries the audit records from the module to the log, on a thread of its own.
//!
//! The helper holds one batch, and the module keeps that until it is written. So a log that is slow
//! or broken only fills the module's queue, which counts what it drops.

pub mod label;
mod output;
mod record;

use crate::{
    config::Config,
    expiring::lock,
    netlink::{Attributes, Builder, Socket},
    uapi::{audit_batch, command},
};
use anyhow::Result;
use record::Record;
use std::{
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc, Arc, Mutex, OnceLock,
    },
    thread::{self, Thread},
    time::Duration,
};

/// How soon a log that failed is tried again, or a notice from the module that was lost made up for.
const RETRY_TIME: Duration = Duration::from_secs(2);
/// How long a helper that exits waits for the log.
const EXIT_TIME: Duration = Duration::from_secs(5);

/// How far the records have come.
#[derive(Default)]
struct Progress {
    socket: Option<Socket>,
    /// The number of the last record that was written.
    delivered: u64,
}

impl Progress {
    /// Returns once the module has no more records.
    fn deliver_all(&mut self) -> Result<()> {
        let socket = match &mut self.socket {
            Some(socket) => socket,
            closed => closed.insert(Socket::open()?),
        };
        loop {
            let request = Builder::default().uint(audit_batch::DELIVERED, self.delivered);
            let batch = socket.request(command::AUDIT_GET, &request)?;
            if batch.is_empty() {
                return Ok(());
            }
            for record in Attributes(&batch)
                .nests(audit_batch::RECORD)
                .map(Record::read)
            {
                output::write(&record)?;
                self.delivered = record.number;
            }
        }
    }
}

/// The helper's end of the audit log.
#[derive(Default)]
pub struct Reader {
    thread: OnceLock<Thread>,
    is_in_use: AtomicBool,
    progress: Mutex<Progress>,
}

impl Reader {
    /// Call it once this process is the helper.
    pub fn start(self: &Arc<Self>) {
        let this = self.clone();
        thread::spawn(move || this.run());
    }

    fn run(&self) {
        self.thread.get_or_init(thread::current);
        let mut is_failing = false;
        loop {
            let outcome = lock(&self.progress).deliver_all();
            match &outcome {
                Err(error) if !is_failing => log!("audit records are held back: {error:#}"),
                Ok(()) if is_failing => log!("audit records reach the log again"),
                _ => {}
            }
            is_failing = outcome.is_err();
            if is_failing || self.is_in_use.load(Ordering::Relaxed) {
                thread::park_timeout(RETRY_TIME);
            } else {
                thread::park();
            }
        }
    }

    /// Says that the module has records. It takes no time.
    pub fn wake(&self) {
        if let Some(thread) = self.thread.get() {
            thread.unpark();
        }
    }

    pub fn follow(&self, config: &Config) {
        self.is_in_use
            .store(label::is_in_use(config), Ordering::Relaxed);
        self.wake();
    }

    /// Writes what the stop has left, such as the files that it deleted. What the log does not take
    /// in time stays in the module for the next helper.
    pub fn finish(self: &Arc<Self>) {
        let (this, (sender, done)) = (self.clone(), mpsc::channel());
        thread::spawn(move || sender.send(lock(&this.progress).deliver_all().is_ok()));
        if done.recv_timeout(EXIT_TIME) != Ok(true) && self.is_in_use.load(Ordering::Relaxed) {
            log!("the module keeps the last audit records until `rsmbctl serve` runs again");
        }
    }
}
