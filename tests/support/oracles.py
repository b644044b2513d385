"""The runtimes that judge midge. Each takes a model and sets of inputs, and gives the outputs of each run."""

import pytest


def tflm_runtime():
    return pytest.importorskip(
        "tflite_micro.python.tflite_micro.runtime", reason="the TFLM wheel is not installed"
    )


def litert_module():
    return pytest.importorskip("ai_edge_litert.interpreter", reason="the LiteRT wheel is not installed")


def tflm_interpreter(model, preserve=False):
    runtime = tflm_runtime()
    configs = runtime.InterpreterConfig
    config = configs.kPreserveAllTensors if preserve else configs.kAllocationRecording
    return runtime.Interpreter.from_bytes(model, arena_size=32 << 20, intrepreter_config=config)


def tflm(model, runs):
    interpreter = tflm_interpreter(model)
    count = tflm_runtime().schema_fb.Model.GetRootAs(model).Subgraphs(0).OutputsLength()
    results = []
    for inputs in runs:
        for index, values in enumerate(inputs):
            interpreter.set_input(values, index)
        interpreter.invoke()
        results.append([interpreter.get_output(index) for index in range(count)])
    return results


def litert_optimized(model, runs):
    """For a dense layer with blockwise weights, which has no reference kernel."""
    return litert(model, runs, "BUILTIN_WITHOUT_DEFAULT_DELEGATES")


def litert(model, runs, kernels="BUILTIN_REF"):
    """With its reference kernels."""
    module = litert_module()
    interpreter = module.Interpreter(
        model_content=model, experimental_op_resolver_type=module.OpResolverType[kernels]
    )
    interpreter.allocate_tensors()
    results = []
    for inputs in runs:
        for details, values in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], values)
        interpreter.invoke()
        results.append(
            [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]
        )
    return results


def formula(function):
    """A judge for what no runtime gets right: a function from the input arrays to the output or outputs."""

    def judge(model, runs):
        results = [function(*inputs) for inputs in runs]
        return [list(result) if isinstance(result, tuple | list) else [result] for result in results]

    return judge
