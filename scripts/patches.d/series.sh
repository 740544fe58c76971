# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The steps of the series, for export-patches. The last step of each crate takes the rest of its
# directory, so new files need no entry here.

commit "$CODE/kapi/"{,c/}{'task*','buffer*'} <<-'END'
	smb: rsmbd: add an executor and page buffers

	A request that waits for a client must hold neither a thread nor a lock,
	so requests are futures that run on workqueues. Buffers tell by their type
	whether the server, a device or the page cache owns their bytes.
END

commit "$CODE/kapi/"{,c/}{'vfs*','cred*','acl*','file*','fsnotify*'} "$CODE/kapi/c/"{'extent*','quota*'} <<-'END'
	smb: rsmbd: add abstractions of the VFS

	The kernel crate cannot look up, create or change files. Wrap that, and
	the credentials, ACLs, leases, locks and fsnotify marks that a file server
	needs, so that its safe code can do so.
END

commit "$CODE/kapi" <<-'END'
	smb: rsmbd: add abstractions of sockets, RDMA, crypto and netlink

	This completes the kapi crate, which holds all of rsmbd's unsafe code. It
	knows nothing of SMB, so that its modules can move to rust/kernel once
	they have a second user.
END

commit "$SPEC" "$UAPI" "$CODE/proto/"{uapi,netlink}.rs <<-'END'
	smb: rsmbd: add the generic netlink interface

	A helper in userspace configures the server and answers its upcalls, which
	keeps password hashes, ASN.1, NTLM and DCE/RPC out of the kernel. The
	header and the Rust constants are generated from the specification.
END

commit "$CODE/proto/"{'apple*','file*','fscc*','names*','notify*','posix*','security*','xattr*'} <<-'END'
	smb: rsmbd: add the formats and rules of files

	Add the information classes of MS-FSCC, names, security descriptors, and
	the rules for share modes, leases and locks. None of it does I/O, so it
	can be tested and fuzzed outside the kernel.
END

commit "$CODE/proto" <<-'END'
	smb: rsmbd: add the SMB2 and SMB Direct protocols

	This completes the proto crate with the messages and credit schemes of
	MS-SMB2 and MS-SMBD. The crate parses what clients send, so it forbids
	unsafe code, allocates only through its caller and is linted against
	panics.
END

commit "$CODE/transport" <<-'END'
	smb: rsmbd: add the TCP and SMB Direct transports

	Both take replies as references to pages, so that a read needs no copy.
	Whether an address can do RDMA is asked of the connection manager, and not
	guessed from the topology of network devices.
END

commit "$CODE/store" <<-'END'
	smb: rsmbd: add the object store

	Opens, leases and locks belong to the file and the session, and never to a
	connection, so that they outlive one. A single resolver confines every
	name beneath the root of its share.
END

commit "$CODE/server/command*" <<-'END'
	smb: rsmbd: add the commands

	Each command decodes its request, calls the store and encodes the
	reply. It can be called only with a request that has been verified and
	charged.
END

commit "$CODE/server" <<-'END'
	smb: rsmbd: add connections, sessions and control

	One place decrypts, verifies and charges requests, and one place grants
	credits, signs and encrypts replies, so no command can skip a check.
END

commit "$MANUAL" Documentation/filesystems/smb/index.rst <<-'END'
	docs: smb: describe rsmbd

	Add the manual for administrators, and the description of the design for
	those who change the server.
END

commit "$SELFTESTS" tools/testing/selftests/Makefile <<-'END'
	selftests: filesystems: test rsmbd

	Cover what works without the helper: starting the server, negotiating a
	dialect, stopping it, and refusing control to unprivileged users.
END

commit fs/smb MAINTAINERS <<-'END'
	smb: rsmbd: add it to the build and to MAINTAINERS

	CONFIG_RSMBD is an alternative to CONFIG_SMB_SERVER. Both can be built, but
	only one can listen on a port. This comes last, so that every earlier
	commit builds.
END
