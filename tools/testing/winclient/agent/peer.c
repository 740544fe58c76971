// SPDX-License-Identifier: GPL-2.0
#include "peer.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define READ_SIZE (256 * 1024)

struct peer peer;

static void flush(int flags)
{
	while (peer.output.length) {
		ssize_t sent = send(peer.fd, queue_front(&peer.output), peer.output.length, flags);

		if (sent < 0 && errno == EAGAIN)
			return;
		if (sent < 0)
			exit(0);
		queue_drop(&peer.output, sent);
	}
}

void peer_exchange(void)
{
	ssize_t received;

	flush(MSG_DONTWAIT);
	received = recv(peer.fd, queue_reserve(&peer.input, READ_SIZE), READ_SIZE, MSG_DONTWAIT);
	if (received > 0)
		peer.input.length += received;
	else if (!received || errno != EAGAIN)
		exit(0);
}

/*
 * Device removal waits for the process to let go of the device, and closing a socket with unread
 * data would destroy the reason on its way. So the RDMA side is closed first, and the socket last.
 */
static void linger(void)
{
	int socket = dup2(peer.fd, STDIN_FILENO);
	char discarded[4096];

	closefrom(STDERR_FILENO + 1);
	peer.fd = socket;
	flush(0);
	shutdown(socket, SHUT_WR);
	while (read(socket, discarded, sizeof(discarded)) > 0)
		;
}

noreturn void end_process(bool violation, const char *format, ...)
{
	char reason[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reason, sizeof(reason), format, arguments);
	va_end(arguments);
	peer.report_end(violation, reason);
	linger();
	_exit(violation);
}
