// SPDX-License-Identifier: GPL-2.0
/*
 * faultfs DIRECTORY MOUNTPOINT ADDRESS PORT cached|uncached|slow
 *
 * A FUSE file system that shows DIRECTORY, and fails the operations that a test names. With
 * "cached", the kernel keeps written data until the file is closed. With "slow", it keeps no data,
 * and each read and write takes SLOW_SECONDS.
 *
 * The test sends lines "OPERATION ERRNO SKIP COUNT" to the TCP port: after SKIP calls of that
 * operation, COUNT calls fail. Each line replaces the one before, and is answered with the
 * operations that were called since that one, those that were made to fail with a "!" in front.
 */
#define FUSE_USE_VERSION 31

#include <arpa/inet.h>
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define SLOW_SECONDS 3

static struct {
	pthread_mutex_t lock;
	char operation[32];
	int error, skip, count;
	char calls[1 << 16];
	size_t calls_len;
} fault = { .lock = PTHREAD_MUTEX_INITIALIZER };

static const char *backing;
static bool caches_writes, is_slow;
static int listener;

/* Notes a call, and returns the errno that it is to fail with, or zero. */
static int injected(const char *operation)
{
	int error = 0;

	if (is_slow && (!strcmp(operation, "read") || !strcmp(operation, "write")))
		sleep(SLOW_SECONDS);
	pthread_mutex_lock(&fault.lock);
	if (!strcmp(operation, fault.operation) && fault.skip-- <= 0 && fault.count-- > 0)
		error = fault.error;
	if (fault.calls_len + sizeof(fault.operation) < sizeof(fault.calls))
		fault.calls_len += sprintf(fault.calls + fault.calls_len, "%s%s ", error ? "!" : "",
					   operation);
	pthread_mutex_unlock(&fault.lock);
	return error;
}

static void *take_orders(void *unused)
{
	for (;;) {
		FILE *test = fdopen(accept(listener, NULL, NULL), "r");
		char line[128];

		if (!test)
			err(1, "accept");
		while (fgets(line, sizeof(line), test)) {
			pthread_mutex_lock(&fault.lock);
			if (sscanf(line, "%31s %d %d %d", fault.operation, &fault.error, &fault.skip,
				   &fault.count) != 4)
				errx(1, "bad order: %s", line);
			fault.calls[fault.calls_len] = '\n';
			send(fileno(test), fault.calls, fault.calls_len + 1, MSG_NOSIGNAL);
			fault.calls_len = 0;
			pthread_mutex_unlock(&fault.lock);
		}
		fclose(test);
	}
	return NULL;
}

/* The result of a system call as FUSE wants it, unless the operation is to fail. */
#define PASS(operation, call)                                 \
	({                                                    \
		long result = -injected(operation);           \
		if (!result && (result = (call)) < 0)         \
			result = -errno;                      \
		result;                                       \
	})

/* The daemon's working directory is the one that it shows. */
static const char *relative(const char *path)
{
	return path[1] ? path + 1 : ".";
}

static int give_to_caller(const char *path)
{
	return lchown(relative(path), fuse_get_context()->uid, fuse_get_context()->gid);
}

/* To fill a page of its cache, the kernel also reads through a file that is open for writing. */
static int open_file(const char *path, struct fuse_file_info *file, int flags, mode_t mode)
{
	int fd = open(relative(path), flags | O_RDWR | (file->flags & O_TRUNC), mode);

	file->fh = fd;
	return fd < 0 ? -1 : 0;
}

static int do_getattr(const char *path, struct stat *status, struct fuse_file_info *file)
{
	return PASS("getattr", file ? fstat(file->fh, status) : lstat(relative(path), status));
}

static int do_statfs(const char *path, struct statvfs *status)
{
	return PASS("statfs", statvfs(".", status));
}

static int do_open(const char *path, struct fuse_file_info *file)
{
	return PASS("open", open_file(path, file, 0, 0));
}

static int do_create(const char *path, mode_t mode, struct fuse_file_info *file)
{
	return PASS("create", open_file(path, file, O_CREAT | O_EXCL, mode) ?: give_to_caller(path));
}

static int do_mkdir(const char *path, mode_t mode)
{
	return PASS("mkdir", mkdir(relative(path), mode) ?: give_to_caller(path));
}

static int do_unlink(const char *path)
{
	return PASS("unlink", unlink(relative(path)));
}

static int do_rmdir(const char *path)
{
	return PASS("rmdir", rmdir(relative(path)));
}

static int do_rename(const char *from, const char *to, unsigned int flags)
{
	return PASS("rename", renameat2(AT_FDCWD, relative(from), AT_FDCWD, relative(to), flags));
}

static int do_link(const char *from, const char *to)
{
	return PASS("link", link(relative(from), relative(to)));
}

static int do_chmod(const char *path, mode_t mode, struct fuse_file_info *file)
{
	return PASS("chmod", file ? fchmod(file->fh, mode) : chmod(relative(path), mode));
}

static int do_chown(const char *path, uid_t uid, gid_t gid, struct fuse_file_info *file)
{
	return PASS("chown", file ? fchown(file->fh, uid, gid) : lchown(relative(path), uid, gid));
}

static int do_truncate(const char *path, off_t size, struct fuse_file_info *file)
{
	return PASS("truncate", file ? ftruncate(file->fh, size) : truncate(relative(path), size));
}

