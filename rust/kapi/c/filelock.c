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

void rsmbd_helper_inode_wait_unlocked(struct inode *inode)
{
	inode_lock(inode);
	inode_unlock(inode);
}
