// SPDX-License-Identifier: GPL-2.0
/*
 * An adapter's view of memory. It follows the DMA API's calls for its function, and may touch only
 * the bytes that are mapped, in their direction. It finds them as hardware would: in the bounce
 * buffer, or through the IOMMU's tables.
 */

#include <linux/interval_tree_generic.h>
#include <linux/iommu.h>
#include <linux/tracepoint.h>

#include "adapter.h"

/* A range of DMA addresses, both ends included. */
struct mapping {
	struct rb_node node;
	u64 first, last, subtree_last;
	enum dma_data_direction direction;
};

#define FIRST(mapping) ((mapping)->first)
#define LAST(mapping) ((mapping)->last)
INTERVAL_TREE_DEFINE(struct mapping, node, u64, subtree_last, FIRST, LAST, static inline, tree)

#define for_each_overlap(mapping, adapter, first, last) \
	for (mapping = tree_iter_first(&(adapter)->mappings, first, last); mapping; \
	     mapping = tree_iter_next(mapping, first, last))

static void add(struct adapter *adapter, u64 address, size_t size, enum dma_data_direction direction)
{
	struct mapping *mapping = kmalloc(sizeof(*mapping), GFP_ATOMIC);

	if (WARN_ON(!mapping))
		return;
	*mapping = (struct mapping){ .first = address, .last = address + size - 1,
				     .direction = direction };
	guard(spinlock_irqsave)(&adapter->mappings_lock);
	tree_insert(mapping, &adapter->mappings);
	adapter->mapping_count++;
}

static void drop(struct adapter *adapter, struct mapping *mapping)
{
	tree_remove(mapping, &adapter->mappings);
	adapter->mapping_count--;
	kfree(mapping);
}

/* An unmapping is traced when it is done, so the address may already be in the tree twice. */
static bool drop_exactly(struct adapter *adapter, u64 address, size_t size,
			 enum dma_data_direction direction)
{
	struct mapping *mapping;

	guard(spinlock_irqsave)(&adapter->mappings_lock);
	for_each_overlap(mapping, adapter, address, address) {
		if (mapping->first == address && mapping->last == address + size - 1 &&
		    mapping->direction == direction) {
			drop(adapter, mapping);
			return true;
		}
	}
	return false;
}

static void drop_range(struct adapter *adapter, u64 first, u64 last)
{
	struct mapping *mapping;

	guard(spinlock_irqsave)(&adapter->mappings_lock);
	while ((mapping = tree_iter_first(&adapter->mappings, first, last)))
		drop(adapter, mapping);
}

void dma_forget_mappings(struct adapter *adapter)
{
	drop_range(adapter, 0, U64_MAX);
}

/* DMA_BIDIRECTIONAL asks for a mapping of any direction. */
static bool is_mapped(struct adapter *adapter, u64 address, size_t length,
		      enum dma_data_direction direction)
{
	u64 last = address + length - 1;
	struct mapping *mapping;

	guard(spinlock_irqsave)(&adapter->mappings_lock);
	for_each_overlap(mapping, adapter, address, last) {
		if (mapping->first > address)
			break;
		if (direction != DMA_BIDIRECTIONAL && mapping->direction != DMA_BIDIRECTIONAL &&
		    mapping->direction != direction)
			continue;
		if (mapping->last >= last)
			return true;
		address = mapping->last + 1;
	}
	return false;
}

void *emulated_dma(struct ib_device *device, u64 address, size_t length, bool writes)
{
	struct adapter *adapter = adapter_of(device);
	struct iommu_domain *domain;
	phys_addr_t physical = address;
	static void *nowhere;

	if (!adapter)
		return ib_virt_dma_to_ptr(address);
	domain = iommu_get_domain_for_dev(adapter->function);
	if (VIOLATED(adapter, address >= PAGE_OFFSET, "DMA to the virtual address %#llx", address))
		goto fault;
	if (!is_mapped(adapter, address, length, writes ? DMA_FROM_DEVICE : DMA_TO_DEVICE)) {
		VIOLATED(adapter, true, "DMA %s of %zu bytes at %#llx, which are %s",
			 writes ? "write" : "read", length, address,
			 is_mapped(adapter, address, length, DMA_BIDIRECTIONAL) ?
				 "mapped for the other direction" : "not mapped");
		goto fault;
	}
	if (domain && iommu_is_dma_domain(domain))
		physical = iommu_iova_to_phys(domain, address);
	if (!VIOLATED(adapter, !physical, "the IOMMU has no page at %#llx", address))
		return phys_to_virt(physical);
fault:
	nowhere = nowhere ?: (void *)get_zeroed_page(GFP_ATOMIC);
	return nowhere + offset_in_page(address);
}
EXPORT_SYMBOL_GPL(emulated_dma);

static void mapped(void *data, struct device *function, phys_addr_t physical, dma_addr_t address,
		   size_t size, enum dma_data_direction direction, unsigned long attrs)
{
	struct adapter *adapter = adapter_of_function(function);

	if (adapter && address != DMA_MAPPING_ERROR)
		add(adapter, address, size, direction);
}

