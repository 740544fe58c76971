// SPDX-License-Identifier: GPL-2.0
#include "smbdirect.h"

#include <string.h>
#include <sys/param.h>

#include "peer.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "wire fields are used as they are");

#define VERSION 0x0100
#define RESPONSE_REQUESTED 0x0001
#define DATA_OFFSET 24
#define MIN_RECEIVE_SIZE 128
#define MIN_FRAGMENTED_SIZE 131072
/* Receives beyond the credit limit: for grants that the last send credit forces. */
#define SPARE_RECEIVES 32

/* MS-SMBD 2.2.1 */
struct negotiate_request {
	uint16_t min_version, max_version, reserved, credits_requested;
	uint32_t send_size, receive_size, fragmented_size;
};

/* MS-SMBD 2.2.3 */
struct transfer {
	uint16_t credits_requested, credits_granted, flags, reserved;
	uint32_t remaining, data_offset, data_length;
};

void link_connect(struct link *link, const struct settings *settings)
{
	link->settings = *settings;
	endpoint_connect(&link->endpoint, settings, settings->credits + SPARE_RECEIVES);
}

/* MS-SMBD 3.1.5.7 */
static void accept_terms(struct link *link, const struct arrival *arrival)
{
	struct negotiate_response *terms = &link->terms;

	require(arrival->length >= sizeof(*terms));
	memcpy(terms, arrival->data, sizeof(*terms));
	if (terms->status)
		disconnected("negotiation failed with status %#x", terms->status);
	require(terms->version == VERSION);
	require(terms->receive_size >= MIN_RECEIVE_SIZE);
	require(terms->fragmented_size >= MIN_FRAGMENTED_SIZE);
	require(terms->credits_granted > 0);
	require(terms->credits_requested > 0);
	require(terms->send_size <= link->settings.receive_size);
	link->credit_target = MIN(terms->credits_requested, link->settings.credits);
	link->counts.send_credits = terms->credits_granted;
	link->state = LINK_ESTABLISHED;
}

static void reassemble(struct link *link, const struct transfer *header, const uint8_t *data)
{
	if (link->reassembly.length)
		require(link->reassembly_remaining == header->data_length + header->remaining);
	link->reassembly_remaining = header->remaining;
	queue_push(&link->reassembly, data, header->data_length);
	if (header->remaining)
		return;
	link->deliver(&(struct arrival){ queue_front(&link->reassembly), link->reassembly.length,
					 link->invalidated, link->invalidated_token });
	queue_drop(&link->reassembly, link->reassembly.length);
	link->invalidated = false;
}

/* MS-SMBD 3.1.5.8, and the rules of 3.1.5.1 as the receiver sees them. */
static void check_transfer(const struct link *link, const struct transfer *header, uint32_t length)
{
	uint32_t peer_credits = link->counts.peer_credits;

	require(length <= MAX(link->terms.send_size, MIN_RECEIVE_SIZE));
	require(header->credits_requested > 0);
	require(header->data_offset % 8 == 0);
	require((uint64_t)header->data_offset + header->data_length <= length);
	require((uint64_t)header->data_length + header->remaining <=
		link->settings.fragmented_size);
	require(header->data_length ? header->data_offset >= DATA_OFFSET : !header->data_offset);
	require(peer_credits > 0);
	require(peer_credits > 1 || header->credits_granted > 0);
}

static void accept_transfer(struct link *link, const struct arrival *arrival)
{
	struct counts *counts = &link->counts;
	struct transfer header;

	require(arrival->length >= sizeof(header));
	memcpy(&header, arrival->data, sizeof(header));
	check_transfer(link, &header, arrival->length);
	counts->peer_credits--;
	counts->send_credits += header.credits_granted;
	counts->largest_received = MAX(counts->largest_received, arrival->length);
	link->credit_target = MIN(header.credits_requested, link->settings.credits);
	if (link->keepalive == KEEPALIVE_SENT)
		link->keepalive = KEEPALIVE_NONE;
	if (header.flags & RESPONSE_REQUESTED) {
		counts->keepalives_received++;
		link->send_immediate |= !link->ignore_keepalives;
	}
	if (arrival->invalidated) {
		require(!link->invalidated);
		link->invalidated = true;
		link->invalidated_token = arrival->token;
	}
	/* Answering every empty message with another would never end. */
	if (header.data_length ? counts->peer_credits <= link->credit_target / 2 :
				 counts->peer_credits < MAX(link->credit_target / 2, 1))
		link->send_immediate |= !link->withhold_credits;
	if (!header.data_length) {
		counts->empty_received++;
		return;
	}
	counts->fragments_received++;
	reassemble(link, &header, arrival->data + header.data_offset);
}

