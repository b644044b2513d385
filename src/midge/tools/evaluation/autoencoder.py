"""Reconstruction error, and how well it tells anomalies from normal samples."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from midge.api import TensorInfo
from midge.data import Dataset
from midge.data.notes import some_of
from midge.dtypes import Array
from midge.errors import InputError
from midge.tools.evaluation.classes import folded
from midge.tools.evaluation.predictions import WriteRows
from midge.tools.evaluation.results import ErrorFigures, Reconstruction, SampleError
from midge.tools.evaluation.running import Ran, sample_means

_ROC_POINTS = 200


def reconstruct(
    runs: Iterable[Ran],
    data: Dataset,
    write: WriteRows,
    summary: Callable[[], dict[str, Any]],
    info: TensorInfo,
    normal: str | None,
    worst: int,
) -> Reconstruction:
    def squared_errors(ran: Ran) -> tuple[Array, Array]:
        seen = info.dequantize(ran.batch.inputs[0]).reshape(ran.output.shape)
        return ran.batch.samples, np.square(seen - ran.output.astype(np.float64)).mean(axis=1, keepdims=True)

    def described(sample: int) -> SampleError:
        label = data.truth.label(sample) if data.truth else None
        return SampleError(data.name(sample), label, float(errors[sample]))

    is_normal = _normal_labels(data, normal)
    errors = np.full(data.count, np.nan)  # which a skipped sample keeps
    write([["sample", "label", "error"]])
    for samples, means in sample_means(map(squared_errors, runs)):
        errors[samples] = means[:, 0]
        write([each.sample, each.label or "", each.error] for each in map(described, samples.tolist()))

    was_read = ~np.isnan(errors)
    scores = errors[was_read]
    is_anomaly = np.zeros(len(scores), bool)
    groups: dict[str | None, Array] = {None: scores}
    if data.truth:
        codes, spellings = data.truth.codes[was_read], dict[str, list[int]]()
        is_anomaly = ~is_normal[codes]
        for code, label in enumerate(data.truth.labels):
            spellings.setdefault(folded(label), []).append(code)
        groups = {
            data.truth.labels[same[0]]: scores[np.isin(codes, same)] for _, same in sorted(spellings.items())
        }
    return Reconstruction(
        **summary(),
        mean_error=float(scores.mean()),
        **_roc(scores, is_anomaly),
        labels=tuple(
            ErrorFigures(label, len(each), float(each.mean()), float(np.median(each)), float(each.max()))
            for label, each in groups.items()
            if len(each)
        ),
        worst=tuple(map(described, np.argsort(-errors, kind="stable")[: min(worst, len(scores))].tolist())),
    )


def _normal_labels(data: Dataset, normal: str | None) -> Array:
    """For each of the data's distinct labels, whether it means normal."""
    labels = data.truth.labels if data.truth else ()
    if normal is None:
        # Among more than two numbers, 0 is a class like any other.
        found = [folded(label) == "normal" or (folded(label) == "0" and len(labels) <= 2) for label in labels]
    else:
        found = [folded(label) == folded(str(normal)) for label in labels]
    if not any(found) and (len(labels) > 1 or normal is not None):
        wanted = "'normal', or 0 of two" if normal is None else repr(normal)
        raise InputError(
            f"{data.source}: none of its labels ({some_of(labels)}) is {wanted}. Name that with --normal."
        )
    return np.array(found, bool)


def _roc(errors: Array, is_anomaly: Array) -> dict[str, Any]:
    """Equal errors share one threshold, so a tie counts as half."""
    if is_anomaly.all() or not is_anomaly.any():
        return {"auc": None, "roc": ()}
    order = np.argsort(-errors)
    last_of_ties = np.flatnonzero(np.diff(errors[order], append=-np.inf))
    true = np.append(0, np.cumsum(is_anomaly[order])[last_of_ties])
    false = np.append(0, last_of_ties + 1) - true
    points = np.unique(np.linspace(0, len(true) - 1, _ROC_POINTS).round().astype(int))
    curve = zip((false[points] / false[-1]).tolist(), (true[points] / true[-1]).tolist(), strict=True)
    return {"auc": float(np.trapezoid(true / true[-1], false / false[-1])), "roc": tuple(curve)}
