// SPDX-License-Identifier: GPL-2.0
/*
 * Holds one reliable RDMA connection for `rsmbctl rdma test`.
 *
 * As a program of its own, this keeps unsafe code out of rsmbctl, and makes the
 * RDMA libraries optional. It knows nothing of SMB.
 *
 * Standard input is a socket, on which orders come in and events go out. Each
 * order but SEND is answered by DONE or FAILED. Standard output is a file in
 * memory, which the peer reads and writes directly, so bulk data never crosses
 * the socket. The other end of all this is src/client/verbs.rs.
 */

#define _GNU_SOURCE
#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

enum order { FIND_DEVICES, RESOLVE_ADDRESS, RESOLVE_ROUTE, CONNECT, REGISTER, BIND_WINDOW, SEND };
enum event { DONE, RECEIVED, FAILED };
enum source { CALL, CONNECTION_MANAGER, COMPLETION, ADAPTER };

/* `length` bytes follow it. */
struct frame {
	uint32_t kind, length;
	int64_t values[4];
};

/* Equal buffers in one memory region. */
struct ring {
	struct ibv_mr *mr;
	uint32_t count, size;
};

#define SOCKET STDIN_FILENO
#define SEND_BUFFERS 64
#define READ_DEPTH 32
#define RETRIES 7
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)
#define TYPE_2_WINDOWS (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)
/* How long to wait for the event that says why work was flushed. */
#define CAUSE_MILLISECONDS 200
/* Receives are known by their index. */
#define WORK_SEND UINT64_MAX
#define WORK_BIND (UINT64_MAX - 1)

static struct rdma_event_channel *events;
static struct rdma_cm_id *id;
static struct ibv_device_attr device;
static struct ibv_comp_channel *completions;
static struct ibv_cq *cq;
static struct ring sends, receives;
static uint32_t sends_posted, sends_completed;
static struct ibv_wc first_flushed;
static bool connected;
static int memory_file;
static struct ibv_mr *memory;
static struct ibv_mw *window;

static void emit(enum event kind, const int64_t values[4], const void *data, size_t length)
{
	struct frame frame = { kind, length, { values[0], values[1], values[2], values[3] } };
	struct iovec parts[] = { { &frame, sizeof(frame) }, { (void *)data, length } };

	if (writev(SOCKET, parts, 2) != (ssize_t)(sizeof(frame) + length))
		exit(EXIT_FAILURE);
}

#define emit_text(kind, text, ...) emit(kind, (int64_t[4]){ __VA_ARGS__ }, text, strlen(text))

static _Noreturn void fail(enum source source, const char *text, int64_t status, int64_t detail)
{
	emit_text(FAILED, text, source, status, detail);
	exit(EXIT_FAILURE);
}

/* For calls that return 0, or an error number, or -1 with errno. */
static void check(const char *call, int result)
{
	if (result)
		fail(CALL, call, result > 0 ? result : errno, 0);
}

static void *created(const char *call, void *object)
{
	check(call, object ? 0 : -1);
	return object;
}

#define try(function, ...) check(#function, function(__VA_ARGS__))
#define create(function, ...) created(#function, function(__VA_ARGS__))

/* The end of the orders is the end of the program. */
static void take(void *data, size_t length)
{
	if (!length || recv(SOCKET, data, length, MSG_WAITALL) == (ssize_t)length)
		return;
	if (connected)
		rdma_disconnect(id);
	exit(EXIT_SUCCESS);
}

static _Noreturn void fail_by_event(const struct rdma_cm_event *event)
{
	fail(CONNECTION_MANAGER, rdma_event_str(event->event), event->status, 0);
}

static struct rdma_conn_param await_event(enum rdma_cm_event_type expected)
{
	struct rdma_conn_param parameters;
	struct rdma_cm_event *event;

	try(rdma_get_cm_event, events, &event);
	if (event->event != expected)
		fail_by_event(event);
	parameters = event->param.conn;
	rdma_ack_cm_event(event);
	return parameters;
}

static void find_devices(void)
{
	int count = 0;

	create(ibv_get_device_list, &count);
	if (count)
		create(rdma_create_event_channel, );
	emit_text(DONE, "", count);
}

/* Answers with the local device and address. */
static void resolve_address(const char *address, int port, int milliseconds)
{
	struct addrinfo hints = { .ai_flags = AI_NUMERICHOST }, *server;
	char service[8], local[NI_MAXHOST] = "", answer[IBV_SYSFS_NAME_MAX + 1 + NI_MAXHOST];
	struct ibv_port_attr link;

	snprintf(service, sizeof(service), "%d", port);
	check("getaddrinfo", getaddrinfo(address, service, &hints, &server) ? EINVAL : 0);
	if (id)
		try(rdma_destroy_id, id);
	else
		events = create(rdma_create_event_channel, );
	try(rdma_create_id, events, &id, NULL, RDMA_PS_TCP);
	try(rdma_resolve_addr, id, NULL, server->ai_addr, milliseconds);
	await_event(RDMA_CM_EVENT_ADDR_RESOLVED);
	freeaddrinfo(server);

	try(ibv_query_device, id->verbs, &device);
	try(ibv_query_port, id->verbs, id->port_num, &link);
	getnameinfo(rdma_get_local_addr(id), sizeof(struct sockaddr_storage), local, sizeof(local),
		    NULL, 0, NI_NUMERICHOST);
	snprintf(answer, sizeof(answer), "%s %s", ibv_get_device_name(id->verbs->device), local);
	emit_text(DONE, answer, id->verbs->device->transport_type == IBV_TRANSPORT_IWARP,
		  id->port_num, 128 << link.active_mtu);
}

