/* What a compiler's stack protection, function tracing and coverage call. Only the first does anything. */
#include <stdint.h>

#define REPLACEABLE __attribute__((weak))
#define IGNORED(name) REPLACEABLE void name(void) {}

REPLACEABLE uintptr_t __stack_chk_guard = 0x5EC0DE00;

REPLACEABLE void __stack_chk_fail(void)
{
    __builtin_trap();
}

IGNORED(__cyg_profile_func_enter)
IGNORED(__cyg_profile_func_exit)
IGNORED(__gcov_init)
IGNORED(__gcov_exit)
IGNORED(__gcov_merge_add)
IGNORED(llvm_gcov_init)
IGNORED(llvm_gcda_start_file)
IGNORED(llvm_gcda_emit_function)
IGNORED(llvm_gcda_emit_arcs)
IGNORED(llvm_gcda_summary_info)
IGNORED(llvm_gcda_end_file)
