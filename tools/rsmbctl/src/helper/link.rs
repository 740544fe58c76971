// SPDX-License-Identifier: GPL-2.0

//! The socket that makes this process the helper, and the threads behind it.

use super::upcall::{Answer, Upcalls};
use crate::{
    audit,
    auth::throttle::Throttle,
    expiring::lock,
    netlink::{self, Attributes, Builder, Message, Socket},
    persistent::Records,
    policy::Policy,
    status::Status,
    uapi::{command, upcall},
};
use netlink_packet_core::NLM_F_ACK;
use nix::errno::Errno;
use std::{
    panic::{self, AssertUnwindSafe},
    process,
    sync::{
        mpsc::{self, Receiver, Sender, SyncSender, TrySendError},
        Arc, Mutex,
    },
    thread,
};

/// A lookup in a slow directory service holds up one of them. The module asks as many at once.
const WORKERS: usize = 64;
const MAX_WAITING: usize = 4096;

type Upcall = (u8, Vec<u8>);

/// The helper's netlink socket, and the state that its threads share.
pub struct Link {
    socket: Socket,
    policy: Mutex<Arc<Policy>>,
    upcalls: Upcalls,
    pub audit: Arc<audit::Reader>,
    /// The request that waits for its acknowledgement.
    awaited: Mutex<Option<(u32, Sender<netlink::Result<()>>)>>,
}

impl Link {
    pub fn start(socket: Socket, policy: Arc<Policy>) -> netlink::Result<Arc<Self>> {
        socket.expect_upcalls()?;
        let (work, queue) = mpsc::sync_channel(MAX_WAITING);
        let (policy, upcalls, awaited) = (Mutex::new(policy), Upcalls::new(), Mutex::default());
        let link = Arc::new(Self {
            socket,
            policy,
            upcalls,
            audit: Arc::default(),
            awaited,
        });
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..WORKERS {
            let queue = queue.clone();
            link.spawn(move |link| link.work(&queue));
        }
        link.spawn(move |link| link.receive(&work));
        Ok(link)
    }

    fn spawn(self: &Arc<Self>, run: impl FnOnce(&Arc<Self>) + Send + 'static) {
        let link = self.clone();
        thread::spawn(move || run(&link));
    }

    pub fn policy(&self) -> Arc<Policy> {
        lock(&self.policy).clone()
    }

    pub fn throttle(&self) -> Arc<Throttle> {
        self.upcalls.throttle.clone()
    }

    pub fn set_policy(&self, policy: Arc<Policy>) {
        self.audit.follow(&policy.config);
        *lock(&self.policy) = policy;
    }

    pub fn records(&self) -> &Records {
        &self.upcalls.records
    }

    /// One caller at a time.
    pub fn configure(&self, settings: &Builder) -> netlink::Result<()> {
        let (sender, acknowledgement) = mpsc::channel();
        {
            let mut awaited = lock(&self.awaited);
            *awaited = Some((
                self.socket.send(command::CONFIGURE, NLM_F_ACK, settings)?,
                sender,
            ));
        }
        acknowledgement.recv().unwrap_or(Err(Errno::EPIPE.into()))
    }

    fn receive(self: &Arc<Self>, work: &SyncSender<Upcall>) {
        loop {
            match self.socket.receive() {
                Ok(messages) => messages
                    .into_iter()
                    .for_each(|message| self.dispatch(message, work)),
                Err(error) => {
                    log!("cannot receive from the module: {error}; start `rsmbctl serve` again");
                    process::exit(1);
                }
            }
        }
    }

    fn dispatch(self: &Arc<Self>, message: Message, work: &SyncSender<Upcall>) {
        match message {
            Message::Data {
                command: command::STOPPED,
                ..
            } => {
                self.audit.finish();
                log!("the server has stopped");
                process::exit(0);
            }
            Message::Data {
                command: command::AUDIT_READY,
                ..
            } => self.audit.wake(),
            Message::Data {
                command: command::RECORDS_COMMIT,
                attributes,
            } => {
                let (link, upcall) = (self.clone(), Attributes(&attributes));
                let id = upcall.count(upcall::ID);
                let answer = move |status: Status| link.send_answer(id, status.into());
                self.records().commit(self.policy(), upcall, answer);
            }
            Message::Data {
                command,
                attributes,
            } => {
                // They come in floods, which would crowd the questions out of the queue.
                if self.upcalls.take_notice(command, Attributes(&attributes)) {
                    return;
                }
                if let Err(TrySendError::Full((_, upcall))) = work.try_send((command, attributes)) {
                    self.answer(Attributes(&upcall), Status::INSUFFICIENT_RESOURCES.into());
                }
            }
            Message::End { sequence, result } => {
                let awaited = lock(&self.awaited).take_if(|(awaited, _)| *awaited == sequence);
                match (awaited, result) {
                    (Some((_, waiter)), result) => drop(waiter.send(result)),
                    (None, Err(error)) => log!("the module refused an answer: {error}"),
                    (None, _) => {}
                }
            }
        }
    }

    fn work(&self, queue: &Mutex<Receiver<Upcall>>) {
        let next = || lock(queue).recv();
        while let Ok((command, attributes)) = next() {
            let upcall = Attributes(&attributes);
            let answer = AssertUnwindSafe(|| self.upcalls.answer(&self.policy(), command, upcall));
            let answer = panic::catch_unwind(answer).unwrap_or(Status::INTERNAL_ERROR.into());
            self.answer(upcall, answer);
        }
    }

    fn answer(&self, upcall: Attributes, answer: Answer) {
        self.send_answer(upcall.count(upcall::ID), answer);
    }

    fn send_answer(&self, id: u64, answer: Answer) {
        let answer = answer.encode(id);
        if let Err(error) = self.socket.send(command::ANSWER, 0, &answer) {
            log!("cannot answer the module: {error}");
        }
    }
}
