// SPDX-License-Identifier: GPL-2.0

#include <linux/fs.h>
#include <linux/posix_acl.h>
#include <linux/xattr.h>

void rsmbd_helper_posix_acl_release(struct posix_acl *acl)
{
	posix_acl_release(acl);
}

unsigned int rsmbd_helper_posix_acl_count(const struct posix_acl *acl)
{
	return acl->a_count;
}

struct posix_acl_entry *rsmbd_helper_posix_acl_entries(struct posix_acl *acl)
{
	return acl->a_entries;
}

u32 rsmbd_helper_posix_acl_uid(struct mnt_idmap *idmap, const struct inode *inode,
			       const struct posix_acl_entry *entry)
{
	return __vfsuid_val(make_vfsuid(idmap, i_user_ns(inode), entry->e_uid));
}

u32 rsmbd_helper_posix_acl_gid(struct mnt_idmap *idmap, const struct inode *inode,
			       const struct posix_acl_entry *entry)
{
	return __vfsgid_val(make_vfsgid(idmap, i_user_ns(inode), entry->e_gid));
}

void rsmbd_helper_posix_acl_entry_init(struct posix_acl_entry *entry, short tag, u16 perm, u32 id)
{
	*entry = (struct posix_acl_entry){ .e_tag = tag, .e_perm = perm, .e_uid = KUIDT_INIT(id) };
}
