/* A plugin for QEMU that prints, for each layer, the lines that are read from flash.
 *
 * The flash has an STM32F4's caches: 64 lines for instructions and 8 for data, of 16 bytes each. Each
 * drops its least recently used line, and nothing is prefetched.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The part of QEMU's interface that this needs. Distributions do not all ship its header. */
enum { NO_REGISTERS = 0, READS_AND_WRITES = 3 };
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*)(unsigned, void *), int flags, void *data);
void qemu_plugin_register_vcpu_mem_cb(void *instruction, void (*)(unsigned, uint32_t, uint64_t, void *),
                                      int flags, int kinds, void *data);
size_t qemu_plugin_tb_n_insns(const void *block);
void *qemu_plugin_tb_get_insn(const void *block, size_t index);
uint64_t qemu_plugin_insn_vaddr(const void *instruction);
size_t qemu_plugin_insn_size(const void *instruction);
const char *qemu_plugin_insn_symbol(const void *instruction);

int qemu_plugin_version = PLUGIN_VERSION;

enum { LINE_BYTES = 16, CODE_LINES = 64, DATA_LINES = 8 };

struct block {
    uint64_t first_line, last_line;
    int begins_layer, ends_layer;
};

static uint64_t code[CODE_LINES], data[DATA_LINES]; /* the most recent first */
static unsigned long long misses;
static int is_in_layer;

static void use(uint64_t *cache, int size, uint64_t line)
{
    int at = 0;
    if (!is_in_layer || line * LINE_BYTES - FLASH_START >= FLASH_BYTES) return;
    while (at < size - 1 && cache[at] != line) at++;
    misses += cache[at] != line;
    memmove(cache + 1, cache, at * sizeof *cache);
    cache[0] = line;
}

static void on_access(unsigned core, uint32_t kind, uint64_t address, void *unused)
{
    use(data, DATA_LINES, address / LINE_BYTES);
}

static void on_run(unsigned core, void *pointer)
{
    const struct block *block = pointer;
    if (block->ends_layer && is_in_layer) {
        fprintf(stderr, "misses %llu\n", misses);
        misses = is_in_layer = 0;
    }
    for (uint64_t line = block->first_line; line <= block->last_line; line++) use(code, CODE_LINES, line);
    is_in_layer |= block->begins_layer;
}

static void on_translation(uint64_t id, void *translated)
{
    const size_t count = qemu_plugin_tb_n_insns(translated);
    const void *first = qemu_plugin_tb_get_insn(translated, 0);
    const void *last = qemu_plugin_tb_get_insn(translated, count - 1);
    const char *function = qemu_plugin_insn_symbol(first);
    struct block *block = malloc(sizeof *block);
    block->first_line = qemu_plugin_insn_vaddr(first) / LINE_BYTES;
    block->last_line = (qemu_plugin_insn_vaddr(last) + qemu_plugin_insn_size(last) - 1) / LINE_BYTES;
    block->begins_layer = function && !strcmp(function, "midge_layer_begins");
    block->ends_layer = function && !strcmp(function, "midge_layer_ends");
    qemu_plugin_register_vcpu_tb_exec_cb(translated, on_run, NO_REGISTERS, block);
    for (size_t index = 0; index < count; index++) {
        void *instruction = qemu_plugin_tb_get_insn(translated, index);
        qemu_plugin_register_vcpu_mem_cb(instruction, on_access, NO_REGISTERS, READS_AND_WRITES, NULL);
    }
}

int qemu_plugin_install(uint64_t id, const void *info, int count, char **arguments)
{
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    return 0;
}
