// SPDX-License-Identifier: GPL-2.0
/* Where an iWARP adapter sets up a connection otherwise than siw does. */

#include <linux/delay.h>
#include <rdma/iw_cm.h>

#include "adapter.h"

/* The connection manager has one handler for all of its iWARP ids. */
static iw_cm_handler manager_handler;

static int handle(struct iw_cm_id *id, struct iw_cm_event *event)
{
	const struct profile *profile = &adapter_of(id->device)->profile;

	if (event->event == IW_CM_EVENT_CONNECT_REQUEST && profile->hides_read_depths) {
		event->ird = id->device->attrs.max_qp_rd_atom;
		event->ord = 0;
	}
	if (event->event == IW_CM_EVENT_ESTABLISHED && profile->receive_before_established)
		msleep(ESTABLISHED_DELAY_MS);
	return manager_handler(id, event);
}

/* Connections inherit their listener's handler. */
static int create_listen(struct iw_cm_id *id, int backlog)
{
	if (id->cm_handler != handle)
		manager_handler = id->cm_handler;
	id->cm_handler = handle;
	return adapter_of(id->device)->driver.iw_create_listen(id, backlog);
}

static int accept(struct iw_cm_id *id, struct iw_cm_conn_param *parameters)
{
	struct adapter *adapter = adapter_of(id->device);

	if (queues_refuse_depths(id->device, parameters->ord, parameters->ird)) {
		adapter->driver.iw_reject(id, NULL, 0);
		return -EINVAL;
	}
	/* siw holds further Reads back. An adapter that does not would overrun the peer. */
	if (adapter->profile.ignores_read_depth)
		queues_limit_reads(adapter->driver.iw_get_qp(id->device, parameters->qpn),
				   parameters->ord);
	return adapter->driver.iw_accept(id, parameters);
}

void iwarp_wrap(struct ib_device_ops *ops)
{
	ops->iw_create_listen = create_listen;
	ops->iw_accept = accept;
}
