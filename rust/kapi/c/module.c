// SPDX-License-Identifier: GPL-2.0

#include <linux/module.h>
#include <linux/sched/task.h>
#include <linux/slab.h>

/*
 * A thread that may not have returned from a callback yet. Tasks RCU would wait for all threads,
 * and so for ever for one that polls for io_uring.
 */
struct rsmbd_caller {
	struct list_head link;
	struct task_struct *task;
	u64 progress;
};

static LIST_HEAD(callers);
static DEFINE_SPINLOCK(callers_lock);

/* It grows when the thread sleeps, exits or runs in userspace, and not when it is preempted. */
static u64 progress_of(struct task_struct *task)
{
	return READ_ONCE(task->nvcsw) + READ_ONCE(task->utime);
}

static void forget_returned_callers(void)
{
	struct rsmbd_caller *caller, *next;

	list_for_each_entry_safe(caller, next, &callers, link) {
		if (caller->task == current || progress_of(caller->task) != caller->progress) {
			list_del(&caller->link);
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
	if (!in_task() || !preemptible()) {
		kfree(caller);
		return;
	}
	guard(spinlock)(&callers_lock);
	forget_returned_callers();
	caller->task = get_task_struct(current);
	caller->progress = progress_of(current);
	list_add(&caller->link, &callers);
}

bool rsmbd_helper_module_is_busy(void)
{
#if defined(MODULE) && defined(CONFIG_MODULE_UNLOAD)
	/* A module whose init fails is freed whoever holds it. One reference is the loader's. */
	if (module_refcount(THIS_MODULE) > 1)
		return true;
#endif
	guard(spinlock)(&callers_lock);
	forget_returned_callers();
	return !list_empty(&callers);
}
