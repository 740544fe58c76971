// SPDX-License-Identifier: GPL-2.0

#include <linux/bvec.h>
#include <linux/netdevice.h>
#include <linux/uio.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_verbs.h>
#include <rdma/iw_cm.h>
#include <rdma/rdma_cm.h>
#include <rdma/rw.h>

const char *rsmbd_helper_ib_device_name(struct ib_device *device)
{
	return device->name;
}

const struct ib_device_attr *rsmbd_helper_ib_device_attrs(struct ib_device *device)
{
	return &device->attrs;
}

bool rsmbd_helper_ib_device_try_get(struct ib_device *device)
{
	return ib_device_try_get(device);
}

bool rsmbd_helper_ib_uses_virt_dma(struct ib_device *device)
{
	return ib_uses_virt_dma(device);
}

u32 rsmbd_helper_rdma_start_port(struct ib_device *device)
{
	return rdma_start_port(device);
}

u32 rsmbd_helper_rdma_end_port(struct ib_device *device)
{
	return rdma_end_port(device);
}

bool rsmbd_helper_rdma_protocol_ib(struct ib_device *device, u32 port)
{
	return rdma_protocol_ib(device, port);
}

bool rsmbd_helper_rdma_protocol_roce(struct ib_device *device, u32 port)
{
	return rdma_protocol_roce(device, port);
}

bool rsmbd_helper_rdma_protocol_iwarp(struct ib_device *device, u32 port)
{
	return rdma_protocol_iwarp(device, port);
}

bool rsmbd_helper_rdma_cap_cm(struct ib_device *device, u32 port)
{
	return rdma_cap_ib_cm(device, port) || rdma_cap_iw_cm(device, port);
}

bool rsmbd_helper_rdma_port_has_gid(struct ib_device *device, u32 port, void *address)
{
	const struct ib_gid_attr *attr;
	union ib_gid gid;

	if (rdma_ip2gid(address, &gid))
		return false;
	attr = rdma_find_gid_by_port(device, &gid, IB_GID_TYPE_ROCE_UDP_ENCAP, port, NULL);
	if (IS_ERR(attr))
		attr = rdma_find_gid_by_port(device, &gid, IB_GID_TYPE_ROCE, port, NULL);
	if (IS_ERR(attr))
		return false;
	rdma_put_gid_attr(attr);
	return true;
}

static void ignore_sent_mad(struct ib_mad_agent *agent, struct ib_mad_send_wc *wc)
{
}

/*
 * Soft-RoCE fails all its queue pairs when its interface is set down, and nothing revives the one
 * that takes connection requests. An adapter is not asked, since that is a firmware command.
 */
bool rsmbd_helper_rxe_gsi_has_failed(struct ib_device *device, u32 port)
{
	struct ib_qp_init_attr init_attr;
	struct ib_mad_agent *agent;
	struct ib_qp_attr attr;
	bool failed;

	if (device->ops.driver_id != RDMA_DRIVER_RXE)
		return false;
	agent = ib_register_mad_agent(device, port, IB_QPT_GSI, NULL, 0, ignore_sent_mad, NULL,
				      NULL, 0);
	if (IS_ERR(agent))
		return false;
	failed = !ib_query_qp(agent->qp, &attr, IB_QP_STATE, &init_attr) &&
		 attr.qp_state == IB_QPS_ERR;
	ib_unregister_mad_agent(agent);
	return failed;
}

/* The address that the port mapper gave to an iWARP listener, or NULL for any other listener. */
const void *rsmbd_helper_rdma_iw_mapped_address(struct rdma_cm_id *id)
{
	struct iw_cm_id *iw_id = id->device ? rdma_iw_cm_id(id) : NULL;

	return iw_id ? &iw_id->m_local_addr : NULL;
}

int rsmbd_helper_netdev_index_in(struct net_device *netdev, struct net *net)
{
	return net_eq(dev_net(netdev), net) ? READ_ONCE(netdev->ifindex) : 0;
}

void rsmbd_helper_dev_put(struct net_device *netdev)
{
	dev_put(netdev);
}

struct rdma_cm_id *rsmbd_helper_rdma_create_id(struct net *net, rdma_cm_event_handler handler,
					       void *context, enum rdma_ucm_port_space space)
{
	return rdma_create_id(net, handler, context, space, IB_QPT_RC);
}

struct ib_pd *rsmbd_helper_ib_alloc_pd(struct ib_device *device)
{
	return ib_alloc_pd(device, 0);
}

void rsmbd_helper_ib_dealloc_pd(struct ib_pd *pd)
{
	ib_dealloc_pd(pd);
}

