/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The TCP side. A process serves one TCP connection and one RDMA connection, and ends with either.
 */
#ifndef WINCLIENT_PEER_H
#define WINCLIENT_PEER_H

#include <stdbool.h>
#include <stdnoreturn.h>

#include "queue.h"

struct peer {
	int fd;
	struct queue input, output;
	/* Called before the process ends, to pass the reason on. */
	void (*report_end)(bool violation, const char *reason);
};

extern struct peer peer;

/* Moves what can be moved without waiting; exits if the peer has gone. */
void peer_exchange(void);

noreturn void end_process(bool violation, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* The RDMA connection could not be made, or is lost. */
#define disconnected(...) end_process(false, __VA_ARGS__)

/* The server must meet the condition. */
#define require(condition) \
	((condition) ? (void)0 : end_process(true, "the server broke the rule %s", #condition))

#endif
