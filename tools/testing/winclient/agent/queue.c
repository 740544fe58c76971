// SPDX-License-Identifier: GPL-2.0
#include "queue.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

uint8_t *queue_reserve(struct queue *queue, size_t size)
{
	if (queue->start && queue->start + queue->length + size > queue->capacity) {
		memmove(queue->storage, queue_front(queue), queue->length);
		queue->start = 0;
	}
	if (queue->length + size > queue->capacity) {
		queue->capacity = 2 * (queue->length + size);
		queue->storage = realloc(queue->storage, queue->capacity);
		if (!queue->storage)
			err(1, "realloc");
	}
	return queue_front(queue) + queue->length;
}

void queue_push(struct queue *queue, const void *data, size_t size)
{
	if (size)
		memcpy(queue_reserve(queue, size), data, size);
	queue->length += size;
}

void queue_drop(struct queue *queue, size_t size)
{
	queue->length -= size;
	queue->start = queue->length ? queue->start + size : 0;
}
