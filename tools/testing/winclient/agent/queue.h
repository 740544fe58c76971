/* SPDX-License-Identifier: GPL-2.0 */
/* A growing first-in first-out queue of bytes. */
#ifndef WINCLIENT_QUEUE_H
#define WINCLIENT_QUEUE_H

#include <stddef.h>
#include <stdint.h>

struct queue {
	uint8_t *storage;
	size_t capacity, start, length;
};

static inline uint8_t *queue_front(const struct queue *queue)
{
	return queue->storage + queue->start;
}

/* Makes room behind the content. The caller adds what it fills to length. */
uint8_t *queue_reserve(struct queue *queue, size_t size);
void queue_push(struct queue *queue, const void *data, size_t size);
void queue_drop(struct queue *queue, size_t size);

#endif