static void resolve_route(int milliseconds)
{
	try(rdma_resolve_route, id, milliseconds);
	await_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
	emit_text(DONE, "", 0);
}

static struct ring create_ring(struct ibv_pd *pd, uint32_t count, uint32_t size)
{
	void *buffers = create(calloc, count, size);
	struct ibv_mr *mr =
		create(ibv_reg_mr, pd, buffers, (size_t)count * size, IBV_ACCESS_LOCAL_WRITE);

	return (struct ring){ mr, count, size };
}

static void *ring_buffer(const struct ring *ring, uint32_t index)
{
	return (char *)ring->mr->addr + (size_t)(index % ring->count) * ring->size;
}

static void post_receive(uint32_t index)
{
	void *buffer = ring_buffer(&receives, index);
	struct ibv_sge sge = { (uintptr_t)buffer, receives.size, receives.mr->lkey };
	struct ibv_recv_wr work = { .wr_id = index, .sg_list = &sge, .num_sge = 1 }, *failed;

	try(ibv_post_recv, id->qp, &work, &failed);
}

/* All receives stay posted from here on. Answers with the read depths. */
static void connect_to_peer(uint32_t receive_count, uint32_t receive_size, uint32_t send_size)
{
	/* One more work request than buffers, for a window. */
	struct ibv_qp_init_attr queues = {
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
		.cap = { SEND_BUFFERS + 1, receive_count, 1, 1, 0 },
	};
	/* No retry when the receiver is not ready: credits promise that it is. */
	struct rdma_conn_param depths = {
		.responder_resources = MIN(device.max_qp_rd_atom, READ_DEPTH),
		.initiator_depth = MIN(device.max_qp_init_rd_atom, READ_DEPTH),
		.retry_count = RETRIES,
	};
	struct ibv_pd *pd = create(ibv_alloc_pd, id->verbs);

	completions = create(ibv_create_comp_channel, id->verbs);
	cq = create(ibv_create_cq, id->verbs, queues.cap.max_send_wr + receive_count, NULL,
		    completions, 0);
	try(ibv_req_notify_cq, cq, 0);
	queues.send_cq = queues.recv_cq = cq;
	try(rdma_create_qp, id, pd, &queues);
	sends = create_ring(pd, SEND_BUFFERS, send_size);
	receives = create_ring(pd, receive_count, receive_size);
	for (uint32_t index = 0; index < receive_count; index++)
		post_receive(index);
	try(rdma_connect, id, &depths);
	depths = await_event(RDMA_CM_EVENT_ESTABLISHED);
	connected = true;
	emit_text(DONE, "", depths.responder_resources, depths.initiator_depth);
}

/*
 * Answers with the address, the token and whether there is a window, which not
 * every adapter or provider has. Less may be tried after a failure.
 */
static void register_memory(size_t length)
{
	int access = IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS;
	void *start;

	if (!window && device.device_cap_flags & TYPE_2_WINDOWS)
		window = ibv_alloc_mw(id->qp->pd, IBV_MW_TYPE_2);
	if (window)
		access |= IBV_ACCESS_MW_BIND;
	try(ftruncate, memory_file, length);
	start = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, memory_file, 0);
	check("mmap", start == MAP_FAILED ? -1 : 0);
	memory = ibv_reg_mr(id->qp->pd, start, length, access);
	if (memory) {
		emit_text(DONE, "", (uintptr_t)start, memory->rkey, !!window);
		return;
	}
	emit_text(FAILED, "ibv_reg_mr", CALL, errno);
	munmap(start, length);
}

/*
 * Gives the start of the memory a token that the peer can invalidate, and must
 * have before the next one. It is answered on completion.
 */
static void bind_window(size_t length)
{
	struct ibv_send_wr *failed, work = { .wr_id = WORK_BIND, .opcode = IBV_WR_BIND_MW };

	work.bind_mw.mw = window;
	work.bind_mw.rkey = ibv_inc_rkey(window->rkey);
	work.bind_mw.bind_info =
		(struct ibv_mw_bind_info){ memory, (uintptr_t)memory->addr, length, REMOTE_ACCESS };
	try(ibv_post_send, id->qp, &work, &failed);
	/* The next bind names the window by this, and the library does not keep it. */
	window->rkey = work.bind_mw.rkey;
}

