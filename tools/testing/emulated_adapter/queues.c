// SPDX-License-Identifier: GPL-2.0
/*
 * What an adapter demands of its queues, and how they fail. rxe and siw round sizes up and free a
 * request's place when it is done. Here a queue has the size that was asked for, and a request keeps
 * its place until its completion, or a later one, has been polled.
 *
 * Only the kernel's reliable connections are followed, so the connection manager keeps working.
 */

#include <linux/delay.h>
#include <linux/irq_work.h>

#include "adapter.h"

/* It lies behind the driver's own object, as `struct queue_pair` does. */
struct completion_queue {
	struct ib_cq *cq;
	struct irq_work interrupt;
	/* An error flushes every request, so each one that is posted needs an entry. */
	u32 size, promised;
	bool has_failed;
};

/* A signalled request. Its completion frees its own place and the unsignalled ones before it. */
struct signal {
	u64 id;
	u32 places, reads;
};

struct queue_pair {
	struct ib_qp *qp;
	struct list_head link;
	struct ib_qp_cap cap;
	bool is_followed, signals_all;
	u32 sends, receives, reads, max_reads;
	/* The requests since the last signalled one. */
	struct signal unsignalled;
	struct signal *signals;
	u32 signal_count;
	/* The remote keys of the `reads`, oldest first. */
	u32 *read_keys;
};

static struct completion_queue *to_completion_queue(struct ib_cq *cq)
{
	return (void *)cq + adapter_of(cq->device)->driver.size_ib_cq;
}

static struct queue_pair *to_queue_pair(struct ib_qp *qp)
{
	return (void *)qp + adapter_of(qp->device)->driver.size_ib_qp;
}

/* It runs in a hard interrupt, which lockdep takes for one that could be threaded, as an adapter's. */
static void interrupt(struct irq_work *work)
{
	struct ib_cq *cq = container_of(work, struct completion_queue, interrupt)->cq;

	cq->comp_handler(cq, cq->cq_context);
}

void emulated_interrupt(struct ib_cq *cq)
{
	if (adapter_of(cq->device))
		irq_work_queue(&to_completion_queue(cq)->interrupt);
	else
		cq->comp_handler(cq, cq->cq_context);
}
EXPORT_SYMBOL_GPL(emulated_interrupt);

static int create_cq(struct ib_cq *cq, const struct ib_cq_init_attr *attr,
		     struct uverbs_attr_bundle *attrs)
{
	struct adapter *adapter = adapter_of(cq->device);

	if (VIOLATED(adapter, attr->cqe > cq->device->attrs.max_cqe,
		     "a completion queue of %u entries is too long", attr->cqe) ||
	    VIOLATED(adapter, attr->comp_vector >= cq->device->num_comp_vectors,
		     "there is no completion vector %u", attr->comp_vector))
		return -EINVAL;
	*to_completion_queue(cq) = (struct completion_queue){
		.cq = cq, .interrupt = IRQ_WORK_INIT(interrupt), .size = attr->cqe
	};
	return adapter->driver.create_cq(cq, attr, attrs);
}

static int destroy_cq(struct ib_cq *cq, struct ib_udata *udata)
{
	irq_work_sync(&to_completion_queue(cq)->interrupt);
	return adapter_of(cq->device)->driver.destroy_cq(cq, udata);
}

static int create_qp(struct ib_qp *qp, struct ib_qp_init_attr *attr, struct ib_udata *udata)
{
	const struct ib_device_attr *limits = &qp->device->attrs;
	struct adapter *adapter = adapter_of(qp->device);
	struct queue_pair *pair = to_queue_pair(qp);
	struct ib_qp_cap cap = attr->cap;
	int error;

	if (udata || attr->qp_type != IB_QPT_RC)
		return adapter->driver.create_qp(qp, attr, udata);
	if (VIOLATED(adapter, max(cap.max_send_wr, cap.max_recv_wr) > limits->max_qp_wr,
		     "queues of %u and %u requests are too long", cap.max_send_wr,
		     cap.max_recv_wr) ||
	    VIOLATED(adapter, cap.max_send_sge > limits->max_send_sge,
		     "%u send segments are too many", cap.max_send_sge) ||
	    VIOLATED(adapter, cap.max_recv_sge > limits->max_recv_sge,
		     "%u receive segments are too many", cap.max_recv_sge) ||
	    VIOLATED(adapter, cap.max_inline_data > adapter->profile.max_inline_data,
		     "%u inline bytes are too many", cap.max_inline_data))
		return -EINVAL;
	pair->signals = kvcalloc(cap.max_send_wr, sizeof(*pair->signals), GFP_KERNEL);
	pair->read_keys = kvcalloc(cap.max_send_wr, sizeof(*pair->read_keys), GFP_KERNEL);
	error = pair->signals && pair->read_keys ? adapter->driver.create_qp(qp, attr, udata) :
						   -ENOMEM;
	if (error) {
		kvfree(pair->signals);
		kvfree(pair->read_keys);
		return error;
	}
	attr->cap = pair->cap = cap;
	pair->qp = qp;
	pair->is_followed = true;
	pair->max_reads = U32_MAX;
	pair->signals_all = attr->sq_sig_type == IB_SIGNAL_ALL_WR;
	guard(mutex)(&adapter->mutex);
	guard(spinlock_irqsave)(&adapter->lock);
	list_add(&pair->link, &adapter->queue_pairs);
	return 0;
}

