/* SPDX-License-Identifier: GPL-2.0 */
/* An emulated adapter is a software RDMA device with the DMA mapping of an idle PCI function. */
#ifndef EMULATED_ADAPTER_H
#define EMULATED_ADAPTER_H

#include <linux/debugfs.h>
#include <linux/kprobes.h>

#include "hooks.h"

#define ESTABLISHED_DELAY_MS 50

/* The limits of ib_device_attr that a profile lowers. */
#define FOR_EACH_LIMIT(action) \
	action(max_send_sge) action(max_recv_sge) action(max_sge_rd) \
	action(max_fast_reg_page_list_len) action(max_qp_rd_atom) action(max_qp_init_rd_atom) \
	action(max_qp_wr) action(max_cqe)

#define FOR_EACH_SETTING(action) \
	FOR_EACH_LIMIT(action) \
	action(max_sgl_rd) action(max_inline_data) action(max_segment_size) \
	action(page_size_cap) action(num_comp_vectors) action(port_mapper) \
	action(receive_before_established) action(hides_read_depths) action(ignores_read_depth) \
	action(refuses_after_reset) action(silent_after_reset) action(unmodifiable_after_reset) \
	action(checks_invalidation)

/* What an adapter reports and demands. A limit of 0 leaves the software device's own. */
struct profile {
#define DECLARE_SETTING(name) u64 name;
	FOR_EACH_SETTING(DECLARE_SETTING)
};

/* One PCI function, and the device that uses it, if any. */
struct adapter {
	struct device *function;
	/* The next device that is registered with this name becomes the adapter. */
	char name[IB_DEVICE_NAME_MAX];
	struct profile profile;

	/* Guards `device`, and lets a walk of `queue_pairs` sleep. It is taken before `lock`. */
	struct mutex mutex;
	struct ib_device *device;
	/* The software driver's own verbs. */
	struct ib_device_ops driver;
	bool was_reset;

	/* Guards `queue_pairs` and the counts in all queues. */
	spinlock_t lock;
	struct list_head queue_pairs;

	/* Guards `mappings` and their count. Nothing else is locked under it. */
	spinlock_t mappings_lock;
	struct rb_root_cached mappings;
	u32 mapping_count;
	bool has_warned;
};

struct adapter *adapter_of_function(struct device *function);

static inline struct adapter *adapter_of(struct ib_device *device)
{
	return adapter_of_function(device->dma_device);
}

/* Whether `broken` holds. The first rule that a device's users break is a kernel warning. */
#define VIOLATED(adapter, broken, format, ...) ({ \
	bool is_broken = (broken); \
	\
	if (is_broken && !(adapter)->has_warned) { \
		(adapter)->has_warned = true; \
		WARN(true, "%s: " format "\n", (adapter)->name, ##__VA_ARGS__); \
	} \
	is_broken; \
})

/* bounce_pool.c */
void bounce_pool_init(struct dentry *directory, struct device *function);

/* dma.c */
int dma_init(void);
void dma_forget_mappings(struct adapter *adapter);

/* faults.c */
enum fault_kind { FAULT_NONE, FAULT_MAPPING, FAULT_ALLOCATION };

void faults_init(struct dentry *directory);
bool fault_strikes(enum fault_kind kind);
int fault_redirect(struct pt_regs *registers, void *replacement);
void fault_keep_registers(struct kprobe *probe, struct pt_regs *registers, unsigned long flags);

/* A probe at the start of a function, whose handler may redirect the call. */
#define FAULT_PROBE(symbol, handler) \
	{ .symbol_name = symbol, .pre_handler = handler, .post_handler = fault_keep_registers }

/* iwarp.c */
void iwarp_wrap(struct ib_device_ops *ops);

/* mistakes.c */
int mistake_make(struct adapter *adapter, const char *name);

/* queues.c */
enum queue_failure { FAIL_SILENTLY, FAIL_WITH_EVENT, FAIL_COMPLETION_QUEUE };

void queues_wrap(struct ib_device_ops *ops);
bool queues_refuse_depths(struct ib_device *device, u32 outgoing, u32 incoming);
void queues_limit_reads(struct ib_qp *qp, u32 depth);
void queues_fail(struct adapter *adapter, enum queue_failure failure);

/* regions.c */
void regions_wrap(struct ib_device_ops *ops);

#endif
