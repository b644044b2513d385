"""Changes to a program that leave its results as they are. The reference engine runs without them."""

from midge.passes.aliases import Aliases, Nesting, find_aliases
from midge.passes.bands import Cascade, is_row_wise
from midge.passes.constant_channels import restate_constant_channels
from midge.passes.constants import lengthen_runs, widen_constants
from midge.passes.dead_filters import remove_dead_filters
from midge.passes.float_order import free_float_order
from midge.passes.order import Footprint, reorder
from midge.passes.padding import fold_padding
from midge.passes.pieces import Uncuttable, cost, cut_into_pieces
from midge.passes.ports import separate_outputs
from midge.passes.rings import keep_state_in_rings
from midge.passes.samples import join_samples, samples_worth_joining
from midge.passes.stored_weights import decode_in_kernels, mark_shared_weights, widen_in_kernels
from midge.passes.tables import tabulate_chains
from midge.passes.updatable import make_updatable

__all__ = [
    "Aliases",
    "Cascade",
    "Footprint",
    "Nesting",
    "Uncuttable",
    "cost",
    "cut_into_pieces",
    "decode_in_kernels",
    "find_aliases",
    "fold_padding",
    "free_float_order",
    "is_row_wise",
    "join_samples",
    "keep_state_in_rings",
    "lengthen_runs",
    "make_updatable",
    "mark_shared_weights",
    "remove_dead_filters",
    "reorder",
    "restate_constant_channels",
    "samples_worth_joining",
    "separate_outputs",
    "tabulate_chains",
    "widen_constants",
    "widen_in_kernels",
]
