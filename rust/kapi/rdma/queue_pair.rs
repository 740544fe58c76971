// SPDX-License-Identifier: GPL-2.0

//! A connection, from its request to its teardown.

mod read;
mod receive;
mod send;

pub use read::ReadId;
pub use send::Carry;

use super::{
    bindings,
    verbs::{DeviceRef, Handles, Sizes, Verbs},
    Events, Fault, Protocol, Request,
};
use crate::{
    errno::{ECONNRESET, EISCONN},
    trace,
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc,
    time::{delay::fsleep, Delta, Instant, Monotonic},
};
use read::{Reads, READ};
use receive::{Receives, RECEIVED};
use send::{Sends, SENT};

const POLL_BATCH: usize = 16;
/// The batches after which other work on the CPU gets its turn.
const POLL_ROUNDS: usize = 16;
/// Retries when the peer has no receive posted. 7 would mean for ever.
const RNR_RETRIES: u8 = 6;
/// A working adapter flushes its queue in milliseconds. One that was reset may never do so.
const FLUSH_TIME: Delta = Delta::from_secs(2);
const FLUSH_POLL_TIME: Delta = Delta::from_millis(1);

/// What a poll has found.
#[derive(Default)]
pub struct Progress {
    /// Messages have arrived.
    pub received: bool,
    /// The send queue has more room.
    pub retired: bool,
}

/// Whether a work request has failed or was flushed.
#[derive(Clone, Copy)]
enum WorkStatus {
    Good,
    /// The rest was flushed, or could not be handled, and none has named a cause.
    Flushed(Option<Fault>),
    Failed(Fault),
}

impl WorkStatus {
    #[inline]
    fn is_good(&self) -> bool {
        matches!(self, Self::Good)
    }

    /// Keeps the first failure, which flushes may precede as well as follow.
    fn note(&mut self, completion: &bindings::ib_wc) {
        let fault = || Fault::of_completion(completion);
        match (completion.status, &self) {
            (_, Self::Failed(_)) => {}
            (bindings::ib_wc_status_IB_WC_WR_FLUSH_ERR, Self::Flushed(_)) => {}
            (bindings::ib_wc_status_IB_WC_WR_FLUSH_ERR, _) => *self = Self::Flushed(Some(fault())),
            (number, _) => {
                let fault = fault();
                if let Fault::Completion { status, .. } = fault {
                    trace::rdma_event(status, number as i32);
                }
                *self = Self::Failed(fault);
            }
        }
    }
}

/// A reliable connection with its queues and the memory of their work.
///
/// Work is staged, and goes out with [`Self::post`]. Staging fails with `EAGAIN` when there is no
/// room: post, and try again after a completion.
///
/// Dropping it disconnects, and waits until the device has let go of all memory.
///
/// # Invariants
///
/// The fields are dropped in order. The memory of all work outlives the queue pair, since flushing
/// can fail, and all need the device, which `_device` keeps.
pub struct QueuePair {
    verbs: Verbs,
    sends: Sends,
    reads: Reads,
    receives: Receives,
    handles: Handles,
    completions: KVec<bindings::ib_wc>,
    status: WorkStatus,
    /// iWARP flushes the queues in an orderly disconnect too, and may do so before it reports that.
    flushes_on_close: bool,
    accepted: bool,
    _device: DeviceRef,
}

// SAFETY: The completions are scratch space, and all other fields are `Send`.
unsafe impl Send for QueuePair {}

impl QueuePair {
    /// Receives can be posted at once; the rest must wait until the connection is established.
    pub fn new(request: Request, sizes: &Sizes) -> Result<KBox<Self>> {
        let port = request.port()?;
        // The core would shorten the queue without a word.
        if sizes.send_depth > port.max_qp_wr {
            return Err(EINVAL);
        }
        let requests = sizes.send_depth as usize;
        let for_reads = requests / 4;
        let _device = DeviceRef::of(&request.id)?;
        // SAFETY: A request has no queue pair, and `_device` outlives later variables. In `Self`
        // the order of the fields does the rest; before, the queues hold no work.
        let (verbs, handles) = unsafe { Verbs::new(request.id, request.events, sizes) }?;
        let sends = Sends::new(handles, &port, sizes.segments, requests - for_reads)?;
        let reads = Reads::new(handles, &port, sizes, for_reads)?;
        let receives = Receives::new(handles, &port, sizes.receive_depth.into())?;
        let completions = KVec::from_elem(Default::default(), POLL_BATCH, GFP_KERNEL)?;
        let queue_pair = Self {
            verbs,
            sends,
            reads,
            receives,
            handles,
            completions,
            status: WorkStatus::Good,
            flushes_on_close: port.protocol == Some(Protocol::Iwarp),
            accepted: false,
            _device,
        };
        Ok(KBox::new(queue_pair, GFP_KERNEL)?)
    }

    /// The state of the connection, and where to wait for completions.
    #[inline]
    pub fn events(&self) -> &Arc<Events> {
        &self.verbs.events
    }

    /// Posts what is staged, with one doorbell for Sends and Writes and one for Reads.
    #[inline]
    pub fn post(&mut self) -> Result {
        self.sends.queue.post()?;
        self.reads.queue.post()
    }

    /// The bytes that staged work moves to and from mapped memory.
    #[inline]
    pub fn staged_bytes(&self) -> usize {
        self.sends.queue.staged_bytes() + self.reads.queue.staged_bytes()
    }

