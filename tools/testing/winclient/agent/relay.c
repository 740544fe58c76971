// SPDX-License-Identifier: GPL-2.0
#include "relay.h"

#include <arpa/inet.h>
#include <err.h>
#include <string.h>

#include "peer.h"
#include "smbdirect.h"

static void report_end(bool violation, const char *reason)
{
	warnx("%s: %s", violation ? "violation" : "disconnected", reason);
}

static void deliver(const struct arrival *message)
{
	uint32_t length = htonl(message->length);

	queue_push(&peer.output, &length, sizeof(length));
	queue_push(&peer.output, message->data, message->length);
}

static bool forward_next(struct link *link)
{
	uint32_t length;

	if (peer.input.length < sizeof(length))
		return false;
	memcpy(&length, queue_front(&peer.input), sizeof(length));
	length = ntohl(length);
	if (peer.input.length - sizeof(length) < length)
		return false;
	link_send(link, queue_front(&peer.input) + sizeof(length), length);
	queue_drop(&peer.input, sizeof(length) + length);
	return true;
}

noreturn void relay(const struct settings *settings)
{
	struct link link = { .deliver = deliver };

	peer.report_end = report_end;
	link_connect(&link, settings);
	link_negotiate(&link);
	for (;;)
		if (!forward_next(&link))
			link_wait(&link);
}
