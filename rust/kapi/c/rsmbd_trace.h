/* SPDX-License-Identifier: GPL-2.0 */

#undef TRACE_SYSTEM
#define TRACE_SYSTEM rsmbd

#if !defined(_RSMBD_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define _RSMBD_TRACE_H

#include <linux/tracepoint.h>

#define show_command(command)							\
	__print_symbolic(command,						\
		{ 0, "NEGOTIATE" }, { 1, "SESSION_SETUP" }, { 2, "LOGOFF" },	\
		{ 3, "TREE_CONNECT" }, { 4, "TREE_DISCONNECT" },		\
		{ 5, "CREATE" }, { 6, "CLOSE" }, { 7, "FLUSH" }, { 8, "READ" },	\
		{ 9, "WRITE" }, { 10, "LOCK" }, { 11, "IOCTL" },		\
		{ 12, "CANCEL" }, { 13, "ECHO" }, { 14, "QUERY_DIRECTORY" },	\
		{ 15, "CHANGE_NOTIFY" }, { 16, "QUERY_INFO" },			\
		{ 17, "SET_INFO" }, { 18, "OPLOCK_BREAK" })

TRACE_EVENT(rsmbd_request,
	TP_PROTO(u64 connection, u64 id, u16 command, u64 session, u32 tree),
	TP_ARGS(connection, id, command, session, tree),
	TP_STRUCT__entry(
		__field(u64, connection)
		__field(u64, id)
		__field(u64, session)
		__field(u32, tree)
		__field(u16, command)
	),
	TP_fast_assign(
		__entry->connection = connection;
		__entry->id = id;
		__entry->session = session;
		__entry->tree = tree;
		__entry->command = command;
	),
	TP_printk("connection=%llu id=%llu command=%s session=%llu tree=%u",
		  __entry->connection, __entry->id, show_command(__entry->command),
		  __entry->session, __entry->tree)
);

TRACE_EVENT(rsmbd_reply,
	TP_PROTO(u64 connection, u64 id, u16 command, u32 status, int error),
	TP_ARGS(connection, id, command, status, error),
	TP_STRUCT__entry(
		__field(u64, connection)
		__field(u64, id)
		__field(u32, status)
		__field(int, errno)
		__field(u16, command)
	),
	TP_fast_assign(
		__entry->connection = connection;
		__entry->id = id;
		__entry->status = status;
		__entry->errno = error;
		__entry->command = command;
	),
	TP_printk("connection=%llu id=%llu command=%s status=0x%08x errno=%d",
		  __entry->connection, __entry->id, show_command(__entry->command),
		  __entry->status, __entry->errno)
);

TRACE_EVENT(rsmbd_rdma_transfer,
	TP_PROTO(u64 connection, bool to_peer, size_t bytes, size_t descriptors),
	TP_ARGS(connection, to_peer, bytes, descriptors),
	TP_STRUCT__entry(
		__field(u64, connection)
		__field(size_t, bytes)
		__field(size_t, descriptors)
		__field(bool, to_peer)
	),
	TP_fast_assign(
		__entry->connection = connection;
		__entry->bytes = bytes;
		__entry->descriptors = descriptors;
		__entry->to_peer = to_peer;
	),
	TP_printk("connection=%llu operation=%s bytes=%zu descriptors=%zu",
		  __entry->connection, __entry->to_peer ? "write" : "read",
		  __entry->bytes, __entry->descriptors)
);

TRACE_EVENT(rsmbd_rdma_event,
	TP_PROTO(const char *event, int status),
	TP_ARGS(event, status),
	TP_STRUCT__entry(
		__string(event, event)
		__field(int, status)
	),
	TP_fast_assign(
		__assign_str(event);
		__entry->status = status;
	),
	TP_printk("event=\"%s\" status=%d", __get_str(event), __entry->status)
);

#endif /* _RSMBD_TRACE_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE rsmbd_trace
#include <trace/define_trace.h>
