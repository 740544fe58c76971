// SPDX-License-Identifier: GPL-2.0
/*
 * RDMA devices that cannot carry SMB Direct, each for one reason. For tests only: they move no
 * data. A device is registered if there is a network interface with its name.
 */

#include <linux/module.h>
#include <linux/netdevice.h>
#include <rdma/ib_verbs.h>
#include <rdma/iw_cm.h>

struct flaw {
	const char *name;
	u8 node_type;
	/* The capabilities of the first port, and of the second if there is one. */
	u32 ports[2];
	u64 capabilities;
	u32 registration_length;
	int listen_error;
	/* Where every listener ends up, as under a port mapper that never refuses. */
	u16 mapped_port;
};

static const struct flaw flaws[] = {
	{ "nocm", RDMA_NODE_IB_CA, { RDMA_CORE_PORT_RAW_PACKET },
	  IB_DEVICE_MEM_MGT_EXTENSIONS, 256 },
	/* The connection manager takes it for its second port, and then fails to listen on it. */
	{ "halfcm", RDMA_NODE_IB_CA, { RDMA_CORE_PORT_RAW_PACKET, RDMA_CORE_PORT_IWARP },
	  IB_DEVICE_MEM_MGT_EXTENSIONS, 256 },
	{ "nofastreg", RDMA_NODE_RNIC, { RDMA_CORE_PORT_IWARP }, 0, 256 },
	{ "nolength", RDMA_NODE_RNIC, { RDMA_CORE_PORT_IWARP }, IB_DEVICE_MEM_MGT_EXTENSIONS, 0 },
	/* It listens without a socket, as an adapter does. Its only flaw comes with `fatal`. */
	{ "offload", RDMA_NODE_RNIC, { RDMA_CORE_PORT_IWARP }, IB_DEVICE_MEM_MGT_EXTENSIONS, 256 },
	{ "remapped", RDMA_NODE_RNIC, { RDMA_CORE_PORT_IWARP }, IB_DEVICE_MEM_MGT_EXTENSIONS, 256,
	  .mapped_port = 40000 },
	/* Its port looks good, but it fails the wildcard listeners of InfiniBand and RoCE. */
	{ "nolisten", RDMA_NODE_IB_CA, { RDMA_CORE_PORT_IWARP }, IB_DEVICE_MEM_MGT_EXTENSIONS, 256,
	  .listen_error = -EIO },
	/* Its GID table has room for the default GID alone. */
	{ "nogid", RDMA_NODE_IB_CA, { RDMA_CORE_CAP_PROT_ROCE_UDP_ENCAP | RDMA_CORE_CAP_IB_CM },
	  IB_DEVICE_MEM_MGT_EXTENSIONS, 256 },
};

struct flawed_device {
	struct ib_device base;
	const struct flaw *flaw;
	u8 address[ETH_ALEN];
};

static struct flawed_device *devices[ARRAY_SIZE(flaws)];

static struct flawed_device *to_flawed(struct ib_device *base)
{
	return container_of(base, struct flawed_device, base);
}

static int query_device(struct ib_device *base, struct ib_device_attr *attr, struct ib_udata *udata)
{
	attr->device_cap_flags = to_flawed(base)->flaw->capabilities;
	attr->max_fast_reg_page_list_len = to_flawed(base)->flaw->registration_length;
	attr->max_qp_wr = 1024;
	attr->max_cqe = 4096;
	attr->max_send_sge = 4;
	attr->max_sge_rd = 4;
	attr->max_qp_rd_atom = 16;
	attr->max_qp_init_rd_atom = 16;
	return 0;
}

static int query_port(struct ib_device *base, u32 port, struct ib_port_attr *attr)
{
	attr->state = IB_PORT_ACTIVE;
	attr->gid_tbl_len = 1;
	return 0;
}

static int query_gid(struct ib_device *base, u32 port, int index, union ib_gid *gid)
{
	memset(gid, 0, sizeof(*gid));
	memcpy(gid->raw, to_flawed(base)->address, ETH_ALEN);
	return 0;
}

static int get_port_immutable(struct ib_device *base, u32 port, struct ib_port_immutable *immutable)
{
	immutable->core_cap_flags = to_flawed(base)->flaw->ports[port - 1];
	immutable->gid_tbl_len = 1;
	return 0;
}

static enum rdma_link_layer get_link_layer(struct ib_device *base, u32 port)
{
	return IB_LINK_LAYER_ETHERNET;
}

static int create_listen(struct iw_cm_id *id, int backlog)
{
	const struct flaw *flaw = to_flawed(id->device)->flaw;

	/* The port is in the same place for IPv6. */
	if (flaw->mapped_port)
		((struct sockaddr_in *)&id->m_local_addr)->sin_port = htons(flaw->mapped_port);
	return flaw->listen_error;
}

static int destroy_listen(struct iw_cm_id *id)
{
	return 0;
}

static int report_fatal_error(const char *name, const struct kernel_param *parameter)
{
	for (size_t index = 0; index < ARRAY_SIZE(flaws); index++) {
		if (devices[index] && sysfs_streq(name, flaws[index].name)) {
			ib_dispatch_event(&(struct ib_event){ .device = &devices[index]->base,
							      .event = IB_EVENT_DEVICE_FATAL });
			return 0;
		}
	}
	return -ENODEV;
}

