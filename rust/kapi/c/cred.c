// SPDX-License-Identifier: GPL-2.0

#include <linux/cred.h>
#include <linux/sched/task.h>

struct cred *rsmbd_helper_prepare_init_cred(void)
{
	return prepare_kernel_cred(&init_task);
}

const struct cred *rsmbd_helper_override_creds(const struct cred *cred)
{
	return override_creds(cred);
}

void rsmbd_helper_revert_creds(const struct cred *cred)
{
	revert_creds(cred);
}

const struct cred *rsmbd_helper_current_cred(void)
{
	return current_cred();
}

void rsmbd_helper_put_group_info(struct group_info *groups)
{
	put_group_info(groups);
}
