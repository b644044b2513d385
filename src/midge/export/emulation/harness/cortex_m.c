/* Start-up and a clock for QEMU's micro:bit (M0), MPS2 (M3, M4 and M7) and MPS3 AN547 (M55). */
#include "board.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))

#if __ARM_ARCH == 6
#define TIMER(offset) REGISTER(0x40008000 + (offset)) /* the nRF51's TIMER0 */
enum { START = 0x000, CAPTURE = 0x040, BIT_MODE = 0x508, PRESCALER = 0x510, CAPTURED = 0x540 };

static void start_clock(void)
{
    TIMER(BIT_MODE) = 3; /* 32 bits */
    TIMER(PRESCALER) = 0;
    TIMER(START) = 1;
}

uint32_t midge_clock(void)
{
    TIMER(CAPTURE) = 1;
    return TIMER(CAPTURED);
}
#else
static void start_clock(void) {}

/* The FPGA's counter, which always runs. */
uint32_t midge_clock(void)
{
    return REGISTER(__ARM_ARCH == 7 ? 0x40028018 : 0x49302018);
}
#endif

/* Position-independent code may expect r9 to point to the global offset table. */
extern char midge_offset_table[];
int midge_call_main(char *r9);

void midge_start(void)
{
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
    REGISTER(0xE000ED88) |= 0xFu << 20; /* CPACR: allow floats and Helium */
    __asm__ volatile("dsb\n isb" ::: "memory");
#endif
#if __ARM_ARCH_ISA_THUMB == 2 && !defined(__ARM_FEATURE_UNALIGNED)
    REGISTER(0xE000ED14) |= 1u << 3; /* CCR.UNALIGN_TRP: hold a build to its promise of aligned loads */
#endif
    start_clock();
    midge_exit(midge_call_main(midge_offset_table));
}

static void fault(void)
{
    midge_exit(MIDGE_FAULTED);
}

/* Faults that have no handler enabled all become hard faults. */
__attribute__((section(".midge_vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void), (*nmi)(void), (*hard_fault)(void);
} vectors = {midge_stack_top, midge_start, fault, fault};

__asm__(".syntax unified\n"
        ".pushsection .text.midge_board, \"ax\"\n"
        ".global midge_semihost, midge_spin, midge_stack_pointer, midge_call_main\n"
        ".thumb_func\n"
        "midge_call_main:\n"
        "    push {r4, lr}\n"
        "    mov r9, r0\n"
        "    bl main\n"
        "    pop {r4, pc}\n"
        ".thumb_func\n"
        "midge_semihost:\n"
        "    bkpt 0xAB\n"
        "    bx lr\n"
        ".thumb_func\n"
        "midge_spin:\n"
        "1:  subs r0, #1\n"
        "    bne 1b\n"
        "    bx lr\n"
        ".thumb_func\n"
        "midge_stack_pointer:\n"
        "    mov r0, sp\n"
        "    bx lr\n"
        ".popsection\n");