static int do_utimens(const char *path, const struct timespec times[2], struct fuse_file_info *file)
{
	return PASS("utimens", file ? futimens(file->fh, times) :
				      utimensat(AT_FDCWD, relative(path), times, 0));
}

static int do_read(const char *path, char *data, size_t len, off_t at, struct fuse_file_info *file)
{
	return PASS("read", pread(file->fh, data, len, at));
}

static int do_write(const char *path, const char *data, size_t len, off_t at,
		    struct fuse_file_info *file)
{
	return PASS("write", pwrite(file->fh, data, len, at));
}

static int do_fallocate(const char *path, int mode, off_t at, off_t len,
			struct fuse_file_info *file)
{
	return PASS("fallocate", fallocate(file->fh, mode, at, len));
}

static off_t do_lseek(const char *path, off_t at, int whence, struct fuse_file_info *file)
{
	return PASS("lseek", lseek(file->fh, at, whence));
}

static int do_flush(const char *path, struct fuse_file_info *file)
{
	return -injected("flush");
}

/* The tests unmount the directory's own file system before they look at it. */
static int do_fsync(const char *path, int only_data, struct fuse_file_info *file)
{
	return -injected("fsync");
}

static int do_fsyncdir(const char *path, int only_data, struct fuse_file_info *file)
{
	return -injected("fsyncdir");
}

static int do_release(const char *path, struct fuse_file_info *file)
{
	return close(file->fh);
}

static int do_getxattr(const char *path, const char *name, char *value, size_t len)
{
	return PASS("getxattr", lgetxattr(relative(path), name, value, len));
}

static int do_listxattr(const char *path, char *names, size_t len)
{
	return PASS("listxattr", llistxattr(relative(path), names, len));
}

static int do_setxattr(const char *path, const char *name, const char *value, size_t len, int flags)
{
	return PASS("setxattr", lsetxattr(relative(path), name, value, len, flags));
}

static int do_removexattr(const char *path, const char *name)
{
	return PASS("removexattr", lremovexattr(relative(path), name));
}

/* Gives a few entries at a time, so that a listing can fail in its middle. */
static int do_readdir(const char *path, void *buffer, fuse_fill_dir_t fill, off_t start,
		      struct fuse_file_info *file, enum fuse_readdir_flags flags)
{
	struct dirent **entries;
	int count = PASS("readdir", scandir(relative(path), &entries, NULL, alphasort));
	bool is_full = false;

	if (count < 0)
		return count;
	for (int index = 0; index < count; index++) {
		struct stat status = { .st_ino = entries[index]->d_ino,
				       .st_mode = DTTOIF(entries[index]->d_type) };

		if (!is_full && index >= start && index < start + 4)
			is_full = fill(buffer, entries[index]->d_name, &status, index + 1, 0);
		free(entries[index]);
	}
	free(entries);
	return 0;
}

static void *do_init(struct fuse_conn_info *connection, struct fuse_config *config)
{
	pthread_t thread;

	if (chdir(backing) || pthread_create(&thread, NULL, take_orders, NULL))
		err(1, "%s", backing);
	umask(0);
	if (caches_writes)
		fuse_set_feature_flag(connection, FUSE_CAP_WRITEBACK_CACHE);
	fuse_unset_feature_flag(connection, FUSE_CAP_READDIRPLUS);
	fuse_unset_feature_flag(connection, FUSE_CAP_AUTO_INVAL_DATA);
	config->direct_io = is_slow;
	config->use_ino = config->hard_remove = true;
	/* Each stat reaches the daemon, where it can fail. */
	config->attr_timeout = 0;
	config->entry_timeout = 3600;
	return NULL;
}

static const struct fuse_operations operations = {
	.init = do_init,
	.getattr = do_getattr,
	.statfs = do_statfs,
	.open = do_open,
	.create = do_create,
	.mkdir = do_mkdir,
	.unlink = do_unlink,
	.rmdir = do_rmdir,
	.rename = do_rename,
	.link = do_link,
	.chmod = do_chmod,
	.chown = do_chown,
	.truncate = do_truncate,
	.utimens = do_utimens,
	.read = do_read,
	.write = do_write,
	.fallocate = do_fallocate,
	.lseek = do_lseek,
	.flush = do_flush,
	.fsync = do_fsync,
	.fsyncdir = do_fsyncdir,
	.release = do_release,
	.getxattr = do_getxattr,
	.listxattr = do_listxattr,
	.setxattr = do_setxattr,
	.removexattr = do_removexattr,
	.readdir = do_readdir,
};

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET };
	int yes = 1;

	if (argc != 6 || !inet_aton(argv[3], &address.sin_addr))
		errx(2, "usage: faultfs DIRECTORY MOUNTPOINT ADDRESS PORT cached|uncached|slow");
	backing = argv[1];
	address.sin_port = htons(atoi(argv[4]));
	caches_writes = !strcmp(argv[5], "cached");
	is_slow = !strcmp(argv[5], "slow");
	listener = socket(AF_INET, SOCK_STREAM, 0);
	if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)) ||
	    bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, 1))
		err(1, "port %s", argv[4]);

	/* An NFS server needs the inodes that the kernel has forgotten. */
	char *arguments[] = { argv[0], "-s", "-o", "allow_other,noforget", argv[2] };

	return fuse_main(sizeof(arguments) / sizeof(*arguments), arguments, &operations, NULL);
}
