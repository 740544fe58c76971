/* SPDX-License-Identifier: GPL-2.0 */
/* A reliable connection on librdmacm and libibverbs. Failures end the process. */
#ifndef WINCLIENT_VERBS_H
#define WINCLIENT_VERBS_H

#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdint.h>

#define PRIVATE_DATA_MAX 56

/* Also the payload of ORDER_CONNECT. */
struct settings {
	char address[64];
	uint8_t private_data[PRIVATE_DATA_MAX];
	uint32_t send_size, receive_size, fragmented_size;
	uint16_t credits, port;
	uint8_t incoming_reads, outgoing_reads, private_length;
	/* Hold back the last message of the handshake until the first Send has arrived. */
	uint8_t early_send;
};

/* Equal buffers in one memory region, used in turn. */
struct ring {
	struct ibv_mr *mr;
	uint32_t count, size;
};

struct endpoint {
	struct rdma_cm_id *id;
	struct ibv_pd *pd;
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	struct ibv_comp_channel *completions;
	struct ring sends, receives;
	uint32_t sends_posted, sends_completed;
	bool established;
	uint8_t private_data[UINT8_MAX], private_length;
};

struct arrival {
	const uint8_t *data;
	uint32_t length;
	bool invalidated;
	uint32_t token;
};

typedef void (*arrival_handler)(void *context, const struct arrival *arrival);

/* Memory that the server may reach. */
struct region {
	struct region *next;
	struct ibv_mr *mr;
	struct ibv_mw *window;
	uint32_t token;
};

/* Keeps `receives` receives posted at all times. */
void endpoint_connect(struct endpoint *endpoint, const struct settings *settings,
		      uint32_t receives);
bool endpoint_is_iwarp(const struct endpoint *endpoint);

/* The buffer of the next Send, or NULL while the send queue is full. */
uint8_t *endpoint_send_buffer(struct endpoint *endpoint);
void endpoint_send(struct endpoint *endpoint, uint32_t length);

/* Sleeps until the endpoint, which may be unconnected, or the peer has work, and does it. */
void endpoint_wait(struct endpoint *endpoint, arrival_handler handler, void *context);

struct region *region_create(struct endpoint *endpoint, const void *content, size_t size,
			     bool writable);
void region_destroy(struct region *region);

#endif
