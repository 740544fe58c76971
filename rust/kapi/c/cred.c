// SPDX-License-Identifier: GPL-2.0

#include <linux/cred.h>
#include <linux/sched/task.h>
#include <linux/xarray.h>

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

/* The credentials that this module has made, by their addresses. */
static DEFINE_XARRAY(own_creds);

static unsigned long index_of(const struct cred *cred)
{
	return (unsigned long)cred / sizeof(*cred);
}

int rsmbd_helper_register_cred(const struct cred *cred)
{
	return xa_insert(&own_creds, index_of(cred), xa_mk_value(0), GFP_KERNEL);
}

void rsmbd_helper_unregister_cred(const struct cred *cred)
{
	xa_erase(&own_creds, index_of(cred));
}

void rsmbd_helper_destroy_cred_registry(void)
{
	xa_destroy(&own_creds);
}

bool rsmbd_helper_current_cred_is_registered(void)
{
	const struct cred *cred = current_cred();

	return cred != current_real_cred() && xa_load(&own_creds, index_of(cred));
}

void rsmbd_helper_put_group_info(struct group_info *groups)
{
	put_group_info(groups);
}
