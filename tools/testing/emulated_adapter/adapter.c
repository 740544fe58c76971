// SPDX-License-Identifier: GPL-2.0
/*
 * Makes chosen rxe and siw devices do real DMA, and report an adapter's limits. For tests only.
 *
 * Each idle PCI function has a numbered directory in /sys/kernel/debug/emulated_adapter:
 *
 *   name       the device to take over when it is next added
 *   profile/   a file for each setting
 *   mappings   how many DMA mappings the function has
 *   event      takes one of `event_names` or a mistake's name, and makes that happen
 */

#include <linux/module.h>
#include <linux/pci.h>
#include <rdma/iw_cm.h>

#include "adapter.h"

/* QEMU's pci-testdev. The lab gives a guest one for each adapter, and one for the bounce pool. */
#define IDLE_FUNCTION 0x0005
#define ADAPTERS 6

static struct adapter adapters[ADAPTERS];

struct adapter *adapter_of_function(struct device *function)
{
	for (struct adapter *adapter = adapters; adapter < adapters + ADAPTERS; adapter++)
		if (adapter->function == function)
			return adapter;
	return NULL;
}

static int query_device(struct ib_device *device, struct ib_device_attr *attr,
			struct ib_udata *udata)
{
	struct adapter *adapter = adapter_of(device);
	const struct profile *profile = &adapter->profile;
	int error = adapter->driver.query_device(device, attr, udata);

#define LOWER(limit) attr->limit = min_not_zero((u64)attr->limit, profile->limit);
	FOR_EACH_LIMIT(LOWER)
	attr->max_sgl_rd = profile->max_sgl_rd;
	attr->page_size_cap &= profile->page_size_cap ?: U64_MAX;
	attr->kernel_cap_flags &= ~IBK_ON_DEMAND_PAGING;
	return error;
}

/* The core has removed all users of the device by now. */
static void dealloc_driver(struct ib_device *device)
{
	struct adapter *adapter = adapter_of(device);

	VIOLATED(adapter, adapter->mapping_count, "%u DMA mappings outlive the device",
		 adapter->mapping_count);
	dma_forget_mappings(adapter);
	adapter->driver.dealloc_driver(device);
	guard(mutex)(&adapter->mutex);
	adapter->device = NULL;
}

static void take_over(struct adapter *adapter, struct ib_device *device)
{
	const struct profile *profile = &adapter->profile;

	adapter->device = device;
	adapter->driver = device->ops;
	adapter->was_reset = false;
	adapter->has_warned = false;
	dma_set_max_seg_size(adapter->function, profile->max_segment_size ?: UINT_MAX);
	device->dma_device = adapter->function;
	device->num_comp_vectors = profile->num_comp_vectors ?: device->num_comp_vectors;
	if (profile->port_mapper)
		device->iw_driver_flags &= ~IW_F_NO_PORT_MAP;
	device->ops.query_device = query_device;
	device->ops.dealloc_driver = dealloc_driver;
	queues_wrap(&device->ops);
	regions_wrap(&device->ops);
	if (device->node_type == RDMA_NODE_RNIC)
		iwarp_wrap(&device->ops);
}

int emulated_register_device(struct ib_device *device, const char *name)
{
	for (struct adapter *adapter = adapters; adapter < adapters + ADAPTERS; adapter++) {
		guard(mutex)(&adapter->mutex);
		if (strcmp(adapter->name, name))
			continue;
		if (adapter->device)
			return -EBUSY;
		take_over(adapter, device);
		break;
	}
	return ib_register_device(device, name, device->dma_device);
}
EXPORT_SYMBOL_GPL(emulated_register_device);

static int read_word(char *word, size_t size, const char __user *from, size_t length)
{
	if (length >= size)
		return -EINVAL;
	if (copy_from_user(word, from, length))
		return -EFAULT;
	word[length] = 0;
	word[strcspn(word, "\n")] = 0;
	return 0;
}