static int destroy_qp(struct ib_qp *qp, struct ib_udata *udata)
{
	struct adapter *adapter = adapter_of(qp->device);
	struct queue_pair *pair = to_queue_pair(qp);

	if (pair->is_followed) {
		guard(mutex)(&adapter->mutex);
		scoped_guard(spinlock_irqsave, &adapter->lock) {
			list_del(&pair->link);
			to_completion_queue(qp->send_cq)->promised -= pair->sends;
			to_completion_queue(qp->recv_cq)->promised -= pair->receives;
		}
		kvfree(pair->signals);
		kvfree(pair->read_keys);
	}
	return adapter->driver.destroy_qp(qp, udata);
}

bool queues_refuse_depths(struct ib_device *device, u32 outgoing, u32 incoming)
{
	return VIOLATED(adapter_of(device), outgoing > device->attrs.max_qp_init_rd_atom ||
					    incoming > device->attrs.max_qp_rd_atom,
			"%u outgoing or %u incoming Reads are too many", outgoing, incoming);
}

static int modify_qp(struct ib_qp *qp, struct ib_qp_attr *attr, int mask, struct ib_udata *udata)
{
	struct adapter *adapter = adapter_of(qp->device);

	if (to_queue_pair(qp)->is_followed && adapter->profile.unmodifiable_after_reset &&
	    READ_ONCE(adapter->was_reset))
		return -EIO;
	if (queues_refuse_depths(qp->device, mask & IB_QP_MAX_QP_RD_ATOMIC ? attr->max_rd_atomic : 0,
				 mask & IB_QP_MAX_DEST_RD_ATOMIC ? attr->max_dest_rd_atomic : 0))
		return -EINVAL;
	return adapter->driver.modify_qp(qp, attr, mask, udata);
}

void queues_limit_reads(struct ib_qp *qp, u32 depth)
{
	WRITE_ONCE(to_queue_pair(qp)->max_reads, depth);
}

/* Drivers that refuse requests after a reset still take the empty ones that drain a queue. */
static bool is_refused(struct adapter *adapter, bool drains)
{
	return !drains && adapter->profile.refuses_after_reset && READ_ONCE(adapter->was_reset);
}

static bool is_read(const struct ib_send_wr *wr)
{
	return wr->opcode == IB_WR_RDMA_READ || wr->opcode == IB_WR_RDMA_READ_WITH_INV;
}

static bool is_malformed(struct adapter *adapter, struct queue_pair *pair,
			 const struct ib_send_wr *wr)
{
	bool reads = is_read(wr);
	struct ib_qp *qp = pair->qp;
	u64 segments = pair->cap.max_send_sge, length = 0;

	if (wr->opcode == IB_WR_REG_MR || wr->opcode == IB_WR_LOCAL_INV)
		return false;
	if (reads)
		segments = min_t(u64, segments, qp->device->attrs.max_sge_rd);
	if (VIOLATED(adapter, wr->num_sge > segments, "opcode %d cannot have %d segments",
		     wr->opcode, wr->num_sge))
		return true;
	for (int index = 0; index < wr->num_sge; index++) {
		/* Some adapters take it for 2 GiB. */
		if (VIOLATED(adapter, !wr->sg_list[index].length, "a segment is empty"))
			return true;
		length += wr->sg_list[index].length;
	}
	return VIOLATED(adapter, wr->send_flags & IB_SEND_INLINE && length > pair->cap.max_inline_data,
			"%llu bytes cannot be inline", length) ||
	       VIOLATED(adapter, reads && length && rdma_protocol_iwarp(qp->device, 1) &&
				 wr->sg_list->lkey == qp->pd->local_dma_lkey,
			"the sink of an iWARP Read is not a region");
}

