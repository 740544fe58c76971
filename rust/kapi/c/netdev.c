// SPDX-License-Identifier: GPL-2.0

#include <linux/ethtool.h>
#include <linux/inetdevice.h>
#include <linux/netdevice.h>
#include <linux/rtnetlink.h>
#include <net/addrconf.h>

struct net_device *rsmbd_helper_first_net_device(struct net *net)
{
	return list_first_entry_or_null(&net->dev_base_head, struct net_device, dev_list);
}

struct net_device *rsmbd_helper_next_net_device(struct net_device *netdev)
{
	return next_net_device(netdev);
}

struct list_head *rsmbd_helper_netdev_lower_start(struct net_device *netdev)
{
	return netdev->adj_list.lower.next;
}

const char *rsmbd_helper_netdev_name(struct net_device *netdev)
{
	return netdev->name;
}

int rsmbd_helper_netdev_index(struct net_device *netdev)
{
	return netdev->ifindex;
}

bool rsmbd_helper_netdev_has_link(struct net_device *netdev)
{
	return netif_running(netdev) && netif_oper_up(netdev);
}

unsigned int rsmbd_helper_netdev_rx_queues(struct net_device *netdev)
{
	return READ_ONCE(netdev->real_num_rx_queues);
}

u32 rsmbd_helper_netdev_speed(struct net_device *netdev)
{
	struct ethtool_link_ksettings settings;

	return __ethtool_get_link_ksettings(netdev, &settings) ? SPEED_UNKNOWN : settings.base.speed;
}

struct in_ifaddr *rsmbd_helper_first_inet(struct net_device *netdev)
{
	struct in_device *inet = __in_dev_get_rtnl(netdev);

	return inet ? rtnl_dereference(inet->ifa_list) : NULL;
}

struct in_ifaddr *rsmbd_helper_next_inet(struct in_ifaddr *address)
{
	return rtnl_dereference(address->ifa_next);
}

u32 rsmbd_helper_inet_local(struct in_ifaddr *address)
{
	return ntohl(address->ifa_local);
}

struct inet6_ifaddr *rsmbd_helper_first_inet6(struct net_device *netdev)
{
	struct inet6_dev *inet6 = __in6_dev_get(netdev);

	return inet6 ? list_first_or_null_rcu(&inet6->addr_list, struct inet6_ifaddr, if_list) : NULL;
}

struct inet6_ifaddr *rsmbd_helper_next_inet6(struct inet6_ifaddr *address)
{
	return list_next_or_null_rcu(&address->idev->addr_list, &address->if_list,
				     struct inet6_ifaddr, if_list);
}

const u8 *rsmbd_helper_inet6_local(struct inet6_ifaddr *address)
{
	return address->addr.s6_addr;
}

u32 rsmbd_helper_inet6_flags(struct inet6_ifaddr *address)
{
	return READ_ONCE(address->flags);
}
