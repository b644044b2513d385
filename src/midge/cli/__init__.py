"""The `midge` command."""

import click

from midge.cli.blob import blob
from midge.cli.check import check
from midge.cli.convert import convert
from midge.cli.diff import diff
from midge.cli.endings import Commands
from midge.cli.eval import eval_command
from midge.cli.export import export
from midge.cli.parameters import limit_option
from midge.cli.profile import profile
from midge.cli.quantize import quantize
from midge.cli.report import report
from midge.cli.run import run


@click.group(
    cls=Commands,
    commands=[run, check, convert, quantize, diff, eval_command, export, blob, profile, report],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="midge")
def main() -> None:
    """Run quantized .tflite models with exactly the integers of TensorFlow Lite Micro."""


for _command in main.commands.values():
    limit_option(_command)
