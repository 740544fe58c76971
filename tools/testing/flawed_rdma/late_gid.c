// SPDX-License-Identifier: GPL-2.0
/*
 * cma_release_dev() lets a leaving device go before it puts the id's GID. If the device is freed in
 * between, free_gid_work() crashes. rsmbd guards its own ids, but the clients in a guest do not.
 *
 * By default this module keeps each removed device's memory for a while, for the clients' sake. With
 * stall=1 it does the opposite, and holds rsmbd's workers up inside that window.
 *
 * A device's clients hear of its removal newest first. With dawdle=1, this one takes its time.
 */

#include <linux/delay.h>
#include <linux/kallsyms.h>
#include <linux/kprobes.h>
#include <linux/module.h>
#include <rdma/ib_verbs.h>

#define LINGER_MS 5000
#define STALL_MS 500
#define DAWDLE_MS 3000

static bool stall;
module_param(stall, bool, 0444);
static unsigned int stalls;
module_param(stalls, uint, 0444);
static bool dawdle;
module_param(dawdle, bool, 0644);

static struct workqueue_struct *queue;

struct lingering {
	struct work_struct work;
	struct device *device;
};

static void let_go(struct work_struct *work)
{
	struct lingering *lingering = container_of(work, struct lingering, work);

	msleep(LINGER_MS);
	put_device(lingering->device);
	kfree(lingering);
}

static void linger(struct ib_device *device, void *data)
{
	struct lingering *lingering;

	if (dawdle)
		msleep(DAWDLE_MS);
	lingering = kmalloc(sizeof(*lingering), GFP_KERNEL | __GFP_NOFAIL);
	lingering->device = get_device(&device->dev);
	INIT_WORK(&lingering->work, let_go);
	queue_work(queue, &lingering->work);
}

static struct ib_client client = { .name = KBUILD_MODNAME, .remove = linger };

static int hold_up(struct kprobe *probe, struct pt_regs *registers)
{
	struct work_struct *work = current_work();
	char name[KSYM_SYMBOL_LEN];

	if (!work)
		return 0;
	sprint_symbol(name, (unsigned long)work->func);
	if (strstr(name, "[rsmbd]")) {
		stalls++;
		mdelay(STALL_MS);
	}
	return 0;
}

/* The first makes rsmbd's id the last of its device. */
static struct kprobe destroying = { .symbol_name = "rdma_destroy_id", .pre_handler = hold_up };
static struct kprobe putting = { .symbol_name = "rdma_put_gid_attr", .pre_handler = hold_up };
static struct kprobe *probes[] = { &destroying, &putting };

static int __init start(void)
{
	int error;

	if (stall)
		return register_kprobes(probes, ARRAY_SIZE(probes));
	queue = alloc_workqueue(KBUILD_MODNAME, WQ_UNBOUND, 0);
	if (!queue)
		return -ENOMEM;
	error = ib_register_client(&client);
	if (error)
		destroy_workqueue(queue);
	return error;
}

static void __exit stop(void)
{
	if (stall)
		return unregister_kprobes(probes, ARRAY_SIZE(probes));
	ib_unregister_client(&client);
	destroy_workqueue(queue);
}

module_init(start);
module_exit(stop);
MODULE_DESCRIPTION("Narrows or widens a race of the RDMA connection manager, for rsmbd's tests");
MODULE_LICENSE("GPL");
