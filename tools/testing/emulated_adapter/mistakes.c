// SPDX-License-Identifier: GPL-2.0
/* Wrong uses of DMA, made on purpose, so that a test can see that each is noticed. */

#include "adapter.h"

#define LENGTH 256

/* The adapter must have no other mappings. */
int mistake_make(struct adapter *adapter, const char *name)
{
	void *memory __free(kfree) = kzalloc(2 * LENGTH, GFP_KERNEL);
	struct ib_device *device = adapter->device;
	size_t unmapped = LENGTH;
	int error = 0;
	u64 address;

	if (!memory)
		return -ENOMEM;
	address = ib_dma_map_single(device, memory, LENGTH, DMA_TO_DEVICE);
	if (ib_dma_mapping_error(device, address))
		return -ENOMEM;
	if (!strcmp(name, "virtual-address"))
		emulated_dma(device, (uintptr_t)memory, LENGTH, false);
	else if (!strcmp(name, "beyond-the-mapping"))
		emulated_dma(device, address, LENGTH + 1, false);
	else if (!strcmp(name, "wrong-direction"))
		emulated_dma(device, address, LENGTH, true);
	else if (!strcmp(name, "wrong-unmapping"))
		unmapped--;
	else
		error = -EINVAL;
	ib_dma_unmap_single(device, address, unmapped, DMA_TO_DEVICE);
	dma_forget_mappings(adapter);
	adapter->has_warned = false;
	return error;
}