static void unmapped(void *data, struct device *function, dma_addr_t address, size_t size,
		     enum dma_data_direction direction, unsigned long attrs)
{
	struct adapter *adapter = adapter_of_function(function);

	if (adapter)
		VIOLATED(adapter, !drop_exactly(adapter, address, size, direction),
			 "no mapping of %zu bytes at %pad has direction %d", size, &address,
			 direction);
}

static void mapped_list(void *data, struct device *function, struct scatterlist *list, int given,
			int count, enum dma_data_direction direction, unsigned long attrs)
{
	struct adapter *adapter = adapter_of_function(function);
	struct scatterlist *segment;
	int index;

	if (!adapter)
		return;
	for_each_sg(list, segment, count, index) {
		VIOLATED(adapter, sg_dma_len(segment) > dma_get_max_seg_size(function),
			 "a DMA segment of %u bytes is too long", sg_dma_len(segment));
		add(adapter, sg_dma_address(segment), sg_dma_len(segment), direction);
	}
}

static void unmapped_list(void *data, struct device *function, struct scatterlist *list, int given,
			  enum dma_data_direction direction, unsigned long attrs)
{
	struct scatterlist *segment;
	int index;

	/* Segments that the IOMMU has merged leave empty ones at the end. */
	for_each_sg(list, segment, given, index)
		if (sg_dma_len(segment))
			unmapped(data, function, sg_dma_address(segment), sg_dma_len(segment),
				 direction, attrs);
}

static const struct {
	const char *name;
	void *handler;
} watched[] = {
	{ "dma_map_phys", mapped },
	{ "dma_unmap_phys", unmapped },
	{ "dma_map_sg", mapped_list },
	{ "dma_unmap_sg", unmapped_list },
};

static void watch(struct tracepoint *tracepoint, void *found)
{
	for (size_t index = 0; index < ARRAY_SIZE(watched); index++)
		if (!strcmp(tracepoint->name, watched[index].name))
			*(size_t *)found += !tracepoint_probe_register(tracepoint,
								       watched[index].handler, NULL);
}

#define ARGUMENT(number) regs_get_kernel_argument(registers, number)

static struct adapter *called_for(struct pt_regs *registers)
{
	return adapter_of_function((struct device *)ARGUMENT(0));
}

static dma_addr_t no_address(void)
{
	return DMA_MAPPING_ERROR;
}

static int no_memory(void)
{
	return -ENOMEM;
}

static unsigned int no_segments(void)
{
	return 0;
}

static bool no_range(struct device *function, struct dma_iova_state *state)
{
	*state = (struct dma_iova_state){};
	return false;
}

#define FAILS_AS(replacement) \
	static int fail_as_##replacement(struct kprobe *probe, struct pt_regs *registers) \
	{ \
		return called_for(registers) && fault_strikes(FAULT_MAPPING) && \
		       fault_redirect(registers, replacement); \
	}

FAILS_AS(no_address)
FAILS_AS(no_memory)
FAILS_AS(no_segments)
FAILS_AS(no_range)

/* The IOVA calls have no tracepoints. If a link fails, its caller destroys the range. */
static int linking(struct kprobe *probe, struct pt_regs *registers)
{
	struct dma_iova_state *state = (void *)ARGUMENT(1);
	struct adapter *adapter = called_for(registers);

	if (fail_as_no_memory(probe, registers))
		return 1;
	if (adapter)
		add(adapter, state->addr + ARGUMENT(3), ARGUMENT(4), ARGUMENT(5));
	return 0;
}

static int destroying(struct kprobe *probe, struct pt_regs *registers)
{
	struct dma_iova_state *state = (void *)ARGUMENT(1);
	struct adapter *adapter = called_for(registers);

	if (adapter && ARGUMENT(2))
		drop_range(adapter, state->addr, state->addr + ARGUMENT(2) - 1);
	return 0;
}

static struct kprobe probes[] = {
	FAULT_PROBE("dma_map_phys", fail_as_no_address),
	FAULT_PROBE("dma_map_page_attrs", fail_as_no_address),
	FAULT_PROBE("dma_map_sg_attrs", fail_as_no_segments),
	FAULT_PROBE("dma_map_sgtable", fail_as_no_memory),
	FAULT_PROBE("dma_iova_try_alloc", fail_as_no_range),
	FAULT_PROBE("dma_iova_link", linking),
	FAULT_PROBE("dma_iova_sync", fail_as_no_memory),
	FAULT_PROBE("dma_iova_destroy", destroying),
};

int dma_init(void)
{
	size_t found = 0;
	int error = 0;

	for_each_kernel_tracepoint(watch, &found);
	if (found != ARRAY_SIZE(watched))
		return -ENOENT;
	for (size_t index = 0; index < ARRAY_SIZE(probes) && !error; index++)
		error = register_kprobe(&probes[index]);
	return error;
}