static void send_message(uint32_t length)
{
	void *buffer = ring_buffer(&sends, sends_posted++);
	struct ibv_sge sge = { (uintptr_t)buffer, length, sends.mr->lkey };
	struct ibv_send_wr *failed, work = {
		.wr_id = WORK_SEND,
		.opcode = IBV_WR_SEND,
		.sg_list = &sge,
		.num_sge = 1,
	};

	check("send", length > sends.size ? EMSGSIZE : 0);
	take(buffer, length);
	try(ibv_post_send, id->qp, &work, &failed);
}

static void obey(void)
{
	char text[NI_MAXHOST] = "";
	struct frame order;
	int64_t *values = order.values;

	take(&order, sizeof(order));
	if (order.kind != SEND)
		take(text, MIN(order.length, sizeof(text) - 1));
	switch (order.kind) {
	case FIND_DEVICES:
		return find_devices();
	case RESOLVE_ADDRESS:
		return resolve_address(text, values[0], values[1]);
	case RESOLVE_ROUTE:
		return resolve_route(values[0]);
	case CONNECT:
		return connect_to_peer(values[0], values[1], values[2]);
	case REGISTER:
		return register_memory(values[0]);
	case BIND_WINDOW:
		return bind_window(values[0]);
	case SEND:
		return send_message(order.length);
	default:
		check("order", EINVAL);
	}
}

static _Noreturn void fail_by_completion(const struct ibv_wc *done)
{
	fail(COMPLETION, ibv_wc_status_str(done->status), done->status, done->vendor_err);
}

static void complete(const struct ibv_wc *done)
{
	if (done->status == IBV_WC_WR_FLUSH_ERR) {
		if (!first_flushed.status)
			first_flushed = *done;
	} else if (done->status != IBV_WC_SUCCESS) {
		fail_by_completion(done);
	} else if (done->wr_id == WORK_SEND) {
		sends_completed++;
	} else if (done->wr_id == WORK_BIND) {
		emit_text(DONE, "", window->rkey);
	} else {
		emit(RECEIVED, (int64_t[4]){ 0 }, ring_buffer(&receives, done->wr_id),
		     MIN(done->byte_len, receives.size));
		post_receive(done->wr_id);
	}
}

static void drain_completions(void)
{
	struct ibv_wc done;
	int count;

	while ((count = ibv_poll_cq(cq, 1, &done)) > 0)
		complete(&done);
	check("ibv_poll_cq", count ? EIO : 0);
}

static void take_completion_event(void)
{
	struct ibv_cq *notified;
	void *unused;

	try(ibv_get_cq_event, completions, &notified, &unused);
	ibv_ack_cq_events(notified, 1);
	try(ibv_req_notify_cq, cq, 0);
}

/* This is how the target of an RDMA Read or Write learns that it failed. */
static void take_adapter_event(void)
{
	struct ibv_async_event event;

	try(ibv_get_async_event, id->verbs, &event);
	ibv_ack_async_event(&event);
	switch (event.event_type) {
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_DEVICE_FATAL:
		fail(ADAPTER, ibv_event_type_str(event.event_type), event.event_type, 0);
	default:
		break;
	}
}

static void serve_connection(void)
{
	enum { ORDERS, COMPLETIONS, ADAPTER_EVENTS, CONNECTION_EVENTS, SOURCES };
	bool can_send = sends_posted - sends_completed < sends.count && !first_flushed.status;
	struct pollfd sources[SOURCES] = {
		[ORDERS] = { SOCKET, can_send ? POLLIN : 0, 0 },
		[COMPLETIONS] = { completions->fd, POLLIN, 0 },
		[ADAPTER_EVENTS] = { id->verbs->async_fd, POLLIN, 0 },
		[CONNECTION_EVENTS] = { events->fd, POLLIN, 0 },
	};
	struct rdma_cm_event *event;
	int ready = poll(sources, SOURCES, first_flushed.status ? CAUSE_MILLISECONDS : -1);

	check("poll", ready < 0 && errno != EINTR ? -1 : 0);
	if (!ready)
		fail_by_completion(&first_flushed);
	if (sources[COMPLETIONS].revents)
		take_completion_event();
	/* A failed completion says more than the events that follow from it. */
	drain_completions();
	if (sources[ADAPTER_EVENTS].revents)
		take_adapter_event();
	if (sources[CONNECTION_EVENTS].revents) {
		try(rdma_get_cm_event, events, &event);
		fail_by_event(event);
	}
	if (sources[ORDERS].revents && !can_send)
		exit(EXIT_FAILURE);
	if (sources[ORDERS].revents)
		obey();
}

int main(void)
{
	struct rlimit locked;
	struct stat input;

	if (fstat(SOCKET, &input) || !S_ISSOCK(input.st_mode)) {
		fputs("rsmbd-rdma is for rsmbctl to run; see rsmbctl(8)\n", stderr);
		return EXIT_FAILURE;
	}
	/* What a library prints must not end up in the memory. */
	memory_file = dup(STDOUT_FILENO);
	dup2(STDERR_FILENO, STDOUT_FILENO);
	if (!getrlimit(RLIMIT_MEMLOCK, &locked)) {
		locked.rlim_cur = locked.rlim_max;
		setrlimit(RLIMIT_MEMLOCK, &locked);
	}
	while (!connected)
		obey();
	for (;;)
		serve_connection();
}
