// SPDX-License-Identifier: GPL-2.0

//! The thread that does all work on the records of one shared directory.

use super::{
    database::{self, Database},
    directory::{self, Directory},
    publish, restore, Home, Refusals,
};
use crate::{expiring::lock, kernel::Kernel, netlink, policy::Policy, status::Status};
use anyhow::{Context, Result};
use nix::errno::Errno;
use std::{
    fs,
    path::{Path, PathBuf},
    sync::{
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender},
        Arc, Mutex,
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

const MAX_JOBS: usize = 128;
/// With this many waiting for one directory, the next gets only the short wait. The helper's
/// workers are needed for other shares.
const MAX_LONG_WAITS: usize = 8;
const SHORT_WAIT: Duration = Duration::from_secs(1);
/// After this long without work, a failure is tried again, and records that have no open are
/// closed, so that their file system can be unmounted.
const IDLE_TIME: Duration = Duration::from_secs(1);
/// A file that gives I/O errors keeps its share refused for this many tries, and then loses its opens.
const MAX_RESTORE_TRIES: u32 = 10;

/// One part of the changes that are to be written together.
pub struct Part {
    pub offset: usize,
    pub total: usize,
    pub data: Vec<u8>,
    pub answer: Box<dyn FnOnce(Status) + Send>,
}

type Verdict = Result<(), String>;

enum Job {
    Prepare(Sender<Verdict>),
    Commit(Part),
    /// It only brings the configuration, which does not have the directory any more.
    Retire,
}

/// None ends the thread.
type Order = Option<(Arc<Policy>, Job)>;

/// What a keeper's thread shows to others.
#[derive(Default)]
struct Shared {
    /// The directory without symbolic links, once it has been seen.
    real: Mutex<Option<PathBuf>>,
    /// The module has opens there, so the file system is still the one whose records came back.
    has_opens: AtomicBool,
    /// A file gave I/O errors at the last try, and there will be another.
    is_retrying: AtomicBool,
    waiting: AtomicUsize,
}

/// The way to the thread for one directory.
pub struct Keeper {
    path: PathBuf,
    jobs: SyncSender<Order>,
    thread: Mutex<Option<JoinHandle<()>>>,
    shared: Arc<Shared>,
}

/// The outcome of [`Keeper::prepare`], which may be yet to come.
pub struct Wait(Receiver<Verdict>, Arc<Shared>);

impl Wait {
    pub fn until(self, deadline: Instant) -> Verdict {
        let Self(verdict, shared) = self;
        let mut time = deadline.saturating_duration_since(Instant::now());
        if shared.waiting.fetch_add(1, Relaxed) >= MAX_LONG_WAITS {
            time = time.min(SHORT_WAIT);
        }
        let verdict = verdict.recv_timeout(time);
        shared.waiting.fetch_sub(1, Relaxed);
        verdict.unwrap_or_else(|_| Err("its persistent opens are not back yet".into()))
    }
}

impl Keeper {
    pub fn start(home: &Home, refusals: Arc<Mutex<Refusals>>) -> Arc<Self> {
        let ((jobs, queue), shared) = (mpsc::sync_channel(MAX_JOBS), Arc::<Shared>::default());
        let worker = Worker {
            home: home.clone(),
            shared: shared.clone(),
            refusals,
            database: None,
            changes: Vec::new(),
            must_retry: false,
            failed_restores: 0,
            last_complaint: String::new(),
        };
        let thread = thread::spawn(move || worker.run(&queue));
        Arc::new(Self {
            path: home.path.clone().into(),
            jobs,
            thread: Mutex::new(Some(thread)),
            shared,
        })
    }

    /// Returns when its thread has done all work so far, closed the records and ended.
    pub fn close(&self) {
        let _ = self.jobs.send(None);
        if let Some(thread) = lock(&self.thread).take() {
            let _ = thread.join();
        }
    }

    pub fn has_opens(&self) -> bool {
        self.shared.has_opens.load(Relaxed)
    }

    /// Like [`Self::prepare`], and waits through the tries for files that give I/O errors.
    pub fn restore(&self, policy: &Arc<Policy>, deadline: Instant) -> Verdict {
        loop {
            let verdict = self.prepare(policy).until(deadline);
            if verdict.is_ok()
                || !self.shared.is_retrying.load(Relaxed)
                || Instant::now() >= deadline
            {
                return verdict;
            }
            thread::sleep(IDLE_TIME);
        }
    }

    /// Whether some files are below both `path` and its directory.
    pub fn overlaps(&self, path: &Path) -> bool {
        let overlaps = |own: &PathBuf| own.starts_with(path) || path.starts_with(own);
        overlaps(&self.path) || lock(&self.shared.real).as_ref().is_some_and(overlaps)
    }

    /// Has its opens brought back, unless they are.
    pub fn prepare(&self, policy: &Arc<Policy>) -> Wait {
        let (sender, verdict) = mpsc::channel();
        // A job that finds no room is dropped, which ends its wait.
        if self.shared.has_opens.load(Relaxed) {
            let _ = sender.send(Ok(()));
        } else {
            let _ = self
                .jobs
                .try_send(Some((policy.clone(), Job::Prepare(sender))));
        }
        Wait(verdict, self.shared.clone())
    }

    pub fn retire(&self, policy: &Arc<Policy>) {
        let _ = self.jobs.try_send(Some((policy.clone(), Job::Retire)));
    }

    pub fn commit(&self, policy: Arc<Policy>, part: Part) {
        // The module sends again what gets no answer.
        let _ = self.jobs.try_send(Some((policy, Job::Commit(part))));
    }
}

struct Worker {
    home: Home,
    shared: Arc<Shared>,
    refusals: Arc<Mutex<Refusals>>,
    /// While it is open, the module has all of its opens.
    database: Option<Database>,
    /// The parts that have come so far.
    changes: Vec<u8>,
    must_retry: bool,
    failed_restores: u32,
    last_complaint: String,
}

fn errno_of(error: &anyhow::Error) -> Option<Errno> {
    (error.downcast_ref::<netlink::Error>().map(|it| it.errno))
        .or(error.downcast_ref::<Errno>().copied())
}

fn is_full(error: &anyhow::Error) -> bool {
    let is_space = |errno| matches!(errno, Errno::ENOSPC | Errno::EDQUOT);
    database::is_full(error) || errno_of(error).is_some_and(is_space)
}

impl Worker {
    fn run(mut self, queue: &Receiver<Order>) {
        let mut latest = None;
        loop {
            let is_at_rest = !self.must_retry
                && (self.database.is_none() || self.shared.has_opens.load(Relaxed));
            let next = if is_at_rest {
                queue.recv().map_err(Into::into)
            } else {
                queue.recv_timeout(IDLE_TIME)
            };
            match next {
                Ok(Some((policy, job))) => self.work(latest.insert(policy), job),
                Err(RecvTimeoutError::Timeout) => match &latest {
                    Some(policy) if self.must_retry => drop(self.prepare(policy)),
                    _ => self.database = None,
                },
                Ok(None) | Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn work(&mut self, policy: &Policy, job: Job) {
        match job {
            Job::Prepare(sender) => drop(sender.send(self.prepare(policy))),
            Job::Commit(part) => {
                let status = self.take_part(policy, &part);
                (part.answer)(status);
            }
            Job::Retire => self.must_retry = false,
        }
    }

    /// The database with its opens back in the module. It is made only if it `is_needed`.
    fn open(&mut self, policy: &Policy, is_needed: bool) -> Result<Option<&mut Database>> {
        if self.database.is_some() {
            return Ok(self.database.as_mut());
        }
        // A disk that has not been mounted may have records.
        self.must_retry = !Path::new(&self.home.path).exists();
        if self.must_retry && !is_needed {
            return Ok(None);
        }
        let (real, kernel) = (directory::fixed_path(&self.home.path)?, Kernel::connect()?);
        let instance = restore::prepare(&kernel, &self.home, &[])?;
        directory::check_pinned(&real)?;
        let directory = Directory::open(&real)?;
        if !is_needed && !Database::exists(&directory)? {
            return Ok(None);
        }
        let mut database = Database::open(directory, &policy.accounts.machine_sid)?;
        if database.instance()? != Some(instance) {
            let is_last_try = self.failed_restores >= MAX_RESTORE_TRIES;
            let lost = restore::all(&kernel, policy, &self.home, &database, is_last_try);
            let errno = lost.as_ref().err().and_then(errno_of);
            let is_retrying = errno == Some(Errno::EIO) && !is_last_try;
            self.shared.is_retrying.store(is_retrying, Relaxed);
            self.failed_restores += u32::from(is_retrying);
            database.adopt(instance, &lost?)?;
        }
        restore::finish(&kernel, &self.home)?;
        self.failed_restores = 0;
        self.shared.has_opens.store(database.has_opens()?, Relaxed);
        Ok(Some(self.database.insert(database)))
    }

    /// Logs what has changed for the worse or the better.
    fn complain(&mut self, complaint: String) {
        let is_new = complaint != self.last_complaint;
        match complaint.as_str() {
            _ if !is_new => {}
            "" => log!("the records of {} are in order again", self.home.path),
            text => log!("{}: {text}", self.home.path),
        }
        self.last_complaint = complaint;
    }

    fn prepare(&mut self, policy: &Policy) -> Verdict {
        *lock(&self.shared.real) = fs::canonicalize(&self.home.path).ok();
        // Another file system may have been mounted there.
        self.database.take_if(|it| !it.is_at(&self.home.path));
        let opened = self.open(policy, false).map(drop);
        let verdict = opened.map_err(|error| format!("{error:#}"));
        self.must_retry |= verdict.is_err();
        self.complain(verdict.clone().err().unwrap_or_default());
        let shares = policy.config.continuous_shares();
        let own = shares.filter(|(_, directory)| *directory == self.home.path);
        let refused: Vec<_> = own
            .filter_map(|(name, _)| Some((name.into(), verdict.clone().err()?)))
            .collect();
        let mut refusals = lock(&self.refusals);
        if refusals.get(&self.home.path).map_or(&[][..], Vec::as_slice) != refused {
            refusals.insert(self.home.path.clone(), refused);
            publish(&refusals);
        }
        verdict
    }

    fn take_part(&mut self, policy: &Policy, part: &Part) -> Status {
        if part.offset == 0 {
            self.changes.clear();
        }
        if part.offset != self.changes.len() {
            // The earlier parts went to another helper, so the module has to start over.
            return Status::IO_TIMEOUT;
        }
        self.changes.extend(&part.data);
        if self.changes.len() < part.total {
            return Status::SUCCESS;
        }
        let changes = std::mem::take(&mut self.changes);
        let Err(error) = self.write(policy, &changes) else {
            self.complain(String::new());
            return Status::SUCCESS;
        };
        self.complain(format!("cannot record persistent opens: {error:#}"));
        if is_full(&error) {
            return Status::DISK_FULL;
        }
        self.database = None;
        Status::UNEXPECTED_IO_ERROR
    }

    fn write(&mut self, policy: &Policy, changes: &[u8]) -> Result<()> {
        let shared = self.shared.clone();
        let database = self.open(policy, true)?.context("it has no database")?;
        database.apply(changes)?;
        shared.has_opens.store(database.has_opens()?, Relaxed);
        Ok(())
    }
}
