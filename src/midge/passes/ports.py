"""Gives each output a buffer to itself, so that it can lie in the caller's memory."""

from dataclasses import replace

from midge.steps import Program, Storage, View, copy


def separate_outputs(program: Program) -> Program:
    """An output may be an input, another output or a part of a larger buffer. Then it becomes a copy."""
    taken, body, outputs = {view.buffer for view in program.inputs}, list(program.body), []
    for view in program.outputs:
        buffer = view.buffer
        if buffer in taken or buffer.storage is not Storage.ARENA or view.size != buffer.size:
            source, view = view, View.new(buffer.name, view.dtype, view.shape)
            body.append(copy(view, source))
        taken.add(buffer)
        outputs.append(view)
    return replace(program, body=body, moved_outputs=outputs)
