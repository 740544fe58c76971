// SPDX-License-Identifier: GPL-2.0

#ifndef __BINDGEN__
#define CREATE_TRACE_POINTS
#endif
#include "rsmbd_trace.h"

void rsmbd_helper_trace_request(u64 connection, u64 id, u16 command, u64 session, u32 tree)
{
	trace_rsmbd_request(connection, id, command, session, tree);
}

void rsmbd_helper_trace_reply(u64 connection, u64 id, u16 command, u32 status, int error)
{
	trace_rsmbd_reply(connection, id, command, status, error);
}

void rsmbd_helper_trace_rdma_transfer(u64 connection, bool to_peer, size_t bytes, size_t descriptors)
{
	trace_rsmbd_rdma_transfer(connection, to_peer, bytes, descriptors);
}

void rsmbd_helper_trace_rdma_event(const char *event, int status)
{
	trace_rsmbd_rdma_event(event, status);
}
