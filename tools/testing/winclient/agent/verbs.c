// SPDX-License-Identifier: GPL-2.0
#include "verbs.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "peer.h"

#define RESOLVE_MILLISECONDS 20000
#define SEND_BUFFERS 128
#define SEND_BUFFER_MIN 2048
#define WINDOW_BINDS 1024
#define RETRIES 7
/* 4.096 us * 2^20, about 4 s: an emulated machine may stall for long. */
#define ACK_TIMEOUT 20
/* rxe passes on the kernel's flag, whose bit has no meaning here on a reliable connection. */
#define WITH_INVALIDATE (IBV_WC_WITH_INV | IBV_WC_IP_CSUM_OK)

/* For calls that return 0, or an error number, or -1 with errno. */
#define try(call) check(#call, (call))
#define create(call) created(#call, (call))

enum work { WORK_SEND = -1, WORK_BIND = -2 }; /* Receives are known by their index. */

static void check(const char *call, int result)
{
	if (result)
		disconnected("%.*s: %s", (int)strcspn(call, "("), call,
			     strerror(result > 0 ? result : errno));
}

static void *created(const char *call, void *object)
{
	check(call, object ? 0 : -1);
	return object;
}

static void await_event(struct endpoint *endpoint, enum rdma_cm_event_type expected)
{
	struct rdma_cm_event *event;

	try(rdma_get_cm_event(endpoint->id->channel, &event));
	if (event->event != expected)
		disconnected("%s, status %d", rdma_event_str(event->event), event->status);
	if (event->param.conn.private_data) {
		endpoint->private_length = event->param.conn.private_data_len;
		memcpy(endpoint->private_data, event->param.conn.private_data,
		       endpoint->private_length);
	}
	rdma_ack_cm_event(event);
}

static void resolve(struct endpoint *endpoint, const struct settings *settings)
{
	struct addrinfo hints = { .ai_flags = AI_NUMERICHOST }, *server;
	struct rdma_event_channel *channel = create(rdma_create_event_channel());
	uint8_t ack_timeout = ACK_TIMEOUT;
	char port[8];

	snprintf(port, sizeof(port), "%u", settings->port);
	if (getaddrinfo(settings->address, port, &hints, &server))
		disconnected("%s is not an IP address", settings->address);
	try(rdma_create_id(channel, &endpoint->id, NULL, RDMA_PS_TCP));
	try(rdma_set_option(endpoint->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &ack_timeout,
			    sizeof(ack_timeout)));
	try(rdma_resolve_addr(endpoint->id, NULL, server->ai_addr, RESOLVE_MILLISECONDS));
	await_event(endpoint, RDMA_CM_EVENT_ADDR_RESOLVED);
	try(rdma_resolve_route(endpoint->id, RESOLVE_MILLISECONDS));
	await_event(endpoint, RDMA_CM_EVENT_ROUTE_RESOLVED);
	freeaddrinfo(server);
}

static struct ring ring_create(struct ibv_pd *pd, uint32_t count, uint32_t size)
{
	void *memory = create(calloc(count, size));
	struct ibv_mr *mr =
		create(ibv_reg_mr(pd, memory, (size_t)count * size, IBV_ACCESS_LOCAL_WRITE));

	return (struct ring){ mr, count, size };
}

static uint8_t *ring_buffer(const struct ring *ring, uint32_t index)
{
	return (uint8_t *)ring->mr->addr + (size_t)(index % ring->count) * ring->size;
}

static void post_receive(struct endpoint *endpoint, uint32_t index)
{
	const struct ring *ring = &endpoint->receives;
	struct ibv_sge sge = { (uintptr_t)ring_buffer(ring, index), ring->size, ring->mr->lkey };
	struct ibv_recv_wr work = { .wr_id = index, .sg_list = &sge, .num_sge = 1 }, *failed;

	try(ibv_post_recv(endpoint->qp, &work, &failed));
}

