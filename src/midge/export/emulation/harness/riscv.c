/* Start-up and a clock for QEMU's RISC-V virt machine. */
#include "board.h"

uint32_t midge_clock(void)
{
    return *(volatile uint32_t *)0x0200BFF8; /* mtime */
}

void midge_fault(void)
{
    midge_exit(MIDGE_FAULTED);
}

__asm__(".pushsection .midge_vectors, \"ax\"\n"
        ".global midge_start, midge_semihost, midge_spin, midge_stack_pointer\n"
        ".option push\n"
        ".option norvc\n"
        ".option norelax\n"
        "midge_start:\n"
        "    la sp, midge_stack_top\n"
        "    la t0, trap\n"
        "    .insn i SYSTEM, 1, x0, t0, 0x305\n" /* csrw mtvec, which plain rv32imc cannot spell */
#ifdef __riscv_flen
        "    li t0, 0x2000\n"
        "    .insn i SYSTEM, 2, x0, t0, 0x300\n" /* csrs mstatus: allow floats */
#endif
#ifdef __riscv_vector
        "    li t0, 0x200\n"
        "    .insn i SYSTEM, 2, x0, t0, 0x300\n" /* csrs mstatus: allow vectors */
#endif
        "    call main\n"
        "    tail midge_exit\n"
        "trap:\n"
        "    la sp, midge_stack_top\n"
        "    tail midge_fault\n"
        "midge_semihost:\n" /* QEMU knows the call by these three, uncompressed and on one page */
        "    slli x0, x0, 0x1F\n"
        "    ebreak\n"
        "    srai x0, x0, 7\n"
        "    ret\n"
        "midge_spin:\n"
        "1:  addi a0, a0, -1\n"
        "    bnez a0, 1b\n"
        "    ret\n"
        "midge_stack_pointer:\n"
        "    mv a0, sp\n"
        "    ret\n"
        ".option pop\n"
        ".popsection\n");