static const struct kernel_param_ops fatal_ops = { .set = report_fatal_error };
module_param_cb(fatal, &fatal_ops, NULL, 0200);
MODULE_PARM_DESC(fatal, "Makes the device with this name report a fatal error");

/* The core shows a device to its clients only if it has all of these verbs. */
#define REFUSED(type, name, result, ...) \
	static type name(__VA_ARGS__) { return result; }

REFUSED(int, alloc_pd, -EOPNOTSUPP, struct ib_pd *pd, struct ib_udata *udata)
REFUSED(int, dealloc_pd, -EOPNOTSUPP, struct ib_pd *pd, struct ib_udata *udata)
REFUSED(int, create_qp, -EOPNOTSUPP, struct ib_qp *qp, struct ib_qp_init_attr *attr,
	struct ib_udata *udata)
REFUSED(int, modify_qp, -EOPNOTSUPP, struct ib_qp *qp, struct ib_qp_attr *attr, int mask,
	struct ib_udata *udata)
REFUSED(int, destroy_qp, -EOPNOTSUPP, struct ib_qp *qp, struct ib_udata *udata)
REFUSED(int, post_send, -EOPNOTSUPP, struct ib_qp *qp, const struct ib_send_wr *wr,
	const struct ib_send_wr **bad)
REFUSED(int, post_recv, -EOPNOTSUPP, struct ib_qp *qp, const struct ib_recv_wr *wr,
	const struct ib_recv_wr **bad)
REFUSED(int, create_cq, -EOPNOTSUPP, struct ib_cq *cq, const struct ib_cq_init_attr *attr,
	struct uverbs_attr_bundle *attrs)
REFUSED(int, destroy_cq, -EOPNOTSUPP, struct ib_cq *cq, struct ib_udata *udata)
REFUSED(int, poll_cq, -EOPNOTSUPP, struct ib_cq *cq, int count, struct ib_wc *wc)
REFUSED(int, req_notify_cq, -EOPNOTSUPP, struct ib_cq *cq, enum ib_cq_notify_flags flags)
REFUSED(struct ib_mr *, get_dma_mr, ERR_PTR(-EOPNOTSUPP), struct ib_pd *pd, int access)
REFUSED(struct ib_mr *, reg_user_mr, ERR_PTR(-EOPNOTSUPP), struct ib_pd *pd, u64 start, u64 length,
	u64 address, int access, struct ib_dmah *dmah, struct ib_udata *udata)
REFUSED(int, dereg_mr, -EOPNOTSUPP, struct ib_mr *mr, struct ib_udata *udata)

static const struct ib_device_ops ops = {
	.owner = THIS_MODULE,
	.driver_id = RDMA_DRIVER_UNKNOWN,
	.query_device = query_device,
	.query_port = query_port,
	.query_gid = query_gid,
	.get_port_immutable = get_port_immutable,
	.get_link_layer = get_link_layer,
	.iw_create_listen = create_listen,
	.iw_destroy_listen = destroy_listen,
	.alloc_pd = alloc_pd,
	.dealloc_pd = dealloc_pd,
	.create_qp = create_qp,
	.modify_qp = modify_qp,
	.destroy_qp = destroy_qp,
	.post_send = post_send,
	.post_recv = post_recv,
	.create_cq = create_cq,
	.destroy_cq = destroy_cq,
	.poll_cq = poll_cq,
	.req_notify_cq = req_notify_cq,
	.get_dma_mr = get_dma_mr,
	.reg_user_mr = reg_user_mr,
	.dereg_mr = dereg_mr,
};

static int add_device(size_t index, struct net_device *netdev)
{
	struct flawed_device *device = ib_alloc_device(flawed_device, base);
	int error;

	if (!device)
		return -ENOMEM;
	device->flaw = &flaws[index];
	memcpy(device->address, netdev->dev_addr, ETH_ALEN);
	device->base.node_type = device->flaw->node_type;
	device->base.phys_port_cnt = device->flaw->ports[1] ? 2 : 1;
	device->base.num_comp_vectors = 1;
	ib_set_device_ops(&device->base, &ops);
	error = ib_device_set_netdev(&device->base, netdev, 1);
	/* The core asks every iWARP port for its interface. */
	if (!error && device->flaw->ports[1])
		error = ib_device_set_netdev(&device->base, netdev, 2);
	if (!error)
		error = ib_register_device(&device->base, device->flaw->name, NULL);
	if (error)
		ib_dealloc_device(&device->base);
	else
		devices[index] = device;
	return error;
}

static void remove_devices(void)
{
	for (size_t index = 0; index < ARRAY_SIZE(flaws); index++) {
		if (!devices[index])
			continue;
		ib_unregister_device(&devices[index]->base);
		ib_dealloc_device(&devices[index]->base);
	}
}

static int __init add_devices(void)
{
	int error = 0;

	for (size_t index = 0; index < ARRAY_SIZE(flaws) && !error; index++) {
		struct net_device *netdev = dev_get_by_name(&init_net, flaws[index].name);

		if (netdev)
			error = add_device(index, netdev);
		dev_put(netdev);
	}
	if (error)
		remove_devices();
	return error;
}

module_init(add_devices);
module_exit(remove_devices);
MODULE_DESCRIPTION("RDMA devices with flaws, for rsmbd's tests");
MODULE_LICENSE("GPL");