static bool overruns(struct adapter *adapter, const char *name, u32 *used, u32 size,
		     struct ib_cq *cq, u32 count)
{
	struct completion_queue *completions = to_completion_queue(cq);

	if (VIOLATED(adapter, *used + count > size, "%u more requests overrun a %s queue with %u of %u",
		     count, name, *used, size) ||
	    VIOLATED(adapter, completions->promised + count > completions->size,
		     "%u requests can overrun a completion queue of %u",
		     completions->promised + count, completions->size))
		return true;
	*used += count;
	completions->promised += count;
	return false;
}

/* That is wrong only if the peer gives each request its own key, so the check is optional. */
static bool overtakes_read(struct queue_pair *pair, const struct ib_send_wr *wr)
{
	if (wr->opcode != IB_WR_SEND_WITH_INV || wr->send_flags & IB_SEND_FENCE)
		return false;
	for (u32 index = 0; index < pair->reads; index++)
		if (pair->read_keys[index] == wr->ex.invalidate_rkey)
			return true;
	return false;
}

static int admit_sends(struct adapter *adapter, struct queue_pair *pair,
		       const struct ib_send_wr *first)
{
	const struct ib_send_wr *wr;
	u32 count = 0;

	if (is_refused(adapter, first->opcode == IB_WR_RDMA_WRITE && !first->num_sge))
		return -EIO;
	for (wr = first; wr; wr = wr->next, count++)
		if (is_malformed(adapter, pair, wr))
			return -EINVAL;
	guard(spinlock_irqsave)(&adapter->lock);
	if (overruns(adapter, "send", &pair->sends, pair->cap.max_send_wr, pair->qp->send_cq, count))
		return -ENOMEM;
	for (wr = first; wr; wr = wr->next) {
		pair->unsignalled.id = wr->wr_id;
		pair->unsignalled.places++;
		if (is_read(wr)) {
			pair->unsignalled.reads++;
			pair->read_keys[pair->reads++] = rdma_wr(wr)->rkey;
		}
		VIOLATED(adapter, adapter->profile.checks_invalidation && overtakes_read(pair, wr),
			 "a Send invalidates the key %#x of a Read in flight", wr->ex.invalidate_rkey);
		if (pair->signals_all || wr->send_flags & IB_SEND_SIGNALED) {
			pair->signals[pair->signal_count++] = pair->unsignalled;
			pair->unsignalled = (struct signal){};
		}
	}
	VIOLATED(adapter, pair->reads > pair->max_reads, "%u Reads are posted, and the peer takes %u",
		 pair->reads, pair->max_reads);
	return 0;
}

static int admit_receives(struct adapter *adapter, struct queue_pair *pair,
			  const struct ib_recv_wr *wr)
{
	u32 count = 0;

	if (is_refused(adapter, !wr->num_sge))
		return -EIO;
	for (; wr; wr = wr->next, count++)
		if (VIOLATED(adapter, wr->num_sge > pair->cap.max_recv_sge,
			     "a receive cannot have %d segments", wr->num_sge))
			return -EINVAL;
	guard(spinlock_irqsave)(&adapter->lock);
	return overruns(adapter, "receive", &pair->receives, pair->cap.max_recv_wr,
			pair->qp->recv_cq, count) ? -ENOMEM : 0;
}

static int post_send(struct ib_qp *qp, const struct ib_send_wr *wr, const struct ib_send_wr **bad)
{
	struct adapter *adapter = adapter_of(qp->device);
	struct queue_pair *pair = to_queue_pair(qp);
	int error = pair->is_followed && wr ? admit_sends(adapter, pair, wr) : 0;

	if (!error)
		return adapter->driver.post_send(qp, wr, bad);
	*bad = wr;
	return error;
}

static int post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	struct adapter *adapter = adapter_of(qp->device);
	struct queue_pair *pair = to_queue_pair(qp);
	int error = pair->is_followed && wr ? admit_receives(adapter, pair, wr) : 0;

	if (!error)
		return adapter->driver.post_recv(qp, wr, bad);
	*bad = wr;
	return error;
}

