// SPDX-License-Identifier: GPL-2.0
/* The RDMA half of the test client. See Documentation/winclient.rst. */
#include <err.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "control.h"
#include "peer.h"
#include "relay.h"
#include "smbdirect.h"

/* A TCP client does not know of the reassembly limit, so it must hold any Direct TCP message. */
#define RELAY_FRAGMENTED_SIZE (1 << 24)

static noreturn void usage(void)
{
	fputs("usage: winclient agent ADDRESS PORT [NETNS]\n"
	      "       winclient relay ADDRESS PORT SERVER RDMA-PORT\n"
	      "Listens on the TCP address and port, prints its process id and goes into the\n"
	      "background. An agent takes orders from the Python library, and connects from the\n"
	      "network namespace in the file NETNS. A relay carries each SMB connection to\n"
	      "SERVER over SMB Direct.\n",
	      stderr);
	exit(2);
}

static uint16_t parse_port(const char *text)
{
	char *end;
	unsigned long port = strtoul(text, &end, 10);

	if (*end || !port || port > UINT16_MAX)
		errx(2, "%s is not a port number", text);
	return port;
}

static void enable(int fd, int level, int option)
{
	if (setsockopt(fd, level, option, &(int){ 1 }, sizeof(int)))
		err(1, "setsockopt");
}

static int listen_on(const char *address, const char *port)
{
	struct addrinfo *local, hints = { .ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM };
	int fd;

	parse_port(port);
	if (getaddrinfo(address, port, &hints, &local))
		errx(2, "%s is not an IP address", address);
	fd = socket(local->ai_family, SOCK_STREAM, 0);
	if (fd < 0)
		err(1, "socket");
	enable(fd, SOL_SOCKET, SO_REUSEADDR);
	enable(fd, IPPROTO_TCP, TCP_NODELAY);
	if (bind(fd, local->ai_addr, local->ai_addrlen) || listen(fd, SOMAXCONN))
		err(1, "cannot listen on %s port %s", address, port);
	freeaddrinfo(local);
	return fd;
}

static void detach(void)
{
	pid_t child = fork();

	if (child < 0)
		err(1, "fork");
	if (child) {
		printf("%d\n", child);
		exit(0);
	}
	setsid();
	if (!freopen("/dev/null", "w", stdout))
		err(1, "/dev/null");
}

/* Returns in a new process for each connection. */
static void accept_peer(int listener)
{
	/* Loads the providers once for all children. It opens no device. */
	struct ibv_device **devices = ibv_get_device_list(NULL);

	if (devices)
		ibv_free_device_list(devices);
	for (;;) {
		peer.fd = accept(listener, NULL, NULL);
		if (peer.fd < 0)
			err(1, "accept");
		if (!fork())
			break;
		close(peer.fd);
	}
	close(listener);
}

int main(int argc, char **argv)
{
	struct settings settings = WINDOWS_SETTINGS;
	bool relaying = argc == 6 && !strcmp(argv[1], "relay");
	int listener;

	if (relaying) {
		snprintf(settings.address, sizeof(settings.address), "%s", argv[4]);
		settings.port = parse_port(argv[5]);
		settings.fragmented_size = RELAY_FRAGMENTED_SIZE;
	} else if ((argc != 4 && argc != 5) || strcmp(argv[1], "agent")) {
		usage();
	}
	signal(SIGCHLD, SIG_IGN);
	signal(SIGPIPE, SIG_IGN);
	listener = listen_on(argv[2], argv[3]);
	/* The listener stays where it is. */
	if (argc == 5 && setns(open(argv[4], O_RDONLY | O_CLOEXEC), CLONE_NEWNET))
		err(1, "cannot enter %s", argv[4]);
	detach();
	accept_peer(listener);
	if (relaying)
		relay(&settings);
	obey_orders();
}