static ssize_t write_name(struct file *file, const char __user *from, size_t length, loff_t *at)
{
	struct adapter *adapter = file->private_data;
	char name[IB_DEVICE_NAME_MAX];
	int error = read_word(name, sizeof(name), from, length);

	if (error)
		return error;
	guard(mutex)(&adapter->mutex);
	if (adapter->device)
		return -EBUSY;
	strscpy(adapter->name, name);
	adapter->profile = (struct profile){};
	return length;
}

enum event { RESET, DEVICE_FATAL, QP_FATAL, CQ_ERROR };

static const char *const event_names[] = {
	[RESET] = "reset",
	[DEVICE_FATAL] = "device-fatal",
	[QP_FATAL] = "qp-fatal",
	[CQ_ERROR] = "cq-error",
};

static ssize_t write_event(struct file *file, const char __user *from, size_t length, loff_t *at)
{
	struct adapter *adapter = file->private_data;
	char name[32];
	int error = read_word(name, sizeof(name), from, length);

	if (error)
		return error;
	guard(mutex)(&adapter->mutex);
	if (!adapter->device)
		return -ENODEV;
	switch (sysfs_match_string(event_names, name)) {
	case RESET:
		WRITE_ONCE(adapter->was_reset, true);
		queues_fail(adapter, FAIL_SILENTLY);
		break;
	case DEVICE_FATAL:
		ib_dispatch_event(&(struct ib_event){ .device = adapter->device,
						      .event = IB_EVENT_DEVICE_FATAL });
		break;
	case QP_FATAL:
		queues_fail(adapter, FAIL_WITH_EVENT);
		break;
	case CQ_ERROR:
		queues_fail(adapter, FAIL_COMPLETION_QUEUE);
		break;
	default:
		return mistake_make(adapter, name) ?: length;
	}
	return length;
}

static const struct file_operations name_file = { .open = simple_open, .write = write_name };
static const struct file_operations event_file = { .open = simple_open, .write = write_event };

static void add_adapter(struct adapter *adapter, struct device *function, struct dentry *root)
{
	struct dentry *directory, *settings;
	char number[4];

	adapter->function = function;
	mutex_init(&adapter->mutex);
	spin_lock_init(&adapter->lock);
	spin_lock_init(&adapter->mappings_lock);
	INIT_LIST_HEAD(&adapter->queue_pairs);

	snprintf(number, sizeof(number), "%td", adapter - adapters);
	directory = debugfs_create_dir(number, root);
	debugfs_create_file("name", 0200, directory, adapter, &name_file);
	debugfs_create_file("event", 0200, directory, adapter, &event_file);
	debugfs_create_u32("mappings", 0400, directory, &adapter->mapping_count);
	settings = debugfs_create_dir("profile", directory);
#define CREATE_SETTING(name) debugfs_create_u64(#name, 0600, settings, &adapter->profile.name);
	FOR_EACH_SETTING(CREATE_SETTING)
}

/* It has no exit: the guests that load it are thrown away. */
static int __init start(void)
{
	struct device *functions[ADAPTERS + 1];
	struct pci_dev *found = NULL;
	struct dentry *root;

	for (size_t index = 0; index < ARRAY_SIZE(functions); index++) {
		found = pci_get_device(PCI_VENDOR_ID_REDHAT, IDLE_FUNCTION, found);
		if (!found || dma_set_mask_and_coherent(&found->dev, DMA_BIT_MASK(64)))
			return -ENODEV;
		functions[index] = get_device(&found->dev);
	}
	root = debugfs_create_dir(KBUILD_MODNAME, NULL);
	for (size_t index = 0; index < ADAPTERS; index++)
		add_adapter(&adapters[index], functions[index], root);
	bounce_pool_init(root, functions[ADAPTERS]);
	faults_init(root);
	if (dma_init())
		panic("%s: cannot watch the DMA API", KBUILD_MODNAME);
	return 0;
}

module_init(start);
MODULE_DESCRIPTION("Real DMA and an adapter's limits for rxe and siw, for rsmbd's tests");
MODULE_LICENSE("GPL");