    /// Answers the request, with the depths of RDMA Reads from this side and from the peer's.
    pub fn accept(&mut self, initiator: u8, responder: u8, private_data: &[u8]) -> Result {
        if self.accepted {
            return Err(EISCONN);
        }
        let mut parameters = bindings::rdma_conn_param {
            private_data: private_data.as_ptr().cast(),
            private_data_len: private_data.len().try_into()?,
            initiator_depth: initiator,
            responder_resources: responder,
            rnr_retry_count: RNR_RETRIES,
            ..Default::default()
        };
        let id = self.verbs.id();
        // SAFETY: The id is valid, and its handler lock is held as the call requires. The private
        // data is copied.
        to_result(unsafe {
            bindings::rdma_lock_handler(id);
            let result = bindings::rdma_accept(id, &mut parameters);
            bindings::rdma_unlock_handler(id);
            result
        })
        .inspect_err(|_| self.events().end())?;
        self.accepted = true;
        Ok(())
    }

    /// Handles new completions, and has [`Events::until`] woken for the next. Each message is shown
    /// to `keep`, and kept if that says so. `ECONNRESET` means that the connection has ended.
    pub fn poll(&mut self, mut keep: impl FnMut(&[u8]) -> Result<bool>) -> Result<Progress> {
        let (mut progress, mut emptied) = (Progress::default(), false);
        for _ in 0..POLL_ROUNDS {
            emptied = self.poll_batch(&mut keep, &mut progress)? < POLL_BATCH;
            if emptied {
                break;
            }
        }
        if !self.status.is_good() || self.events().has_ended() {
            return Err(ECONNRESET);
        }
        if progress.received && !self.events().is_established() {
            let (id, event) = (self.verbs.id(), bindings::ib_event_type_IB_EVENT_COMM_EST);
            // SAFETY: The id is valid. This stands in for an acknowledgement that may be lost.
            unsafe { bindings::rdma_notify(id, event) };
        }
        if !emptied || self.verbs.arm()? {
            self.events().wake();
        }
        Ok(progress)
    }

    fn poll_batch(
        &mut self,
        mut keep: impl FnMut(&[u8]) -> Result<bool>,
        progress: &mut Progress,
    ) -> Result<usize> {
        let completions = self.verbs.poll(&mut self.completions)?;
        let mut result = Ok(completions.len());
        for completion in completions {
            // SAFETY: Any bits make a pointer, which is only compared.
            let marker = unsafe { completion.__bindgen_anon_1.wr_cqe };
            if marker == SENT.as_ptr() {
                self.sends.queue.count_completion();
            } else if marker == READ.as_ptr() {
                self.reads.queue.count_completion();
            }
            if completion.status != bindings::ib_wc_status_IB_WC_SUCCESS {
                self.status.note(completion);
            }
            if !self.status.is_good() {
                continue;
            }
            // SAFETY: The marker tells whose work this is, and that work has succeeded like all
            // before it.
            unsafe {
                if marker == RECEIVED.as_ptr() {
                    let len = completion.byte_len as usize;
                    if let Err(error) = self.receives.complete(len, &mut keep) {
                        (self.status, result) = (WorkStatus::Flushed(None), Err(error));
                    }
                    progress.received = true;
                    continue;
                } else if marker == SENT.as_ptr() {
                    self.sends.complete();
                } else if marker == READ.as_ptr() {
                    self.reads.complete();
                }
            }
            progress.retired = true;
        }
        result
    }

    /// Why the connection broke, as far as [`Self::poll`] has seen. `None` if it did not.
    ///
    /// A failed completion comes before an event, since it has the vendor's code.
    pub fn fault(&self) -> Option<Fault> {
        match self.status {
            WorkStatus::Failed(fault) => Some(fault),
            WorkStatus::Flushed(flush) if !self.flushes_on_close => self.events().fault().or(flush),
            _ => self
                .events()
                .fault()
                .or_else(|| self.is_abandoned().then_some(Fault::Abandoned)),
        }
    }

    fn is_abandoned(&self) -> bool {
        let is_over = self.events().has_ended() || !self.status.is_good();
        // Elsewhere the peer may have had the data, and left before its acknowledgment was polled.
        let was_sending = self.flushes_on_close && !self.source_bytes_in_flight().is_empty();
        let was_reading = !self.reads.queue.in_flight().is_empty();
        is_over && !self.events().was_ended_by_owner() && (was_sending || was_reading)
    }

    /// Waits until the device, whose queue pair is in the error state, has given up the transfers.
    ///
    /// `ib_drain_sq` is only for queues of `ib_alloc_cq`, and waits for ever for a dead adapter.
    /// Each chain with a transfer is signalled, so no further request is needed.
    /// Some drivers make the flushes only for a poll, and wake nobody.
    fn flush(&mut self) {
        let is_quiet = |this: &Self| this.sends.queue.is_quiet() && this.reads.queue.is_quiet();
        self.status = WorkStatus::Flushed(None);
        let start = Instant::<Monotonic>::now();
        while !is_quiet(self) && start.elapsed() < FLUSH_TIME {
            let polled = self.poll_batch(|_| Ok(false), &mut Progress::default());
            if polled != Ok(POLL_BATCH) && !is_quiet(self) {
                fsleep(FLUSH_POLL_TIME);
            }
        }
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        self.events().end();
        if self.accepted {
            // An iWARP disconnect alone would wait for the peer, and flush nothing meanwhile. An
            // adapter that refuses the error state is dead, or flushes already.
            // SAFETY: The queue pair and the id are valid.
            unsafe {
                bindings::ib_qp_enter_error(self.handles.qp);
                bindings::rdma_disconnect(self.verbs.id());
            }
        }
        self.flush();
        self.sends.queue.abort();
        self.reads.queue.abort();
    }
}
