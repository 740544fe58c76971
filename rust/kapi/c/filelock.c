// SPDX-License-Identifier: GPL-2.0

#include <linux/filelock.h>
#include <linux/magic.h>

#ifdef __BINDGEN__
const unsigned int RSMBD_CONST_FL_DELEG = FL_DELEG;
const unsigned int RSMBD_CONST_FL_OFDLCK = FL_OFDLCK;
const unsigned int RSMBD_CONST_FL_POSIX = FL_POSIX;
const unsigned int RSMBD_CONST_FL_UNLOCK_PENDING = FL_UNLOCK_PENDING;
#endif

struct file_lock_core *rsmbd_helper_file_lock_core(struct file_lock *lock)
{
	return &lock->c;
}

void rsmbd_helper_file_lock_set_range(struct file_lock *lock, loff_t start, loff_t end)
{
	lock->fl_start = start;
	lock->fl_end = end;
}

int rsmbd_helper_inode_readers(const struct inode *inode)
{
	return atomic_read(&inode->i_readcount);
}

int rsmbd_helper_inode_writers(const struct inode *inode)
{
	return atomic_read(&inode->i_writecount);
}

/* A write lease is granted only to the first and only holder. */
bool rsmbd_helper_inode_has_write_lease(struct inode *inode,
					const struct lease_manager_operations *operations,
					bool only_if_breaking)
{
	struct file_lock_context *context;
	struct file_lease *lease;

	/* Orders the opener's count before this look, as in break_lease(). */
	smp_mb();
	context = locks_inode_context(inode);
	if (!context || list_empty_careful(&context->flc_lease))
		return false;
	guard(spinlock)(&context->flc_lock);
	lease = list_first_entry_or_null(&context->flc_lease, struct file_lease, c.flc_list);
	if (!lease || lease->fl_lmops != operations || lease->c.flc_type != F_WRLCK)
		return false;
	return !only_if_breaking ||
	       lease->c.flc_flags & (FL_DOWNGRADE_PENDING | FL_UNLOCK_PENDING);
}

int rsmbd_helper_break_lease(struct inode *inode, bool as_writer, bool waits)
{
	return break_lease(inode, (as_writer ? O_WRONLY : O_RDONLY) | (waits ? 0 : O_NONBLOCK));
}

void rsmbd_helper_inode_wait_unlocked(struct inode *inode)
{
	inode_lock(inode);
	inode_unlock(inode);
}
