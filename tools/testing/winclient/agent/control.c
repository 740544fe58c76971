// SPDX-License-Identifier: GPL-2.0
#include "control.h"

#include <string.h>

#include "peer.h"
#include "smbdirect.h"

static struct link link;
static struct region *regions;

static void emit(enum event event, const void *head, size_t head_size, const void *rest,
		 size_t rest_size)
{
	struct frame frame = { event, head_size + rest_size };

	queue_push(&peer.output, &frame, sizeof(frame));
	queue_push(&peer.output, head, head_size);
	queue_push(&peer.output, rest, rest_size);
}

static void answer(const void *data, size_t size)
{
	emit(EVENT_ANSWER, data, size, NULL, 0);
}

static void report_end(bool violation, const char *reason)
{
	emit(violation ? EVENT_VIOLATION : EVENT_CLOSED, reason, strlen(reason), NULL, 0);
}

static void deliver(const struct arrival *message)
{
	uint32_t head[] = { message->invalidated, message->token };

	emit(EVENT_MESSAGE, head, sizeof(head), message->data, message->length);
}

static void take(struct queue *payload, void *field, size_t size)
{
	if (payload->length < size)
		disconnected("an order is too short");
	memcpy(field, queue_front(payload), size);
	queue_drop(payload, size);
}

static void connect_link(struct queue *payload)
{
	struct endpoint *endpoint = &link.endpoint;
	struct settings settings;
	uint8_t reported;

	take(payload, &settings, sizeof(settings));
	if (!memchr(settings.address, 0, sizeof(settings.address)) ||
	    settings.private_length > PRIVATE_DATA_MAX || settings.send_size < 32)
		disconnected("the settings are not valid");
	link_connect(&link, &settings);
	/* The user library of siw leaves the invalidated token out of its completions. */
	reported = !endpoint_is_iwarp(endpoint);
	emit(EVENT_ANSWER, &reported, 1, endpoint->private_data, endpoint->private_length);
}

static void register_region(struct queue *payload)
{
	struct region *region;
	uint32_t writable;
	uint64_t address;

	take(payload, &writable, sizeof(writable));
	region = region_create(&link.endpoint, queue_front(payload), payload->length, writable);
	region->next = regions;
	regions = region;
	address = (uintptr_t)region->mr->addr;
	emit(EVENT_ANSWER, &address, sizeof(address), &region->token, sizeof(region->token));
}

static void release_region(struct queue *payload)
{
	struct region **place = &regions, *region;
	uint32_t token, fetch;

	take(payload, &token, sizeof(token));
	take(payload, &fetch, sizeof(fetch));
	while (*place && (*place)->token != token)
		place = &(*place)->next;
	region = *place;
	if (!region)
		disconnected("token %#x is not registered", token);
	*place = region->next;
	answer(region->mr->addr, fetch ? region->mr->length : 0);
	region_destroy(region);
}

static void behave(struct queue *payload)
{
	uint8_t grant, answer_keepalives;

	take(payload, &grant, 1);
	take(payload, &answer_keepalives, 1);
	link.send_immediate |= grant && link.withhold_credits;
	link.withhold_credits = !grant;
	link.ignore_keepalives = !answer_keepalives;
	answer(NULL, 0);
}

static void obey(enum order order, struct queue *payload)
{
	if ((order == ORDER_CONNECT) == !!link.endpoint.qp)
		disconnected("the first order, and only that, must connect");
	switch (order) {
	case ORDER_CONNECT:
		return connect_link(payload);
	case ORDER_NEGOTIATE:
		link_negotiate(&link);
		return answer(&link.terms, sizeof(link.terms));
	case ORDER_SEND:
		return link_send(&link, queue_front(payload), payload->length);
	case ORDER_SEND_RAW:
		return link_send_raw(&link, queue_front(payload), payload->length);
	case ORDER_REGISTER:
		return register_region(payload);
	case ORDER_RELEASE:
		return release_region(payload);
	case ORDER_BEHAVE:
		return behave(payload);
	case ORDER_PING:
		link_ping(&link);
		return answer(NULL, 0);
	case ORDER_COUNT:
		return answer(&link.counts, sizeof(link.counts));
	}
	disconnected("order %u is unknown", order);
}

/* The payload is copied out, since the input may move while an order waits. */
static bool next_order(struct frame *frame, struct queue *payload)
{
	if (peer.input.length < sizeof(*frame))
		return false;
	memcpy(frame, queue_front(&peer.input), sizeof(*frame));
	if (peer.input.length - sizeof(*frame) < frame->length)
		return false;
	queue_drop(payload, payload->length);
	queue_push(payload, queue_front(&peer.input) + sizeof(*frame), frame->length);
	queue_drop(&peer.input, sizeof(*frame) + frame->length);
	return true;
}

noreturn void obey_orders(void)
{
	struct queue payload = {};
	struct frame frame;

	peer.report_end = report_end;
	link.deliver = deliver;
	for (;;) {
		if (next_order(&frame, &payload))
			obey(frame.kind, &payload);
		else
			link_wait(&link);
	}
}
