"""Estimates the flash that an export takes, from the census of its kernels, where no compiler can be asked.

`python -m benchmarks.estimate` fits the rates to linked images, and gives their error.
"""

from collections import Counter

from midge.compiler import Compiled
from midge.export.census import Census, Operation, Routine, assembly_for
from midge.export.source import unit_of
from midge.ir.statements import Subroutine

# Bytes of code: in any case, for each instruction of assembly, for each Operation, and for each Routine.
CODE_RATES = {
    "cortex-m0": (287, 0, 2.8, 7.6, 38.4, 0, 0, 2.5, 31.6, 4.8, 143, 177, 0, 1122, 907, 6932, 2895),
    "cortex-m3": (113, 3.2, 1.5, 6.9, 13.6, 14.4, 0, 0, 34.3, 4.7, 134, 0, 0, 910, 447, 1735, 224),
    "cortex-m4": (5.9, 3.5, 2.1, 4.1, 18.5, 12.4, 6.7, 3.7, 13.3, 4.2, 34.5, 0, 0, 0, 192, 1831, 416),
    "cortex-m55": (57.4, 3.8, 2.5, 5.1, 15.1, 4.5, 2.3, 2.7, 11, 4.3, 0, 66.8, 0, 0, 497, 238, 0),
    "rv32imc": (105, 0, 2, 9.5, 58.1, 0, 0, 0, 39.9, 4.9, 105, 0, 0, 1788, 980, 8447, 2724),
    "rv32imafc": (105, 0, 2, 9.5, 20, 0, 0, 0, 39.9, 4.9, 105, 0, 0, 0, 0, 8447, 2724),
    "rv32imc_zve32x": (105, 3.6, 2, 9.5, 58.1, 0, 0, 0, 39.9, 4.9, 105, 0, 0, 1788, 980, 8447, 2724),
    "xtensa": (132, 0, 2.8, 9.9, 29.8, 0, 0, 0, 39.4, 4.5, 151, 0, 0, 2061, 735, 1583, 1054),
}
_STAND_IN = "cortex-m0"  # for a core whose rates are not fitted yet
# Above the worst error on any model of the corpus.
_ERROR_SHARE, _ERROR_BYTES = 0.4, 256


class Estimate:
    def __init__(self, compiled: Compiled) -> None:
        target, entries = compiled.target, [compiled.reset, compiled.invoke]
        unit = unit_of(compiled, "model")
        shared = {kernel: function for function, kernel in unit.kernels.items()}
        functions = [Census(function.body, target) for function in (*entries, *shared.values())]
        subroutines: dict[str, Subroutine] = {}
        for census in functions:
            subroutines |= census.subroutines
        instructions = 0
        for subroutine in subroutines.values():
            if assembly := assembly_for(subroutine, target):
                instructions += assembly.instruction_count
            else:
                functions.append(Census(subroutine.body, target))
        operations = sum((census.operations for census in functions), Counter[Operation]())
        routines = {routine for census in functions for routine in census.routines}
        self.terms = [
            1,
            instructions,
            *(operations[operation] for operation in Operation),
            *(routine in routines for routine in Routine),
        ]
        rates = CODE_RATES.get(target.base_name, CODE_RATES[_STAND_IN])
        self.code_bytes = round(sum(term * rate for term, rate in zip(self.terms, rates, strict=True)))
        self.error_bytes = round(_ERROR_SHARE * self.code_bytes) + _ERROR_BYTES
        arrays = {name: each.data.nbytes for each, name in unit.constants.items() if each.data is not None}
        records = (unit.kernels[function].record_bytes for function in unit.records)
        self.constant_bytes = sum(arrays.values()) + sum(records)
