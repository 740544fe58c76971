// SPDX-License-Identifier: GPL-2.0

#include <linux/hrtimer.h>
#include <linux/wait.h>
#include <linux/workqueue.h>

#ifdef __BINDGEN__
const int RSMBD_CONST_ANY_CPU = WORK_CPU_UNBOUND;
#endif

struct workqueue_struct *rsmbd_helper_alloc_workqueue(const char *name, bool per_cpu, int max_active)
{
	return alloc_workqueue("%s", per_cpu ? WQ_PERCPU : WQ_UNBOUND, max_active, name);
}

void rsmbd_helper_init_work(struct work_struct *work, work_func_t func)
{
	INIT_WORK(work, func);
}

void rsmbd_helper_init_waitqueue_head(struct wait_queue_head *head)
{
	init_waitqueue_head(head);
}

void rsmbd_helper_init_waitqueue_func_entry(struct wait_queue_entry *entry, wait_queue_func_t func)
{
	init_waitqueue_func_entry(entry, func);
}

bool rsmbd_helper_wq_has_sleeper(struct wait_queue_head *head)
{
	return wq_has_sleeper(head);
}

void rsmbd_helper_hrtimer_start_after(struct hrtimer *timer, s64 nanos, u64 slack)
{
	hrtimer_start_range_ns(timer, nanos, slack, HRTIMER_MODE_REL_SOFT);
}

enum hrtimer_restart rsmbd_helper_hrtimer_norestart(void)
{
	return HRTIMER_NORESTART;
}
