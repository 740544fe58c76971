// SPDX-License-Identifier: GPL-2.0

#include <linux/kmemleak.h>
#include <linux/mm.h>
#include <linux/ratelimit.h>
#include <linux/rcupdate_wait.h>
#include <linux/sched/task.h>
#include <linux/slab.h>

unsigned long rsmbd_helper_totalram_pages(void)
{
	return totalram_pages();
}

unsigned int rsmbd_helper_num_online_cpus(void)
{
	return num_online_cpus();
}

void rsmbd_helper_synchronize_rcu_tasks_timeout(unsigned int milliseconds)
{
	struct rcu_synchronize *period;

	period = kzalloc_obj(*period, GFP_KERNEL | __GFP_NOFAIL);
	init_completion(&period->completion);
#ifdef CONFIG_LOCKDEP
	/* The lock may outlive the module, so neither its class nor its name can be in there. */
	lockdep_set_class_and_name(&period->completion.wait.lock, &__lockdep_no_track__,
				   init_task.comm);
#endif
	call_rcu_tasks(&period->head, wakeme_after_rcu);
	if (wait_for_completion_timeout(&period->completion, msecs_to_jiffies(milliseconds))) {
		kfree(period);
		return;
	}
	/* RCU keeps these few bytes, and the module will be gone when it is done with them. */
	kmemleak_not_leak(period);
	synchronize_rcu();
}

void rsmbd_helper_full_barrier(void)
{
	/* Each caller says what it pairs with. */
	smp_mb();
}

static DEFINE_RATELIMIT_STATE(rsmbd, DEFAULT_RATELIMIT_INTERVAL, DEFAULT_RATELIMIT_BURST);

bool rsmbd_helper_ratelimit(void)
{
	return ___ratelimit(&rsmbd, KBUILD_MODNAME);
}
