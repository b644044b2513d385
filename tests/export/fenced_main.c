/* Runs an export on the caller's buffers, while the MPU of a Cortex-M faults on any access just outside one. */
#include "board.h"
#include "model.h"

#define MPU ((volatile uint32_t *)0xE000ED90)
enum { CONTROL = 1, NUMBER, BASE, LIMIT, FENCE = 32, PORTS = MODEL_INPUT_COUNT + MODEL_OUTPUT_COUNT };

static const uint32_t sizes[] = {PORT_SIZES};
static uint8_t scratch[MODEL_CONTEXT_SCRATCH_BYTES + 1] __attribute__((aligned(16)));
static uint8_t state[MODEL_STATE_BYTES + 1] __attribute__((aligned(16)));
static uint8_t rooms[PORTS][ROOM] __attribute__((aligned(FENCE)));
static model_context_t context;

static void fence(uint8_t *start)
{
    for (int region = 0; region < 2; region++) { /* on Armv8-M, what two regions share is barred */
        MPU[NUMBER] = region;
        MPU[BASE] = (uint32_t)start;
        MPU[LIMIT] = __ARM_ARCH >= 8 ? (uint32_t)start | 1 : 4 << 1 | 1;
    }
    MPU[CONTROL] = 5; /* on, with all else open */
    __asm__ volatile("dsb; isb" ::: "memory");
}

/* Each port in turn ends at a fence, as nearly as its alignment allows, and then starts at one. */
int main(void)
{
    const int out = midge_open("out", 1);
    context.scratch = scratch;
    context.state = state;
    for (int turn = 0; turn < 2 * PORTS; turn++) {
        uint8_t *buffers[PORTS];
        for (int i = 0; i < PORTS; i++) {
            buffers[i] = rooms[i] + (turn < PORTS ? (ROOM - FENCE - sizes[i]) & -MODEL_BUFFER_ALIGNMENT : FENCE);
            if (i < MODEL_INPUT_COUNT) context.inputs[i] = buffers[i];
            else context.outputs[i - MODEL_INPUT_COUNT] = buffers[i];
            if (turn % PORTS == 0) for (uint32_t at = 0; at < sizes[i]; at++) buffers[i][at] = (uint8_t)(at * 37 % 61);
        }
        fence(turn < PORTS ? rooms[turn] + ROOM - FENCE : rooms[turn - PORTS]);
        if (model_context_init(&context) != 0 || model_context_invoke(&context) != 0) return 1;
        MPU[CONTROL] = 0;
        for (int i = 0; i < PORTS && turn % PORTS == PORTS - 1; i++) midge_write(out, buffers[i], sizes[i]);
    }
    fence(rooms[0]);
    return ((volatile uint8_t *)rooms[0])[FENCE - 1] * 0 + 2; /* this faults, if the fences work */
}
