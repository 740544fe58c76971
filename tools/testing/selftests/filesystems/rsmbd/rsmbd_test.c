// SPDX-License-Identifier: GPL-2.0
/* What rsmbd does without its helper: starting, negotiating, stopping, and refusing others. */

#include <arpa/inet.h>
#include <errno.h>
#include <linux/genetlink.h>
#include <linux/rsmbd.h>
#include <sys/socket.h>

#include "kselftest_harness.h"

#define PORT 4450
#define NOBODY 65534
/* Offsets in a message that begins with TCP's framing (MS-SMB2 2.1, 2.2.1, 2.2.3, 2.2.4). */
#define HEADER 4
#define BODY (HEADER + 64)

static const char server_guid[16] = "rsmbd selftest.";

struct message {
	struct nlmsghdr netlink;
	struct genlmsghdr generic;
	char attributes[4096];
};

static struct message message(__u16 family, __u8 command)
{
	return (struct message){
		.netlink.nlmsg_len = NLMSG_LENGTH(GENL_HDRLEN),
		.netlink.nlmsg_type = family,
		.netlink.nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK,
		.generic.cmd = command,
	};
}

static void put(struct message *m, __u16 type, const void *value, size_t size)
{
	struct nlattr *attribute = (void *)m + m->netlink.nlmsg_len;

	attribute->nla_type = type;
	attribute->nla_len = NLA_HDRLEN + size;
	memcpy(attribute + 1, value, size);
	m->netlink.nlmsg_len += NLA_ALIGN(attribute->nla_len);
}

static void *find(struct message *m, __u16 type)
{
	struct nlattr *attribute = (void *)m->attributes;

	while ((void *)attribute < (void *)m + m->netlink.nlmsg_len) {
		if (attribute->nla_type == type)
			return attribute + 1;
		attribute = (void *)attribute + NLA_ALIGN(attribute->nla_len);
	}
	return NULL;
}

/* Replaces the request with its reply, if it has one. Returns 0 or a negative errno. */
static int transact(int fd, struct message *m)
{
	struct message reply;

	if (send(fd, m, m->netlink.nlmsg_len, 0) < 0)
		return -errno;
	while (recv(fd, &reply, sizeof(reply), 0) > 0) {
		if (reply.netlink.nlmsg_type == NLMSG_ERROR)
			return ((struct nlmsgerr *)NLMSG_DATA(&reply.netlink))->error;
		*m = reply;
	}
	return -errno;
}

static int connect_to_server(void)
{
	struct sockaddr_in address = {
		.sin_family = AF_INET,
		.sin_port = htons(PORT),
		.sin_addr.s_addr = htonl(INADDR_LOOPBACK),
	};
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	return connect(fd, (void *)&address, sizeof(address)) ? -errno : fd;
}

FIXTURE(rsmbd) {
	int control;
	__u16 family;
	bool started;
};

FIXTURE_SETUP(rsmbd)
{
	struct message m = message(GENL_ID_CTRL, CTRL_CMD_GETFAMILY);
	__u16 port = PORT;

	if (geteuid())
		SKIP(return, "needs root");
	self->control = socket(AF_NETLINK, SOCK_RAW, NETLINK_GENERIC);
	put(&m, CTRL_ATTR_FAMILY_NAME, RSMBD_FAMILY_NAME, sizeof(RSMBD_FAMILY_NAME));
	if (transact(self->control, &m))
		SKIP(return, "this kernel has no rsmbd");
	self->family = *(__u16 *)find(&m, CTRL_ATTR_FAMILY_ID);

	m = message(self->family, RSMBD_CMD_SERVER_GET);
	ASSERT_EQ(0, transact(self->control, &m));
	if (find(&m, RSMBD_A_SERVER_RUNNING))
		SKIP(return, "rsmbd is in use");

	m = message(self->family, RSMBD_CMD_CONFIGURE);
	put(&m, RSMBD_A_CONFIG_SERVER_GUID, server_guid, sizeof(server_guid));
	put(&m, RSMBD_A_CONFIG_TCP_PORT, &port, sizeof(port));
	ASSERT_EQ(0, transact(self->control, &m));
	self->started = true;
}

/* In the parent, since a test may give up its privileges. */
FIXTURE_TEARDOWN_PARENT(rsmbd)
{
	struct message m = message(self->family, RSMBD_CMD_STOP);

	if (self->started)
		EXPECT_EQ(0, transact(socket(AF_NETLINK, SOCK_RAW, NETLINK_GENERIC), &m));
}

TEST_F(rsmbd, negotiates_the_highest_common_dialect)
{
	static const __u8 request[] = {
		[HEADER - 1] = 64 + 40,
		[HEADER] = 0xfe, 'S', 'M', 'B', 64,
		[BODY] = 36, 0, 2, 0, 1,
		[BODY + 36] = 0x02, 0x02, 0x02, 0x03,
	};
	int fd = connect_to_server();
	__u8 reply[BODY + 64];

	ASSERT_GE(fd, 0);
	ASSERT_EQ(sizeof(request), send(fd, request, sizeof(request), 0));
	ASSERT_EQ(sizeof(reply), recv(fd, reply, sizeof(reply), MSG_WAITALL));
	EXPECT_EQ(0, memcmp(&reply[HEADER + 8], "\0\0\0\0", 4));
	EXPECT_EQ(0x0302, reply[BODY + 4] | reply[BODY + 5] << 8);
	EXPECT_EQ(0, memcmp(&reply[BODY + 8], server_guid, sizeof(server_guid)));
}

TEST_F(rsmbd, stopping_closes_the_port)
{
	struct message m = message(self->family, RSMBD_CMD_STOP);

	ASSERT_GE(connect_to_server(), 0);
	ASSERT_EQ(0, transact(self->control, &m));
	EXPECT_EQ(-ECONNREFUSED, connect_to_server());
}

TEST_F(rsmbd, only_administrators_may_stop_it)
{
	struct message m = message(self->family, RSMBD_CMD_STOP);

	ASSERT_EQ(0, setuid(NOBODY));
	EXPECT_EQ(-EPERM, transact(socket(AF_NETLINK, SOCK_RAW, NETLINK_GENERIC), &m));
	EXPECT_GE(connect_to_server(), 0);
}

TEST_HARNESS_MAIN
