/* What the harness asks of a board. Files are the host's, in the emulator's working folder. */
#ifndef MIDGE_BOARD_H
#define MIDGE_BOARD_H

#include <stdint.h>

#define MIDGE_FAULTED 3 /* the exit status after a CPU fault */

#ifdef __cplusplus
extern "C" {
#endif

#if !__STDC_HOSTED__
int main(void);
#endif

/* The file must exist. Each of these ends the program if it fails. */
int midge_open(const char *name, int for_writing);
void midge_read(int file, void *bytes, uint32_t count);
void midge_write(int file, const void *bytes, uint32_t count);
void midge_exit(int status) __attribute__((noreturn));

/* Only emulated boards have the rest. */
extern uint32_t midge_stack_bottom[], midge_stack_top[];
uint32_t *midge_stack_pointer(void); /* the caller's */
uint32_t midge_clock(void);          /* counts up */
void midge_spin(uint32_t turns);     /* two instructions a turn */

#ifdef __cplusplus
}
#endif

#endif