static void create_queues(struct endpoint *endpoint, const struct settings *settings,
			  uint32_t receives)
{
	struct ibv_context *device = endpoint->id->verbs;
	struct ibv_qp_init_attr attributes = {
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
		.cap = { SEND_BUFFERS + WINDOW_BINDS, receives, 1, 1, 0 },
	};

	endpoint->pd = create(ibv_alloc_pd(device));
	endpoint->completions = create(ibv_create_comp_channel(device));
	endpoint->cq = create(ibv_create_cq(device, attributes.cap.max_send_wr + receives, NULL,
					    endpoint->completions, 0));
	try(ibv_req_notify_cq(endpoint->cq, 0));
	attributes.send_cq = attributes.recv_cq = endpoint->cq;
	try(rdma_create_qp(endpoint->id, endpoint->pd, &attributes));
	endpoint->qp = endpoint->id->qp;
	endpoint->sends = ring_create(endpoint->pd, SEND_BUFFERS,
				      settings->send_size + SEND_BUFFER_MIN);
	endpoint->receives = ring_create(endpoint->pd, receives, settings->receive_size);
	for (uint32_t index = 0; index < receives; index++)
		post_receive(endpoint, index);
}

static void enter_state(struct endpoint *endpoint, enum ibv_qp_state state)
{
	struct ibv_qp_attr attributes = { .qp_state = state };
	int mask;

	try(rdma_init_qp_attr(endpoint->id, &attributes, &mask));
	try(ibv_modify_qp(endpoint->qp, &attributes, mask));
}

void endpoint_connect(struct endpoint *endpoint, const struct settings *settings, uint32_t receives)
{
	/* No retry when the receiver is not ready: credits promise that it is. */
	struct rdma_conn_param offer = {
		.private_data = settings->private_length ? settings->private_data : NULL,
		.private_data_len = settings->private_length,
		.responder_resources = settings->incoming_reads,
		.initiator_depth = settings->outgoing_reads,
		.retry_count = RETRIES,
	};

	resolve(endpoint, settings);
	create_queues(endpoint, settings, receives);
	offer.qp_num = endpoint->qp->qp_num;
	/* librdmacm leaves the end of the handshake to the caller if the id has no queue pair. */
	if (settings->early_send)
		endpoint->id->qp = NULL;
	try(rdma_connect(endpoint->id, &offer));
	endpoint->established = !settings->early_send;
	if (endpoint->established) {
		await_event(endpoint, RDMA_CM_EVENT_ESTABLISHED);
		return;
	}
	await_event(endpoint, RDMA_CM_EVENT_CONNECT_RESPONSE);
	enter_state(endpoint, IBV_QPS_INIT);
	enter_state(endpoint, IBV_QPS_RTR);
	enter_state(endpoint, IBV_QPS_RTS);
}

bool endpoint_is_iwarp(const struct endpoint *endpoint)
{
	return endpoint->id->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
}

uint8_t *endpoint_send_buffer(struct endpoint *endpoint)
{
	if (endpoint->sends_posted - endpoint->sends_completed == endpoint->sends.count)
		return NULL;
	return ring_buffer(&endpoint->sends, endpoint->sends_posted);
}

void endpoint_send(struct endpoint *endpoint, uint32_t length)
{
	uint8_t *buffer = ring_buffer(&endpoint->sends, endpoint->sends_posted++);
	struct ibv_sge sge = { (uintptr_t)buffer, length, endpoint->sends.mr->lkey };
	struct ibv_send_wr *failed, work = {
		.wr_id = WORK_SEND,
		.opcode = IBV_WR_SEND,
		.sg_list = &sge,
		.num_sge = 1,
	};

	try(ibv_post_send(endpoint->qp, &work, &failed));
}

