// Firmware as it is written for TensorFlow Lite Micro, with two models. Only its includes know of midge.
#include "board.h"
#include "shapes_tflm.h"
#include "total_tflm.h"

namespace {
alignas(16) uint8_t tensor_arena[20 * 1024];
int out;

TfLiteStatus RegisterOps(tflite::MicroMutableOpResolver<3> &resolver)
{
    TF_LITE_ENSURE_STATUS(resolver.AddConv2D(tflite::Register_CONV_2D_INT8()));
    TF_LITE_ENSURE_STATUS(resolver.AddFullyConnected());
    return resolver.AddSoftmax();
}

TfLiteStatus RunAndReport(tflite::MicroInterpreter *interpreter)
{
    TF_LITE_ENSURE_STATUS(interpreter->Invoke());
    const TfLiteTensor *output = interpreter->output(0);
    midge_write(out, output->data.raw, output->bytes);
    return kTfLiteOk;
}

TfLiteStatus Classify()
{
    const tflite::Model *model = tflite::GetModel(g_shapes_model_data);
    TFLITE_CHECK_EQ(model->version(), TFLITE_SCHEMA_VERSION);
    tflite::MicroMutableOpResolver<3> resolver;
    TF_LITE_ENSURE_STATUS(RegisterOps(resolver));

    tflite::MicroErrorReporter reporter;
    tflite::MicroInterpreter cramped(model, resolver, tensor_arena, 100, &reporter);
    TFLITE_CHECK(cramped.AllocateTensors() == kTfLiteError && cramped.Invoke() == kTfLiteError && !cramped.input(0));

    tflite::MicroInterpreter interpreter(model, resolver, tensor_arena + 1, sizeof tensor_arena - 1);
    TF_LITE_ENSURE_STATUS(interpreter.AllocateTensors());
    TfLiteTensor *input = interpreter.input(0);
    TFLITE_CHECK(interpreter.inputs_size() == 1 && !interpreter.input(1) && input->type == kTfLiteInt8);
    TFLITE_CHECK(interpreter.typed_input_tensor<int8_t>(0) == input->data.int8);
    TFLITE_CHECK(!interpreter.typed_input_tensor<float>(0) && interpreter.arena_used_bytes() > SHAPES_ARENA_BYTES);
    midge_write(out, input->dims->data, input->dims->size * sizeof(int));
    midge_write(out, &input->params, sizeof input->params);
    for (size_t i = 0; i < input->bytes; i++) tflite::GetTensorData<int8_t>(input)[i] = static_cast<int8_t>(i % 100);
    return RunAndReport(&interpreter);
}

TfLiteStatus Accumulate()
{
    tflite::AllOpsResolver resolver;
    tflite::MicroAllocator *allocator = tflite::MicroAllocator::Create(tensor_arena, sizeof tensor_arena);
    tflite::MicroInterpreter interpreter(tflite::GetModel(g_total_model_data), resolver, allocator,
                                         tflite::MicroResourceVariables::Create(allocator, 1));
    TF_LITE_ENSURE_STATUS(interpreter.AllocateTensors());
    for (int run = 0; run < 3; run++) {
        if (run == 2) TF_LITE_ENSURE_STATUS(interpreter.Reset());
        for (size_t i = 0; i < interpreter.input(0)->bytes / sizeof(float); i++) interpreter.input(0)->data.f[i] = 1.5f;
        TF_LITE_ENSURE_STATUS(RunAndReport(&interpreter));
    }
    MicroPrintf("The arena has %u bytes in use.", static_cast<unsigned>(interpreter.arena_used_bytes()));
    return kTfLiteOk;
}
} // namespace

int main()
{
    tflite::InitializeTarget();
    out = midge_open("out", 1);
    return Classify() != kTfLiteOk || Accumulate() != kTfLiteOk;
}
