// SPDX-License-Identifier: GPL-2.0
/*
 * Runs the lab's scripts in a guest. A connection sends one script, and gets its output and then
 * its status. Under emulation each program that starts costs more than most scripts, so this
 * starts none but bash.
 */

#include <err.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* The kernel takes no longer argument. */
static char script[128 * 1024];

static void run_script(int output)
{
	dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
	dup2(output, STDOUT_FILENO);
	dup2(output, STDERR_FILENO);
	execlp("bash", "bash", "-e", "-o", "pipefail", "-c", script, NULL);
	warn("bash");
	_exit(127);
}

static void serve(int lab)
{
	/* A file and not a pipe, so that what a script leaves running can go on writing. */
	int output = open("/run", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	ssize_t len = recv(lab, script, sizeof(script), MSG_WAITALL);
	off_t sent = 0;
	int status;
	pid_t bash;

	if (len < 0)
		return;
	if (len == sizeof(script))
		errx(1, "the script is too long");
	if (output < 0)
		err(1, "/run");
	signal(SIGCHLD, SIG_DFL);
	bash = fork();
	if (bash == 0)
		run_script(output);
	if (bash < 0 || waitpid(bash, &status, 0) < 0)
		err(1, "bash");
	while (sendfile(lab, output, &sent, 1 << 20) > 0)
		;
	status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
	dprintf(lab, "\n%cstatus %d", '\0', status);
}

int main(int argc, char **argv)
{
	int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_in address = { .sin_family = AF_INET };

	if (argc != 2)
		errx(2, "usage: agent PORT");
	address.sin_port = htons(atoi(argv[1]));
	setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	if (bind(listener, &address, sizeof(address)) || listen(listener, 64))
		err(1, "port %s", argv[1]);
	signal(SIGCHLD, SIG_IGN);
	for (;;) {
		int lab = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

		if (lab >= 0 && fork() == 0) {
			close(listener);
			serve(lab);
			return 0;
		}
		close(lab);
	}
}