static void arrived(void *context, const struct arrival *arrival)
{
	struct link *link = context;

	if (link->state == LINK_RAW)
		link->deliver(arrival);
	else if (link->state == LINK_NEGOTIATING)
		accept_terms(link, arrival);
	else
		accept_transfer(link, arrival);
}

/* MS-SMBD 3.1.5.9 */
static uint32_t credits_to_grant(const struct link *link)
{
	const struct counts *counts = &link->counts;

	if (link->withhold_credits)
		return 0;
	if (counts->peer_credits < link->credit_target)
		return link->credit_target - counts->peer_credits;
	return counts->send_credits == 1 && counts->peer_credits < link->endpoint.receives.count;
}

static void take_fragment(struct link *link, struct transfer *header, uint8_t *buffer)
{
	uint32_t room = MIN(link->settings.send_size, link->terms.receive_size) - DATA_OFFSET;

	if (!link->unsent) {
		memcpy(&link->unsent, queue_front(&link->outgoing), sizeof(link->unsent));
		queue_drop(&link->outgoing, sizeof(link->unsent));
	}
	header->data_offset = DATA_OFFSET;
	header->data_length = MIN(link->unsent, room);
	header->remaining = link->unsent -= header->data_length;
	memset(buffer, 0, DATA_OFFSET);
	memcpy(buffer + DATA_OFFSET, queue_front(&link->outgoing), header->data_length);
	queue_drop(&link->outgoing, header->data_length);
	link->counts.fragments_sent++;
}

/* MS-SMBD 3.1.5.1. Returns whether a message went out. */
static bool send_next(struct link *link)
{
	struct counts *counts = &link->counts;
	uint8_t *buffer = endpoint_send_buffer(&link->endpoint);
	struct transfer header = {
		.credits_requested = link->settings.credits,
		.credits_granted = credits_to_grant(link),
	};

	if (!buffer || !(link->outgoing.length || link->send_immediate))
		return false;
	if (!counts->send_credits || (counts->send_credits == 1 && !header.credits_granted))
		return false;
	if (link->outgoing.length)
		take_fragment(link, &header, buffer);
	if (link->keepalive == KEEPALIVE_PENDING) {
		header.flags = RESPONSE_REQUESTED;
		link->keepalive = KEEPALIVE_SENT;
	}
	counts->send_credits--;
	counts->peer_credits += header.credits_granted;
	link->send_immediate = false;
	memcpy(buffer, &header, sizeof(header));
	endpoint_send(&link->endpoint, MAX(header.data_offset + header.data_length, sizeof(header)));
	return true;
}

static void send_all(struct link *link)
{
	while (link->state == LINK_ESTABLISHED && send_next(link))
		;
}

void link_wait(struct link *link)
{
	send_all(link);
	endpoint_wait(&link->endpoint, arrived, link);
}

void link_send_raw(struct link *link, const void *data, uint32_t length)
{
	uint8_t *buffer;

	if (length > link->endpoint.sends.size)
		disconnected("a Send of %u bytes does not fit its buffer", length);
	send_all(link);
	while (!(buffer = endpoint_send_buffer(&link->endpoint)))
		endpoint_wait(&link->endpoint, arrived, link);
	memcpy(buffer, data, length);
	link->counts.send_credits -= !!link->counts.send_credits;
	endpoint_send(&link->endpoint, length);
}

void link_negotiate(struct link *link)
{
	const struct settings *settings = &link->settings;
	struct negotiate_request request = {
		.min_version = VERSION,
		.max_version = VERSION,
		.credits_requested = settings->credits,
		.send_size = settings->send_size,
		.receive_size = settings->receive_size,
		.fragmented_size = settings->fragmented_size,
	};

	link->state = LINK_NEGOTIATING;
	link_send_raw(link, &request, sizeof(request));
	while (link->state != LINK_ESTABLISHED)
		link_wait(link);
}

void link_send(struct link *link, const void *message, uint32_t length)
{
	if (!length || length > link->terms.fragmented_size)
		disconnected("cannot send a message of %u bytes; the server takes 1 to %u", length,
			     link->terms.fragmented_size);
	queue_push(&link->outgoing, &length, sizeof(length));
	queue_push(&link->outgoing, message, length);
	send_all(link);
}

void link_ping(struct link *link)
{
	link->keepalive = KEEPALIVE_PENDING;
	link->send_immediate = true;
	while (link->keepalive != KEEPALIVE_NONE)
		link_wait(link);
}
