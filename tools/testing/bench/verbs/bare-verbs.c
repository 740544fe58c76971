// SPDX-License-Identifier: GPL-2.0
/*
 * Makes the transfers of SMB Direct with nothing around them: a Send asks, an RDMA Write or Read
 * moves the data, and a Send answers. The memory is registered once, and there is no file.
 *
 *   bare-verbs serve ADDRESS
 *   bare-verbs read|write ADDRESS BYTES COUNT DEPTH
 *
 * The server trusts its client. Run it only in a lab guest.
 */

#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define PORT "7471"
#define MAX_BYTES (1 << 20)
#define MAX_DEPTH 32
/* One answer in so many is signalled, which frees the send queue. */
#define SIGNAL_INTERVAL 16

struct request {
	uint64_t address;
	uint32_t key, len, is_write, is_last;
};

static struct {
	char data[MAX_BYTES];
	struct request requests[2 * MAX_DEPTH], answer;
} memory __attribute__((aligned(4096)));

static struct rdma_cm_id *id;
static struct ibv_mr *region;
static struct ibv_cq *completions;

#define check(call) ((call) ? err(1, "%s", #call) : (void)0)

static void post_receive(struct request *request)
{
	check(rdma_post_recv(id, request, request, sizeof(*request), region));
}

static void post_send(struct request *request, bool is_signalled)
{
	check(rdma_post_send(id, NULL, request, sizeof(*request), region,
			     is_signalled ? IBV_SEND_SIGNALED : 0));
}

static void create_queues(void)
{
	struct ibv_comp_channel *channel = ibv_create_comp_channel(id->verbs);
	struct ibv_qp_init_attr attributes = {
		.cap = { 8 * MAX_DEPTH, 2 * MAX_DEPTH, 1, 1, 0 },
		.qp_type = IBV_QPT_RC,
	};

	check(!channel);
	check(!(completions = ibv_create_cq(id->verbs, 16 * MAX_DEPTH, NULL, channel, 0)));
	attributes.send_cq = attributes.recv_cq = completions;
	check(rdma_create_qp(id, NULL, &attributes));
	check(!(region = ibv_reg_mr(id->pd, &memory, sizeof(memory),
				    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
					    IBV_ACCESS_REMOTE_WRITE)));
	for (int i = 0; i < 2 * MAX_DEPTH; i++)
		post_receive(&memory.requests[i]);
}

/* Sleeps until there is one, as a file server does. */
static struct ibv_wc next_completion(void)
{
	struct ibv_wc completion;
	struct ibv_cq *queue;
	void *context;

	while (!ibv_poll_cq(completions, 1, &completion)) {
		check(ibv_req_notify_cq(completions, 0));
		if (ibv_poll_cq(completions, 1, &completion))
			break;
		check(ibv_get_cq_event(completions->channel, &queue, &context));
		ibv_ack_cq_events(queue, 1);
	}
	if (completion.status)
		errx(1, "%s", ibv_wc_status_str(completion.status));
	return completion;
}

static void serve_one_client(void)
{
	for (unsigned int answers = 0;;) {
		struct ibv_wc done = next_completion();
		struct request *request = (struct request *)done.wr_id;

		if (done.opcode == IBV_WC_SEND)
			continue;
		if (request->is_last)
			return;
		if (done.opcode == IBV_WC_RECV && request->is_write) {
			check(rdma_post_read(id, request, memory.data, request->len, region,
					     IBV_SEND_SIGNALED, request->address, request->key));
			continue;
		}
		if (!request->is_write)
			check(rdma_post_write(id, NULL, memory.data, request->len, region, 0,
					      request->address, request->key));
		post_receive(request);
		post_send(&memory.answer, ++answers % SIGNAL_INTERVAL == 0);
	}
}

static void serve(void)
{
	struct rdma_conn_param depths = { .initiator_depth = MAX_DEPTH, .rnr_retry_count = 6 };
	struct rdma_cm_id *listener = id;

	check(rdma_listen(listener, 1));
	for (;;) {
		check(rdma_get_request(listener, &id));
		create_queues();
		check(rdma_accept(id, &depths));
		serve_one_client();
		rdma_disconnect(id);
	}
}

static void ask(bool is_write, int len, int count, int depth)
{
	struct rdma_conn_param depths = { .responder_resources = MAX_DEPTH, .retry_count = 7 };
	int asked = 0, answered = 0;

	if (len > MAX_BYTES || depth > MAX_DEPTH)
		errx(2, "at most %d bytes, and %d at once", MAX_BYTES, MAX_DEPTH);
	create_queues();
	check(rdma_connect(id, &depths));
	memory.answer = (struct request){ (uintptr_t)memory.data, region->rkey, len, is_write, 0 };
	while (answered < count) {
		struct ibv_wc done;

		while (asked < count && asked - answered < depth)
			post_send(&memory.answer, ++asked % SIGNAL_INTERVAL == 0);
		done = next_completion();
		if (done.opcode == IBV_WC_RECV) {
			post_receive((struct request *)done.wr_id);
			answered++;
		}
	}
	memory.answer.is_last = true;
	post_send(&memory.answer, false);
	/* The server disconnects, and this waits for that. */
	check(rdma_get_cm_event(id->channel, &id->event));
}

int main(int argc, char **argv)
{
	bool is_server = argc == 3 && !strcmp(argv[1], "serve");
	struct rdma_addrinfo *address, hints = {
		.ai_flags = is_server ? RAI_PASSIVE : 0,
		.ai_port_space = RDMA_PS_TCP,
	};

	if (!is_server && argc != 6)
		errx(2, "usage: bare-verbs serve ADDRESS | read|write ADDRESS BYTES COUNT DEPTH");
	check(rdma_getaddrinfo(argv[2], PORT, &hints, &address));
	check(rdma_create_ep(&id, address, NULL, NULL));
	if (is_server)
		serve();
	ask(!strcmp(argv[1], "write"), atoi(argv[3]), atoi(argv[4]), atoi(argv[5]));
}
