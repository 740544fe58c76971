/* SPDX-License-Identifier: GPL-2.0 */
/* What the patched rxe and siw call. For a device that is no adapter, each call changes nothing. */
#ifndef EMULATED_HOOKS_H
#define EMULATED_HOOKS_H

#include <rdma/ib_verbs.h>

/* Registers the device, as an adapter if one has been given this name. */
int emulated_register_device(struct ib_device *device, const char *name);

/* Calls the queue's completion handler. */
void emulated_interrupt(struct ib_cq *cq);

/* The memory that the device reaches at a DMA address. The range lies within one page. */
void *emulated_dma(struct ib_device *device, u64 address, size_t length, bool writes);

static inline struct page *emulated_dma_page(struct ib_device *device, u64 address, size_t length,
					     bool writes)
{
	return virt_to_page(emulated_dma(device, address, length, writes));
}

/* Consecutive DMA addresses are consecutive in memory only within a page. */
static inline size_t emulated_dma_step(u64 address, size_t length)
{
	return min_t(size_t, length, PAGE_SIZE - offset_in_page(address));
}

static inline void emulated_dma_read(struct ib_device *device, void *to, u64 address, size_t length)
{
	for (size_t done = 0, step; done < length; done += step) {
		step = emulated_dma_step(address + done, length - done);
		memcpy(to + done, emulated_dma(device, address + done, step, false), step);
	}
}

#endif
