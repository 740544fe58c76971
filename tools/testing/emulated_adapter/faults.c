// SPDX-License-Identifier: GPL-2.0
/*
 * Fails chosen DMA mappings of the adapters, or chosen allocations of rsmbd, on any kernel.
 *
 * Writing "KIND SKIP COUNT" to the file `fault` lets SKIP calls of that kind pass and fails the next
 * COUNT. Reading it gives the number that have failed, and then the stack of the first.
 */

#include <linux/kallsyms.h>
#include <linux/seq_file.h>
#include <linux/stacktrace.h>

#include "adapter.h"

static const char *const kind_names[] = {
	[FAULT_NONE] = "none",
	[FAULT_MAPPING] = "mapping",
	[FAULT_ALLOCATION] = "allocation",
};

static DEFINE_RAW_SPINLOCK(lock);
static struct plan {
	enum fault_kind kind;
	unsigned int skip, count, struck, depth;
	unsigned long stack[24];
} plan;

bool fault_strikes(enum fault_kind kind)
{
	if (READ_ONCE(plan.kind) != kind)
		return false;
	guard(raw_spinlock_irqsave)(&lock);
	if (plan.kind != kind || plan.struck == plan.count)
		return false;
	if (plan.skip) {
		plan.skip--;
		return false;
	}
	if (!plan.struck++)
		plan.depth = stack_trace_save(plan.stack, ARRAY_SIZE(plan.stack), 0);
	return true;
}

/* At a function's first instruction, this amounts to a tail call. */
int fault_redirect(struct pt_regs *registers, void *replacement)
{
	instruction_pointer_set(registers, (unsigned long)replacement);
	return 1;
}

/* A probe with a post handler is never optimised into a jump, which would ignore a redirection. */
void fault_keep_registers(struct kprobe *probe, struct pt_regs *registers, unsigned long flags)
{
}

static bool is_named(unsigned long address, const char *part)
{
	char name[KSYM_SYMBOL_LEN];

	sprint_symbol(name, address);
	return strstr(name, part);
}

static bool is_called_by(struct pt_regs *registers, const char *part)
{
	return is_named(regs_get_kernel_stack_nth(registers, 0), part);
}

/* Whether a fault is due, and rsmbd is running. */
static bool may_strike(void)
{
	struct work_struct *work = current_work();

	/* Looking a name up is slow. */
	if (READ_ONCE(plan.struck) == READ_ONCE(plan.count))
		return false;
	/* A probe's handler counts as an interrupt on some kernels, but a softirq is never rsmbd. */
	return work && !in_serving_softirq() && is_named((unsigned long)work->func, "[rsmbd]");
}

static void *nothing(void)
{
	return NULL;
}

static int fail_if(bool eligible, struct pt_regs *registers)
{
	return eligible && fault_strikes(FAULT_ALLOCATION) && fault_redirect(registers, nothing);
}

/* Rust allocates through the realloc functions, and frees through them with a size of 0. */
static int reallocating(struct kprobe *probe, struct pt_regs *registers)
{
	return fail_if(regs_get_kernel_argument(registers, 1) && may_strike(), registers);
}

static int allocating_pages(struct kprobe *probe, struct pt_regs *registers)
{
	return fail_if(may_strike() && is_called_by(registers, "[rsmbd]"), registers);
}

static int allocating(struct kprobe *probe, struct pt_regs *registers)
{
	return fail_if(may_strike() && is_called_by(registers, "rdma_rw_"), registers);
}

static const struct kprobe templates[] = {
	FAULT_PROBE("krealloc_node_align_noprof", reallocating),
	FAULT_PROBE("kvrealloc_node_align_noprof", reallocating),
	FAULT_PROBE("vrealloc_node_align_noprof", reallocating),
	FAULT_PROBE(IS_ENABLED(CONFIG_NUMA) ? "alloc_pages_noprof" : "__alloc_pages_noprof",
		    allocating_pages),
	FAULT_PROBE("__kmalloc_noprof", allocating),
	FAULT_PROBE("__kmalloc_cache_noprof", allocating),
};

/* These slow the whole guest down, so they are there only while they are needed. */
static int probe_allocators(bool wanted)
{
	static struct kprobe probes[ARRAY_SIZE(templates)];
	static struct kprobe *registered[ARRAY_SIZE(templates)];
	static bool probing;
	static DEFINE_MUTEX(mutex);
	int error = 0;

	guard(mutex)(&mutex);
	if (wanted == probing)
		return 0;
	if (wanted) {
		memcpy(probes, templates, sizeof(probes));
		for (size_t index = 0; index < ARRAY_SIZE(probes); index++)
			registered[index] = &probes[index];
		error = register_kprobes(registered, ARRAY_SIZE(registered));
	} else {
		unregister_kprobes(registered, ARRAY_SIZE(registered));
	}
	probing = wanted && !error;
	return error;
}

static ssize_t write_fault(struct file *file, const char __user *from, size_t length, loff_t *at)
{
	char text[48] = "", name[16] = "";
	struct plan next = {};
	int kind, error;

	if (length >= sizeof(text) || copy_from_user(text, from, length))
		return -EINVAL;
	if (sscanf(text, "%15s %u %u", name, &next.skip, &next.count) != 3)
		return -EINVAL;
	kind = sysfs_match_string(kind_names, name);
	if (kind < 0)
		return kind;
	next.kind = kind;
	error = probe_allocators(kind == FAULT_ALLOCATION);
	if (error)
		return error;
	guard(raw_spinlock_irqsave)(&lock);
	plan = next;
	return length;
}

static int fault_show(struct seq_file *file, void *data)
{
	struct plan now;

	scoped_guard(raw_spinlock_irqsave, &lock)
		now = plan;
	seq_printf(file, "%u\n", now.struck);
	for (unsigned int index = 0; index < now.depth; index++)
		seq_printf(file, "%ps\n", (void *)now.stack[index]);
	return 0;
}

static int open_fault(struct inode *inode, struct file *file)
{
	return single_open(file, fault_show, NULL);
}

static const struct file_operations fault_file = {
	.open = open_fault,
	.read = seq_read,
	.write = write_fault,
	.release = single_release,
};

void faults_init(struct dentry *directory)
{
	debugfs_create_file("fault", 0600, directory, NULL, &fault_file);
}