/* siw lets a Send complete before an earlier Read, so this looks for the request. */
static u32 retire_send(struct queue_pair *pair, u64 id)
{
	for (u32 index = 0; index < pair->signal_count; index++) {
		struct signal *signal = &pair->signals[index];
		u32 places = signal->places;

		if (signal->id != id)
			continue;
		pair->reads -= signal->reads;
		memmove(pair->read_keys, pair->read_keys + signal->reads,
			pair->reads * sizeof(*pair->read_keys));
		memmove(signal, signal + 1, (--pair->signal_count - index) * sizeof(*signal));
		pair->sends -= places;
		return places;
	}
	return 0;
}

/* Returns whether the completion is one of a followed queue pair. */
static bool retire(struct adapter *adapter, struct ib_cq *cq, const struct ib_wc *wc)
{
	bool failed = wc->status != IB_WC_SUCCESS;
	struct queue_pair *pair;
	u32 places = 0;

	guard(spinlock_irqsave)(&adapter->lock);
	/* The completion's queue pair may be gone. */
	list_for_each_entry(pair, &adapter->queue_pairs, link) {
		if (pair->qp != wc->qp)
			continue;
		/* A failed completion has no opcode. */
		if (cq == wc->qp->send_cq && (failed || !(wc->opcode & IB_WC_RECV)))
			places = retire_send(pair, wc->wr_id);
		if (!places && cq == wc->qp->recv_cq && pair->receives &&
		    (failed || wc->opcode & IB_WC_RECV)) {
			pair->receives--;
			places = 1;
		}
		to_completion_queue(cq)->promised -= places;
		return true;
	}
	return false;
}

static int poll_cq(struct ib_cq *cq, int room, struct ib_wc *completions)
{
	struct completion_queue *queue = to_completion_queue(cq);
	struct adapter *adapter = adapter_of(cq->device);
	int count = adapter->driver.poll_cq(cq, room, completions), kept = 0;
	bool is_silent = READ_ONCE(queue->has_failed) ||
			 (adapter->profile.silent_after_reset && READ_ONCE(adapter->was_reset));
	bool for_manager = false;

	for (struct ib_wc *wc = completions; wc < completions + count; wc++) {
		bool is_followed = retire(adapter, cq, wc);

		if (!is_followed || !is_silent)
			completions[kept++] = *wc;
		for_manager |= !is_followed && !wc->status && wc->opcode == IB_WC_RECV;
	}
	/* On RoCE, ESTABLISHED comes from a message that the connection manager receives. */
	if (for_manager && adapter->profile.receive_before_established &&
	    cq->poll_ctx == IB_POLL_UNBOUND_WORKQUEUE && !queue->promised)
		msleep(ESTABLISHED_DELAY_MS);
	return kept;
}

static void fail_completion_queue(struct ib_cq *cq)
{
	struct ib_event event = { .device = cq->device, .element.cq = cq, .event = IB_EVENT_CQ_ERR };

	if (!xchg(&to_completion_queue(cq)->has_failed, true) && cq->event_handler)
		cq->event_handler(&event, cq->cq_context);
}

/* The caller holds the adapter's mutex. */
void queues_fail(struct adapter *adapter, enum queue_failure failure)
{
	struct queue_pair *pair;

	list_for_each_entry(pair, &adapter->queue_pairs, link) {
		struct ib_qp *qp = pair->qp;
		struct ib_event event = { .device = qp->device, .element.qp = qp,
					  .event = IB_EVENT_QP_FATAL };

		/* Drivers report events from their interrupt handlers. */
		scoped_guard(irqsave) {
			if (failure == FAIL_COMPLETION_QUEUE) {
				fail_completion_queue(qp->send_cq);
				fail_completion_queue(qp->recv_cq);
			}
			if (failure != FAIL_SILENTLY)
				qp->event_handler(&event, qp->qp_context);
		}
		adapter->driver.modify_qp(qp, &(struct ib_qp_attr){ .qp_state = IB_QPS_ERR },
					  IB_QP_STATE, NULL);
	}
}

void queues_wrap(struct ib_device_ops *ops)
{
	ops->size_ib_cq += sizeof(struct completion_queue);
	ops->size_ib_qp += sizeof(struct queue_pair);
	ops->create_cq = create_cq;
	ops->destroy_cq = destroy_cq;
	ops->create_qp = create_qp;
	ops->modify_qp = modify_qp;
	ops->destroy_qp = destroy_qp;
	ops->post_send = post_send;
	ops->post_recv = post_recv;
	ops->poll_cq = poll_cq;
}
