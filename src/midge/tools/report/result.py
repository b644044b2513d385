"""What `report` returns."""

from dataclasses import dataclass
from pathlib import Path

from midge.tools.check import Check
from midge.tools.diff import DumpDiff, QuantizationDiff
from midge.tools.evaluation import Classification, Detection, Reconstruction


@dataclass(frozen=True)
class Report:
    """What the page shows. What was not asked for is None."""

    path: Path
    check: Check
    evaluation: Classification | Reconstruction | Detection | None
    quantization: QuantizationDiff | None
    dump: DumpDiff | None
    warnings: tuple[str, ...]
