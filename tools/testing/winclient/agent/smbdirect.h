/* SPDX-License-Identifier: GPL-2.0 */
/* The initiator's side of MS-SMBD. It holds the server to each rule that a receiver can check. */
#ifndef WINCLIENT_SMBDIRECT_H
#define WINCLIENT_SMBDIRECT_H

#include "queue.h"
#include "verbs.h"

/* MS-SMBD 3.1.4.1, note 3. The read depths of Windows are not known. */
#define WINDOWS_SETTINGS                                                              \
	{ .credits = 255, .send_size = 1364, .receive_size = 8192,                    \
	  .fragmented_size = 1 << 20, .incoming_reads = 16, .outgoing_reads = 16 }

/* MS-SMBD 2.2.2 */
struct negotiate_response {
	uint16_t min_version, max_version, version, reserved;
	uint16_t credits_requested, credits_granted;
	uint32_t status, max_read_write, send_size, receive_size, fragmented_size;
};

/* Also the answer to ORDER_COUNT. */
struct counts {
	uint32_t fragments_sent, fragments_received, empty_received, largest_received;
	uint32_t keepalives_received;
	uint32_t send_credits, peer_credits;
};

struct link {
	struct endpoint endpoint;
	struct settings settings;
	enum { LINK_RAW, LINK_NEGOTIATING, LINK_ESTABLISHED } state;
	struct negotiate_response terms;
	struct counts counts;
	/* Gets each whole message; before negotiation, each Send. */
	void (*deliver)(const struct arrival *message);

	/* Faults that a test can switch on. */
	bool withhold_credits, ignore_keepalives;

	uint32_t credit_target;
	bool send_immediate;
	enum { KEEPALIVE_NONE, KEEPALIVE_PENDING, KEEPALIVE_SENT } keepalive;

	/* Messages, each behind its length, and what is left of the one being sent. */
	struct queue outgoing;
	uint32_t unsent;

	struct queue reassembly;
	uint32_t reassembly_remaining;
	bool invalidated;
	uint32_t invalidated_token;
};

void link_connect(struct link *link, const struct settings *settings);
void link_negotiate(struct link *link);
void link_send(struct link *link, const void *message, uint32_t length);
/* One Send as given. It spends a credit if there is one, and goes out if there is none. */
void link_send_raw(struct link *link, const void *data, uint32_t length);
/* Asks for a response, and returns once anything has arrived. */
void link_ping(struct link *link);
/* Sends what the credits allow, then sleeps until there is something new. */
void link_wait(struct link *link);

#endif