static void complete(struct endpoint *endpoint, const struct ibv_wc *done, arrival_handler handler,
		     void *context)
{
	if (done->status != IBV_WC_SUCCESS) {
		require(done->status != IBV_WC_RNR_RETRY_EXC_ERR);
		require(done->status != IBV_WC_LOC_LEN_ERR);
		disconnected("%s", ibv_wc_status_str(done->status));
	}
	if (done->wr_id == (uint64_t)WORK_SEND) {
		endpoint->sends_completed++;
		if (!endpoint->established)
			try(rdma_establish(endpoint->id));
		endpoint->established = true;
	} else if (done->wr_id != (uint64_t)WORK_BIND) {
		struct arrival arrival = {
			.data = ring_buffer(&endpoint->receives, done->wr_id),
			.length = done->byte_len,
			.invalidated = done->wc_flags & WITH_INVALIDATE,
			.token = done->invalidated_rkey,
		};

		handler(context, &arrival);
		post_receive(endpoint, done->wr_id);
	}
}

static void drain_completions(struct endpoint *endpoint, arrival_handler handler, void *context)
{
	struct ibv_wc done;

	while (ibv_poll_cq(endpoint->cq, 1, &done) > 0)
		complete(endpoint, &done, handler, context);
}

void endpoint_wait(struct endpoint *endpoint, arrival_handler handler, void *context)
{
	enum { PEER, COMPLETIONS, EVENTS, SOURCES };
	struct pollfd sources[SOURCES] = {
		[PEER] = { peer.fd, POLLIN | (peer.output.length ? POLLOUT : 0), 0 },
		[COMPLETIONS] = { endpoint->qp ? endpoint->completions->fd : -1, POLLIN, 0 },
		[EVENTS] = { endpoint->qp ? endpoint->id->channel->fd : -1, POLLIN, 0 },
	};
	struct rdma_cm_event *event;
	struct ibv_cq *cq;
	void *unused;

	if (poll(sources, SOURCES, -1) < 0 && errno != EINTR)
		disconnected("poll: %s", strerror(errno));
	if (sources[COMPLETIONS].revents) {
		try(ibv_get_cq_event(endpoint->completions, &cq, &unused));
		ibv_ack_cq_events(cq, 1);
		try(ibv_req_notify_cq(cq, 0));
		drain_completions(endpoint, handler, context);
	}
	if (sources[EVENTS].revents) {
		/* What arrived before the end still counts. */
		drain_completions(endpoint, handler, context);
		try(rdma_get_cm_event(endpoint->id->channel, &event));
		disconnected("%s", rdma_event_str(event->event));
	}
	if (sources[PEER].revents)
		peer_exchange();
}

/* On InfiniBand and RoCE the only user memory that a Send can invalidate is a type 2 window. */
static void open_window(struct endpoint *endpoint, struct region *region, unsigned int access)
{
	struct ibv_send_wr *failed, work = { .wr_id = WORK_BIND, .opcode = IBV_WR_BIND_MW };

	region->window = create(ibv_alloc_mw(endpoint->pd, IBV_MW_TYPE_2));
	region->token = ibv_inc_rkey(region->window->rkey);
	work.bind_mw.mw = region->window;
	work.bind_mw.rkey = region->token;
	work.bind_mw.bind_info = (struct ibv_mw_bind_info){
		region->mr, (uintptr_t)region->mr->addr, region->mr->length, access
	};
	try(ibv_post_send(endpoint->qp, &work, &failed));
}

struct region *region_create(struct endpoint *endpoint, const void *content, size_t size,
			     bool writable)
{
	unsigned int remote = writable ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
	bool windowed = !endpoint_is_iwarp(endpoint);
	unsigned int access = IBV_ACCESS_LOCAL_WRITE | (windowed ? IBV_ACCESS_MW_BIND : remote);
	struct region *region = create(calloc(1, sizeof(*region)));
	void *memory = memcpy(create(malloc(size)), content, size);

	region->mr = create(ibv_reg_mr(endpoint->pd, memory, size, access));
	region->token = region->mr->rkey;
	if (windowed)
		open_window(endpoint, region, remote);
	return region;
}

void region_destroy(struct region *region)
{
	void *memory = region->mr->addr;

	if (region->window)
		try(ibv_dealloc_mw(region->window));
	try(ibv_dereg_mr(region->mr));
	free(memory);
	free(region);
}
