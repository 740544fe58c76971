// SPDX-License-Identifier: GPL-2.0

#include <linux/in.h>
#include <linux/in6.h>
#include <linux/net.h>
#include <linux/nsproxy.h>
#include <linux/tcp.h>
#include <linux/uio.h>
#include <net/net_namespace.h>
#include <net/sock.h>
#include <net/tcp.h>

#ifdef __BINDGEN__
const int RSMBD_CONST_SOCK_STREAM = SOCK_STREAM;
const int RSMBD_CONST_IPPROTO_TCP = IPPROTO_TCP;
const int RSMBD_CONST_O_NONBLOCK = O_NONBLOCK;
const unsigned int RSMBD_CONST_ITER_SOURCE = ITER_SOURCE;
const unsigned int RSMBD_CONST_POLL_RECEIVABLE = EPOLLIN | EPOLLERR | EPOLLHUP;
#endif

struct net *rsmbd_helper_get_net(struct net *net)
{
	return get_net(net);
}

void rsmbd_helper_put_net(struct net *net)
{
	put_net(net);
}

struct sock *rsmbd_helper_socket_sk(struct socket *socket)
{
	return socket->sk;
}

struct wait_queue_head *rsmbd_helper_socket_waiters(struct socket *socket)
{
	return &socket->wq.wait;
}

void rsmbd_helper_sk_set_ipv6only(struct sock *sk)
{
	sk->sk_ipv6only = true;
}

void rsmbd_helper_sk_set_reuseaddr(struct sock *sk)
{
	sock_set_reuseaddr(sk);
}

void rsmbd_helper_socket_shutdown(struct socket *socket)
{
	kernel_sock_shutdown(socket, SHUT_RDWR);
}

void rsmbd_helper_sk_abort(struct sock *sk)
{
	tcp_abort(sk, ECONNABORTED);
}

u64 rsmbd_helper_sk_bytes_acked(struct sock *sk)
{
	return READ_ONCE(tcp_sk(sk)->bytes_acked);
}

static int copy_received(read_descriptor_t *desc, struct sk_buff *skb, unsigned int offset,
			 size_t len)
{
	len = min(len, desc->count);
	if (skb_copy_bits(skb, offset, desc->arg.data, len))
		return -EFAULT;
	desc->arg.data += len;
	desc->count -= len;
	return len;
}

/* For each fragment of a packet, recvmsg would set up an iterator and check a user copy. */
int rsmbd_helper_sk_read(struct sock *sk, void *to, size_t len)
{
	read_descriptor_t desc = { .arg.data = to, .count = len };
	int count;

	lock_sock(sk);
	count = tcp_read_sock(sk, &desc, copy_received);
	release_sock(sk);
	return count;
}

/* Takes room in the page that TCP copies into too, with a reference. NULL without memory. */
void *rsmbd_helper_bvec_from_task_frag(struct bio_vec *bvec, unsigned int len)
{
	struct page_frag *frag = &current->task_frag;

	if (!skb_page_frag_refill(len, frag, GFP_KERNEL))
		return NULL;
	get_page(frag->page);
	bvec_set_page(bvec, frag->page, len, frag->offset);
	frag->offset += len;
	return bvec_virt(bvec);
}

void rsmbd_helper_bvec_put_page(struct bio_vec *bvec)
{
	put_page(bvec->bv_page);
}

__poll_t rsmbd_helper_socket_poll(struct socket *socket)
{
	return socket->ops->poll(NULL, socket, NULL);
}
