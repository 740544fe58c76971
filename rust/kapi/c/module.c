// SPDX-License-Identifier: GPL-2.0

#include <linux/module.h>
#include <linux/percpu.h>
#include <linux/sched/task.h>
#include <linux/slab.h>

/*
 * A thread that may not have returned from a callback yet. Tasks RCU would wait for all threads,
 * and so for ever for one that polls for io_uring.
 */
struct rsmbd_caller {
	struct hlist_node link;
	struct task_struct *task;
	u64 progress;
};

/* Each CPU has a list, since every direct write may add to one. */
struct callers {
	spinlock_t lock;
	struct hlist_head list;
};

static DEFINE_PER_CPU(struct callers, callers) = { .lock = __SPIN_LOCK_UNLOCKED(callers.lock) };

/* It grows when the thread sleeps, exits or runs in userspace, and not when it is preempted. */
static u64 progress_of(struct task_struct *task)
{
	return READ_ONCE(task->nvcsw) + READ_ONCE(task->utime);
}

static void forget_returned_callers(struct callers *some)
{
	struct rsmbd_caller *caller;
	struct hlist_node *next;

	hlist_for_each_entry_safe(caller, next, &some->list, link) {
		if (caller->task == current || progress_of(caller->task) != caller->progress) {
			hlist_del(&caller->link);
			put_task_struct(caller->task);
			kfree(caller);
		}
	}
}

struct rsmbd_caller *rsmbd_helper_alloc_caller(void)
{
	return kmalloc_obj(struct rsmbd_caller);
}

void rsmbd_helper_record_caller(struct rsmbd_caller *caller)
{
	struct callers *some = raw_cpu_ptr(&callers);

	if (!in_task() || !preemptible()) {
		kfree(caller);
		return;
	}
	guard(spinlock)(&some->lock);
	forget_returned_callers(some);
	caller->task = get_task_struct(current);
	caller->progress = progress_of(current);
	hlist_add_head(&caller->link, &some->list);
}

bool rsmbd_helper_module_is_busy(void)
{
	unsigned int cpu;

#if defined(MODULE) && defined(CONFIG_MODULE_UNLOAD)
	/* A module whose init fails is freed whoever holds it. One reference is the loader's. */
	if (module_refcount(THIS_MODULE) > 1)
		return true;
#endif
	for_each_possible_cpu(cpu) {
		struct callers *some = per_cpu_ptr(&callers, cpu);

		guard(spinlock)(&some->lock);
		forget_returned_callers(some);
		if (!hlist_empty(&some->list))
			return true;
	}
	return false;
}
