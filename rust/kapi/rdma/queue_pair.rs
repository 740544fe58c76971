// SPDX-License-Identifier: GPL-2.0

//! A connection, from its request to its teardown.

use super::{
    bindings,
    read::{Reads, READ},
    receive::{Receives, RECEIVED},
    send::{Sends, SENT},
    verbs::{Handles, Verbs},
    Events, Request,
};
use crate::{
    errno::{ECONNRESET, EISCONN},
    trace,
};
use kernel::{error::to_result, prelude::*, sync::Arc};

const POLL_BATCH: usize = 16;
/// The batches after which other work on the CPU gets its turn.
const POLL_ROUNDS: usize = 16;
/// Retries when the peer has no receive posted. 7 would mean for ever.
const RNR_RETRIES: u8 = 6;

/// What a queue pair is made for. The device must allow it.
pub struct Sizes {
    /// The work requests of the send queue.
    pub send_depth: u32,
    /// The buffers that can be posted or kept.
    pub receive_depth: u16,
    /// The segments of each work request of the send queue.
    pub segments: u32,
    /// The chunks of RDMA Reads in flight. On iWARP each takes a memory region.
    pub reads: u32,
}

impl Sizes {
    pub(super) fn capacity(&self) -> bindings::ib_qp_cap {
        bindings::ib_qp_cap {
            max_send_wr: self.send_depth,
            max_recv_wr: self.receive_depth.into(),
            max_send_sge: self.segments,
            max_recv_sge: 1,
            max_inline_data: 0,
            max_rdma_ctxs: self.reads,
        }
    }
}

/// What a poll has found.
#[derive(Default)]
pub struct Progress {
    /// Messages have arrived.
    pub received: bool,
    /// The send queue has more room.
    pub retired: bool,
}

/// The status of a completion, or the worst of many.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Status(bindings::ib_wc_status);

impl Status {
    const SUCCESS: Self = Self(bindings::ib_wc_status_IB_WC_SUCCESS);
    const FLUSHED: Self = Self(bindings::ib_wc_status_IB_WC_WR_FLUSH_ERR);

    fn is_failure(self) -> bool {
        !matches!(self, Self::SUCCESS | Self::FLUSHED)
    }

    fn text(self) -> &'static CStr {
        // SAFETY: It returns a static C string for any status.
        unsafe { CStr::from_char_ptr(bindings::ib_wc_status_msg(self.0)) }
    }

    /// Keeps the first failure, which flushes may precede as well as follow.
    fn note(&mut self, new: Self) {
        if new == Self::SUCCESS || self.is_failure() {
            return;
        }
        *self = new;
        if new.is_failure() {
            trace::rdma_event(new.text(), new.0 as i32);
        }
    }
}

/// Work is staged, and goes out with [`Self::post`]. Staging fails with `EAGAIN` when there is no
/// room: post, and try again after a completion.
///
/// Dropping it disconnects, and waits until the device has let go of all memory.
///
/// # Invariants
///
/// The fields are dropped in order. The memory of all work outlives the queue pair, since draining
/// can fail, and all need the device, which `request` keeps.
pub struct QueuePair {
    verbs: Verbs,
    pub(super) sends: Sends,
    pub(super) reads: Reads,
    pub(super) receives: Receives,
    handles: Handles,
    completions: KVec<bindings::ib_wc>,
    status: Status,
    accepted: bool,
    request: Request,
}

// SAFETY: The completions are scratch space, and all other fields are `Send`.
unsafe impl Send for QueuePair {}

impl QueuePair {
    /// Receives can be posted at once; the rest must wait until the connection is established.
    pub fn new(request: Request, sizes: &Sizes) -> Result<KBox<Self>> {
        let port = request.port()?;
        // The core would shorten the queue without a word, and the drain might then not fit.
        if sizes.send_depth > port.max_qp_wr {
            return Err(EINVAL);
        }
        // One request is left for the drain.
        let requests = (sizes.send_depth as usize).saturating_sub(1);
        let for_reads = requests / 4;
        // SAFETY: A request has no queue pair, and a parameter outlives local variables. In `Self`
        // the order of the fields does the rest; before, the queues hold no work.
        let (verbs, handles) = unsafe { Verbs::new(&request, sizes) }?;
        let sends = Sends::new(handles, &port, sizes.segments, requests - for_reads)?;
        let reads = Reads::new(handles, &port, sizes, for_reads)?;
        let receives = Receives::new(handles, sizes.receive_depth.into())?;
        let completions = KVec::from_elem(Default::default(), POLL_BATCH, GFP_KERNEL)?;
        let queue_pair = Self {
            verbs,
            sends,
            reads,
            receives,
            handles,
            completions,
            status: Status::SUCCESS,
            accepted: false,
            request,
        };
        Ok(KBox::new(queue_pair, GFP_KERNEL)?)
    }

    /// The state of the connection, and where to wait for completions.
    #[inline]
    pub fn events(&self) -> &Arc<Events> {
        &self.request.events
    }

    /// Posts what is staged, with one doorbell for Sends and Writes and one for Reads.
    pub fn post(&mut self) -> Result {
        self.sends.post()?;
        self.reads.post()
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
        let id = self.request.id.as_ptr();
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
            let polled = self.poll_batch(&mut keep, &mut progress);
            // After an error the rest of the batch is lost, and later completions would match the
            // wrong work.
            emptied = polled.inspect_err(|_| self.status.note(Status::FLUSHED))? < POLL_BATCH;
            if emptied {
                break;
            }
        }
        if self.status != Status::SUCCESS || self.events().has_ended() {
            return Err(ECONNRESET);
        }
        if progress.received && !self.events().is_established() {
            let (id, event) = (
                self.request.id.as_ptr(),
                bindings::ib_event_type_IB_EVENT_COMM_EST,
            );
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
        for completion in completions {
            self.status.note(Status(completion.status));
            if self.status != Status::SUCCESS {
                continue;
            }
            // SAFETY: Any bits make a pointer, which is only compared. It tells whose work this is,
            // and that work has succeeded like all before it.
            unsafe {
                let marker = completion.__bindgen_anon_1.wr_cqe;
                if marker == RECEIVED.as_ptr() {
                    self.receives
                        .complete(completion.byte_len as usize, &mut keep)?;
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
        Ok(completions.len())
    }

    /// What the first failing completion said, unless it was only flushed by a disconnect.
    pub fn failure(&self) -> Option<&'static CStr> {
        self.status.is_failure().then(|| self.status.text())
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        self.events().end();
        // SAFETY: The id and the queue pair are valid, and the send queue has a request left.
        // Nothing else polls or posts any more.
        unsafe {
            if self.accepted {
                bindings::rdma_disconnect(self.request.id.as_ptr());
            }
            if !self.sends.is_idle() || !self.reads.is_idle() {
                bindings::ib_drain_sq(self.handles.qp);
            }
        }
        self.sends.abort();
        self.reads.abort();
    }
}
