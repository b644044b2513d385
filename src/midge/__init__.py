"""Run quantized .tflite models fast, with exactly the integers of TensorFlow Lite Micro."""

from midge import compat, custom, functional
from midge.api import Finding, KernelInfo, Model, TensorInfo, load
from midge.builder import GraphBuilder
from midge.data import Preprocessing
from midge.errors import InputError, MidgeError, ModelError, RunError, StoppedError, UnsupportedError
from midge.export.vendor import VendorKernel, VendorOp
from midge.graph import Quantization
from midge.limits import set_limits
from midge.targets import supported_isas
from midge.tools.blob import BlobError, BlobResult, make_blob
from midge.tools.boxes import Boxes
from midge.tools.chain import Chain
from midge.tools.check import Check, check
from midge.tools.convert import Conversion, convert
from midge.tools.diff import DumpDiff, QuantizationDiff, diff, diff_dump
from midge.tools.evaluation import Classification, Detection, Detector, Reconstruction, evaluate
from midge.tools.export import BudgetError, ExportResult, VerifyError, export_c
from midge.tools.profile import Profile, profile
from midge.tools.quantizing import GoalError, Quantized, quantize
from midge.tools.report import Report, report

__version__ = "0.1.0"

__all__ = [
    "BlobError",
    "BlobResult",
    "Boxes",
    "BudgetError",
    "Chain",
    "Check",
    "Classification",
    "Conversion",
    "Detection",
    "Detector",
    "DumpDiff",
    "ExportResult",
    "Finding",
    "GoalError",
    "GraphBuilder",
    "InputError",
    "KernelInfo",
    "MidgeError",
    "Model",
    "ModelError",
    "Preprocessing",
    "Profile",
    "Quantization",
    "QuantizationDiff",
    "Quantized",
    "Reconstruction",
    "Report",
    "RunError",
    "StoppedError",
    "TensorInfo",
    "UnsupportedError",
    "VendorKernel",
    "VendorOp",
    "VerifyError",
    "check",
    "compat",
    "convert",
    "custom",
    "diff",
    "diff_dump",
    "evaluate",
    "export_c",
    "functional",
    "load",
    "make_blob",
    "profile",
    "quantize",
    "report",
    "set_limits",
    "supported_isas",
]