u32 rsmbd_helper_ib_pd_lkey(struct ib_pd *pd)
{
	return pd->local_dma_lkey;
}

u32 rsmbd_helper_ib_online_comp_vectors(struct ib_device *device)
{
	return min_t(u32, device->num_comp_vectors, num_online_cpus());
}

struct ib_cq *rsmbd_helper_ib_create_cq(struct ib_device *device, ib_comp_handler completed,
					void (*happened)(struct ib_event *, void *), void *context,
					u32 entries, u32 vector)
{
	struct ib_cq_init_attr attributes = { .cqe = entries, .comp_vector = vector };

	return ib_create_cq(device, completed, happened, context, &attributes);
}

void rsmbd_helper_ib_destroy_cq(struct ib_cq *cq)
{
	ib_destroy_cq(cq);
}

void rsmbd_helper_ib_destroy_qp(struct ib_qp *qp)
{
	ib_destroy_qp(qp);
}

int rsmbd_helper_ib_qp_enter_error(struct ib_qp *qp)
{
	return ib_modify_qp(qp, &(struct ib_qp_attr){ .qp_state = IB_QPS_ERR }, IB_QP_STATE);
}

int rsmbd_helper_ib_poll_cq(struct ib_cq *cq, int count, struct ib_wc *wc)
{
	return ib_poll_cq(cq, count, wc);
}

int rsmbd_helper_ib_arm_cq(struct ib_cq *cq)
{
	return ib_req_notify_cq(cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS);
}

int rsmbd_helper_ib_post_send(struct ib_qp *qp, const struct ib_send_wr *wr,
			      const struct ib_send_wr **refused)
{
	return ib_post_send(qp, wr, refused);
}

int rsmbd_helper_ib_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr)
{
	return ib_post_recv(qp, wr, NULL);
}

size_t rsmbd_helper_ib_dma_max_mapping_size(struct ib_device *device)
{
	return ib_uses_virt_dma(device) ? SIZE_MAX : dma_max_mapping_size(device->dma_device);
}

unsigned int rsmbd_helper_ib_dma_max_seg_size(struct ib_device *device)
{
	return ib_dma_max_seg_size(device);
}

u32 rsmbd_helper_dma_cache_line_size(void)
{
	return max(L1_CACHE_BYTES, dma_get_cache_alignment());
}

size_t rsmbd_helper_copy_from_bvec(void *to, const struct bio_vec *bvec)
{
	struct iov_iter iter;

	iov_iter_bvec(&iter, ITER_SOURCE, bvec, 1, bvec->bv_len);
	return _copy_from_iter(to, bvec->bv_len, &iter);
}

u64 rsmbd_helper_ib_dma_map_single(struct ib_device *device, void *start, size_t size,
				   enum dma_data_direction direction)
{
	return ib_dma_map_single(device, start, size, direction);
}

void rsmbd_helper_ib_dma_unmap_single(struct ib_device *device, u64 address, size_t size,
				      enum dma_data_direction direction)
{
	ib_dma_unmap_single(device, address, size, direction);
}

u64 rsmbd_helper_ib_dma_map_source(struct ib_device *device, struct bio_vec *bvec)
{
	return ib_dma_map_bvec(device, bvec, DMA_TO_DEVICE);
}

void rsmbd_helper_ib_dma_unmap_source(struct ib_device *device, u64 address, size_t size)
{
	ib_dma_unmap_bvec(device, address, size, DMA_TO_DEVICE);
}

int rsmbd_helper_ib_dma_mapping_error(struct ib_device *device, u64 address)
{
	return ib_dma_mapping_error(device, address);
}

void rsmbd_helper_ib_dma_sync_for_cpu(struct ib_device *device, u64 address, size_t size,
				      enum dma_data_direction direction)
{
	ib_dma_sync_single_for_cpu(device, address, size, direction);
}

void rsmbd_helper_ib_dma_sync_for_device(struct ib_device *device, u64 address, size_t size,
					 enum dma_data_direction direction)
{
	ib_dma_sync_single_for_device(device, address, size, direction);
}

int rsmbd_helper_rdma_rw_ctx_init_bvecs(struct rdma_rw_ctx *ctx, struct ib_qp *qp, u32 port,
					const struct bio_vec *bvecs, u32 count, u32 size,
					u64 address, u32 key, enum dma_data_direction direction)
{
	return rdma_rw_ctx_init_bvec(ctx, qp, port, bvecs, count,
				     (struct bvec_iter){ .bi_size = size }, address, key, direction);
}
