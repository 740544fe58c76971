// SPDX-License-Identifier: GPL-2.0

#include <linux/mm.h>
#include <linux/ratelimit.h>
#include <linux/sched/isolation.h>
#include <linux/topology.h>

unsigned long rsmbd_helper_totalram_pages(void)
{
	return totalram_pages();
}

unsigned int rsmbd_helper_num_online_cpus(void)
{
	return num_online_cpus();
}

unsigned int rsmbd_helper_current_cpu(void)
{
	return raw_smp_processor_id();
}

unsigned int rsmbd_helper_next_helper_cpu(unsigned int last)
{
	unsigned int here = raw_smp_processor_id(), cpu;

	guard(rcu)();
	for_each_cpu_wrap(cpu, cpumask_of_node(cpu_to_node(here)), last + 1)
		if (cpu != here && cpu_active(cpu) && !cpu_is_isolated(cpu) &&
		    housekeeping_cpu(cpu, HK_TYPE_WQ))
			return cpu;
	return here;
}

static DEFINE_RATELIMIT_STATE(rsmbd, DEFAULT_RATELIMIT_INTERVAL, DEFAULT_RATELIMIT_BURST);

bool rsmbd_helper_ratelimit(void)
{
	return ___ratelimit(&rsmbd, KBUILD_MODNAME);
}
