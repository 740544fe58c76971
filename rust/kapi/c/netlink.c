// SPDX-License-Identifier: GPL-2.0

#include <linux/module.h>
#include <net/genetlink.h>

#ifdef __BINDGEN__
const size_t RSMBD_CONST_GENL_HEADERS_LEN = NLMSG_HDRLEN + GENL_HDRLEN;
#endif

bool rsmbd_helper_owner_is_exiting(const struct genl_family *family)
{
#ifdef MODULE
	return !module_is_live(family->module);
#else
	return false;
#endif
}

struct net *rsmbd_helper_genl_info_net(const struct genl_info *info)
{
	return genl_info_net(info);
}

const struct genl_info *rsmbd_helper_genl_info_dump(struct netlink_callback *callback)
{
	return genl_info_dump(callback);
}

long *rsmbd_helper_dump_cursor(struct netlink_callback *callback)
{
	return callback->args;
}

void rsmbd_helper_set_error_message(struct netlink_ext_ack *extack, const char *message)
{
	NL_SET_ERR_MSG_FMT(extack, "%s", message);
}

struct sk_buff *rsmbd_helper_new_message(size_t payload)
{
	return genlmsg_new(payload, GFP_KERNEL | __GFP_NOWARN);
}

void rsmbd_helper_nlmsg_free(struct sk_buff *skb)
{
	nlmsg_free(skb);
}

struct nlmsghdr *rsmbd_helper_nlmsg_put(struct sk_buff *skb, u32 port, u32 sequence, int type,
					int payload, int flags)
{
	return nlmsg_put(skb, port, sequence, type, payload, flags);
}

int rsmbd_helper_genlmsg_unicast(struct net *net, struct sk_buff *skb, u32 port)
{
	return genlmsg_unicast(net, skb, port);
}
