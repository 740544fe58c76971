/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The protocol by which direct.py drives one RDMA connection over one TCP connection. Each order
 * and each event is a struct frame and its payload. Numbers are 32 bits and little-endian.
 */
#ifndef WINCLIENT_CONTROL_H
#define WINCLIENT_CONTROL_H

#include <stdint.h>
#include <stdnoreturn.h>

struct frame {
	uint32_t kind, length;
};

enum order {
	/* struct settings. Answer: a byte for "invalidation is reported", then private data. */
	ORDER_CONNECT = 1,
	/* Answer: struct negotiate_response. */
	ORDER_NEGOTIATE,
	/* An upper-layer message. No answer. */
	ORDER_SEND,
	/* The bytes of one Send. No answer. */
	ORDER_SEND_RAW,
	/* writable, then the content. Answer: the 64-bit address and the token. */
	ORDER_REGISTER,
	/* token, fetch. Answer: the content, if fetch is set. */
	ORDER_RELEASE,
	/* A byte each for "grant credits" and "answer keepalives". Empty answer. */
	ORDER_BEHAVE,
	/* Empty answer, once the server has responded. */
	ORDER_PING,
	/* Answer: struct counts. */
	ORDER_COUNT,
};

enum event {
	EVENT_ANSWER = 1,
	/* invalidated, token, then the message. */
	EVENT_MESSAGE,
	/* Either is the last event, and carries its reason as text. */
	EVENT_CLOSED,
	EVENT_VIOLATION,
};

noreturn void obey_orders(void);

#endif
