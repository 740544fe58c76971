// SPDX-License-Identifier: GPL-2.0

#include <linux/delay.h>
#include <linux/fs.h>
#include <linux/fsnotify_backend.h>

#ifdef __BINDGEN__
const unsigned int RSMBD_CONST_OBJ_TYPE_INODE = FSNOTIFY_OBJ_TYPE_INODE;
const unsigned int RSMBD_CONST_OBJ_TYPE_SB = FSNOTIFY_OBJ_TYPE_SB;
const int RSMBD_CONST_ITER_TYPE_SB = FSNOTIFY_ITER_TYPE_SB;
const int RSMBD_CONST_ITER_TYPE_COUNT = FSNOTIFY_ITER_TYPE_COUNT;
const bool RSMBD_CONST_HAS_PERMISSION_EVENTS = IS_ENABLED(CONFIG_FANOTIFY_ACCESS_PERMISSIONS);
#endif

unsigned int rsmbd_helper_fsnotify_group_references(struct fsnotify_group *group)
{
	return refcount_read(&group->refcnt);
}

void rsmbd_helper_fsnotify_group_ask_permission(struct fsnotify_group *group)
{
	group->priority = FSNOTIFY_PRIO_CONTENT;
}

bool rsmbd_helper_fsnotify_sb_has_mark(struct super_block *sb, struct fsnotify_group *group)
{
	struct fsnotify_mark *mark = fsnotify_find_mark(sb, FSNOTIFY_OBJ_TYPE_SB, group);

	if (mark)
		fsnotify_put_mark(mark);
	return mark;
}

bool rsmbd_helper_fsnotify_mark_is_attached(struct fsnotify_mark *mark)
{
	guard(spinlock)(&mark->lock);
	return mark->flags & FSNOTIFY_MARK_FLAG_ATTACHED;
}

struct fsnotify_mark *rsmbd_helper_fsnotify_iter_mark(struct fsnotify_iter_info *iter, int type)
{
	return fsnotify_iter_mark(iter, type);
}

struct inode *rsmbd_helper_fsnotify_data_inode(const void *data, int type)
{
	return fsnotify_data_inode(data, type);
}

struct dentry *rsmbd_helper_fsnotify_data_dentry(const void *data, int type)
{
	return fsnotify_data_dentry(data, type);
}

struct inode *rsmbd_helper_fsnotify_data_rename_target(const void *data, int type)
{
	return fsnotify_data_rename_target(data, type);
}

bool rsmbd_helper_d_is_special(const struct dentry *dentry)
{
	return d_is_special(dentry);
}

bool rsmbd_helper_d_has_no_name(const struct dentry *dentry)
{
	return IS_ROOT(dentry) || d_unhashed(dentry);
}

u32 rsmbd_helper_name_len(const struct qstr *name)
{
	return name->len;
}
