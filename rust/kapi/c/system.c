// SPDX-License-Identifier: GPL-2.0

#include <linux/mm.h>
#include <linux/ratelimit.h>

unsigned long rsmbd_helper_totalram_pages(void)
{
	return totalram_pages();
}

unsigned int rsmbd_helper_num_online_cpus(void)
{
	return num_online_cpus();
}

static DEFINE_RATELIMIT_STATE(rsmbd, DEFAULT_RATELIMIT_INTERVAL, DEFAULT_RATELIMIT_BURST);

bool rsmbd_helper_ratelimit(void)
{
	return ___ratelimit(&rsmbd, KBUILD_MODNAME);
}
