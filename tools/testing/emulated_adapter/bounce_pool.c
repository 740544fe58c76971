// SPDX-License-Identifier: GPL-2.0
/*
 * Another device that uses up the bounce buffers. Writing a number to the file `bounce_room` takes
 * all but that many bytes of what is free, and writing -1 gives all back.
 */

#include <linux/swiotlb.h>

#include "adapter.h"

#define LARGEST (IO_TLB_SEGSIZE * IO_TLB_SIZE)
#define MAX_HELD 4096

static DEFINE_MUTEX(mutex);
static struct {
	dma_addr_t address;
	size_t size;
} held[MAX_HELD];
static size_t count;

static void give_back(struct device *function, u64 bytes)
{
	for (size_t index = 0; index < count; index++) {
		if (!held[index].size || held[index].size > bytes)
			continue;
		dma_unmap_page(function, held[index].address, held[index].size, DMA_TO_DEVICE);
		bytes -= held[index].size;
		held[index].size = 0;
	}
}

static int take_all(struct device *function)
{
	static struct page *source;

	source = source ?: alloc_pages(GFP_KERNEL | __GFP_ZERO, get_order(LARGEST));
	if (!source)
		return -ENOMEM;
	for (size_t size = LARGEST; size >= IO_TLB_SIZE;) {
		dma_addr_t address;

		/* Without swiotlb=force, no mapping ever fails. */
		if (count == MAX_HELD)
			return -ENOSPC;
		address = dma_map_page_attrs(function, source, 0, size, DMA_TO_DEVICE,
					     DMA_ATTR_NO_WARN);
		if (dma_mapping_error(function, address)) {
			size /= 2;
		} else {
			held[count].address = address;
			held[count++].size = size;
		}
	}
	return 0;
}

static int set_room(void *function, u64 room)
{
	int error;

	guard(mutex)(&mutex);
	give_back(function, U64_MAX);
	count = 0;
	if (room == U64_MAX)
		return 0;
	error = take_all(function);
	give_back(function, error ? U64_MAX : room);
	return error;
}

DEFINE_DEBUGFS_ATTRIBUTE_SIGNED(room_file, NULL, set_room, "%lld\n");

void bounce_pool_init(struct dentry *directory, struct device *function)
{
	debugfs_create_file_unsafe("bounce_room", 0200, directory, function, &room_file);
}
