/* Firmware that takes one blob after another from the file "in", and runs each on the inputs that follow it. */
#include "board.h"
#include "model.h"

enum { GUARD = 64, SLOT_BYTES = MODEL_BLOB_BYTES + 64 };

static uint64_t slot[SLOT_BYTES / 8], memory[GUARD + (MODEL_ARENA_BYTES + 7) / 8 + GUARD];
static model_context_t context;

int main(void)
{
    static const uint32_t input_sizes[] = {INPUT_SIZES}, output_sizes[] = {OUTPUT_SIZES};
    const int in = midge_open("in", 0), out = midge_open("out", 1);
    uint32_t blobs, runs;

    model_context_use_arena(&context, memory + GUARD);
    context.blob = slot;
    for (midge_read(in, &blobs, 4); blobs > 0; blobs--) {
        midge_read(in, &context.blob_bytes, 4);
        midge_read(in, slot, context.blob_bytes);
        const int32_t status = model_context_init(&context);
        midge_write(out, &status, 4);
        if (status != model_check_blob(slot, context.blob_bytes)) return 1;
        if (status != 0 && model_context_invoke(&context) != -1) return 2;
        if (status != 0) continue;
        midge_write(out, &context.blob_version, 4);
        midge_write(out, context.input_quantization, sizeof context.input_quantization);
        midge_write(out, context.output_quantization, sizeof context.output_quantization);
        for (midge_read(in, &runs, 4); runs > 0; runs--) {
            for (int i = 0; i < MODEL_INPUT_COUNT; i++) midge_read(in, model_context_input(&context, i), input_sizes[i]);
            if (model_context_invoke(&context) != 0) return 3;
            for (int i = 0; i < MODEL_OUTPUT_COUNT; i++) midge_write(out, model_context_output(&context, i), output_sizes[i]);
        }
    }
    for (int i = 0; i < GUARD; i++) {
        if (memory[i] || memory[sizeof memory / 8 - 1 - i]) return 4;
    }
    return 0;
}
