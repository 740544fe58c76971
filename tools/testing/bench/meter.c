// SPDX-License-Identifier: GPL-2.0
/*
 * A QEMU plugin for an x86-64 guest with one CPU. For each translated block it counts the runs, and
 * the bytes that `rep movs` and `rep stos` wrote, in a file that meter.py maps.
 *
 * meter.py also gives it the address ranges of the devices and of the server. Whatever runs on a stack
 * below a device's frame is set aside. A stack is the server's from when the server's code runs on
 * it until a device's code runs there by itself, since the two may share the kernel's workers.
 */

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_RANGES 30
#define MAX_BLOCKS (1 << 22)
#define STACK_SHIFT 14
#define STACK_HASH_BITS 16

#define REP 0xf3
#define MOVS 0xa4
#define STOS 0xaa

/* Debian does not ship qemu-plugin.h, so this declares what it needs of version 4 of that API. */
#define READS_REGISTERS 1
#define STORES 2

struct array {
	uint8_t *data;
	unsigned int len;
};

struct reg {
	void *handle;
	const char *name, *feature;
};

struct array *g_byte_array_new(void);
struct array *qemu_plugin_get_registers(void);
int qemu_plugin_read_register(void *handle, struct array *value);
size_t qemu_plugin_tb_n_insns(void *tb);
uint64_t qemu_plugin_tb_vaddr(void *tb);
void *qemu_plugin_tb_get_insn(void *tb, size_t index);
size_t qemu_plugin_insn_data(void *insn, void *bytes, size_t len);
unsigned int qemu_plugin_mem_size_shift(uint32_t info);
void qemu_plugin_register_vcpu_init_cb(uint64_t id, void *callback);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void *callback);
void qemu_plugin_register_vcpu_tb_exec_cb(void *tb, void *callback, int flags, void *data);
void qemu_plugin_register_vcpu_mem_cb(void *insn, void *callback, int flags, int kind, void *data);

int qemu_plugin_version = 4;

enum account { SERVER_THREADS, SET_ASIDE, ELSEWHERE, ACCOUNTS };

struct block {
	uint64_t address, instructions, runs[ACCOUNTS], bytes[ACCOUNTS];
};

static struct {
	uint64_t is_on, block_count, range_count, device_range_count;
	/* Those of the devices come first. */
	struct {
		uint64_t start, end;
	} ranges[MAX_RANGES];
	struct block blocks[MAX_BLOCKS];
} *counts;

/* Where a stack entered a device's code and the server's, or 0 if it is not inside. */
static struct stack {
	uint64_t device_entry, server_entry;
	bool is_servers;
} stacks[1 << STACK_HASH_BITS];

static void *stack_pointer;
static struct array *register_value;
static enum account account;

static void forget_if_left(uint64_t *entry, uint64_t top)
{
	if (top > *entry || *entry - top > 1 << STACK_SHIFT)
		*entry = 0;
}

static void count_run(unsigned int cpu, struct block *block)
{
	struct stack *stack;
	uint64_t top;

	if (!counts->is_on)
		return;
	register_value->len = 0;
	qemu_plugin_read_register(stack_pointer, register_value);
	memcpy(&top, register_value->data, sizeof(top));
	stack = &stacks[(top >> STACK_SHIFT) * 0x9e3779b97f4a7c15 >> (64 - STACK_HASH_BITS)];
	forget_if_left(&stack->device_entry, top);
	forget_if_left(&stack->server_entry, top);
	for (uint64_t i = 0; !stack->device_entry && i < counts->range_count; i++) {
		if (block->address < counts->ranges[i].start || block->address >= counts->ranges[i].end)
			continue;
		if (i < counts->device_range_count)
			stack->device_entry = top;
		else if (!stack->server_entry)
			stack->server_entry = top;
		stack->is_servers = stack->server_entry != 0;
	}
	account = stack->device_entry ? SET_ASIDE : stack->is_servers ? SERVER_THREADS : ELSEWHERE;
	block->runs[account]++;
}

static void count_store(unsigned int cpu, uint32_t info, uint64_t address, struct block *block)
{
	if (counts->is_on)
		block->bytes[account] += 1 << qemu_plugin_mem_size_shift(info);
}

static bool moves_or_clears(void *instruction)
{
	uint8_t code[3] = {}, operation;
	bool has_rex;

	qemu_plugin_insn_data(instruction, code, sizeof(code));
	has_rex = (code[1] & 0xf0) == 0x40;
	operation = code[has_rex ? 2 : 1] & 0xfe;
	return code[0] == REP && (operation == MOVS || operation == STOS);
}

static void add_block(uint64_t id, void *tb)
{
	size_t count = qemu_plugin_tb_n_insns(tb);
	void *last = qemu_plugin_tb_get_insn(tb, count - 1);
	struct block *block;

	if (counts->block_count == MAX_BLOCKS)
		_exit(1);
	block = &counts->blocks[counts->block_count++];
	block->address = qemu_plugin_tb_vaddr(tb);
	block->instructions = count;
	/* Such an instruction ends its block, and may run once for each byte. */
	if (moves_or_clears(last)) {
		block->instructions--;
		qemu_plugin_register_vcpu_mem_cb(last, count_store, 0, STORES, block);
	}
	qemu_plugin_register_vcpu_tb_exec_cb(tb, count_run, READS_REGISTERS, block);
}

static void find_stack_pointer(uint64_t id, unsigned int cpu)
{
	struct array *all = qemu_plugin_get_registers();
	struct reg *registers = (struct reg *)all->data;

	for (unsigned int i = 0; i < all->len; i++)
		if (!strcmp(registers[i].name, "rsp"))
			stack_pointer = registers[i].handle;
	register_value = g_byte_array_new();
}

/* Its one argument is `counts=PATH`. */
int qemu_plugin_install(uint64_t id, void *info, int argc, char **argv)
{
	int file = argc == 1 ? open(strchr(argv[0], '=') + 1, O_RDWR | O_CREAT | O_TRUNC, 0600) : -1;

	if (file < 0 || ftruncate(file, sizeof(*counts)))
		return -1;
	counts = mmap(NULL, sizeof(*counts), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	qemu_plugin_register_vcpu_init_cb(id, find_stack_pointer);
	qemu_plugin_register_vcpu_tb_trans_cb(id, add_block);
	return counts == MAP_FAILED;
}
