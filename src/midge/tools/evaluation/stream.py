"""Listens for keywords in long recordings: hits, misses, and false accepts an hour."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, fields
from itertools import groupby
from typing import Any

import numpy as np

from midge.data import Dataset
from midge.data.notes import some_of
from midge.data.tables import Event
from midge.dtypes import INT32, Array
from midge.errors import InputError
from midge.tools.evaluation.classes import Classes
from midge.tools.evaluation.head import Head
from midge.tools.evaluation.points import ONE, points_of
from midge.tools.evaluation.predictions import WriteRows
from midge.tools.evaluation.results import Detection, Miss, Trigger, ratio
from midge.tools.evaluation.running import Ran, sample_spans

_MOST_SMOOTHING = 10_000
_ROUNDING_SECONDS = 1e-9
_FARTHEST = 2**16  # a threshold that is past every score in points


@dataclass(frozen=True)
class Detector:
    """How scores become detections. docs/eval.md describes the fields."""

    keywords: Sequence[str | int]
    threshold: float = 0.5
    smooth: int = 1
    refractory: float = 1.0
    tolerance: float = 0.5

    def __post_init__(self) -> None:
        if not isinstance(self.keywords, list | tuple) or not self.keywords:
            raise InputError(f"the keywords must be a list of one or more classes, not {self.keywords!r}.")
        if not isinstance(self.smooth, int) or not 1 <= self.smooth <= _MOST_SMOOTHING:
            raise InputError(f"smooth must be from 1 to {_MOST_SMOOTHING:,} runs, not {self.smooth!r}.")
        for name, least in (("threshold", -math.inf), ("refractory", 0), ("tolerance", 0)):
            value = getattr(self, name)
            if not (isinstance(value, int | float) and math.isfinite(value) and value >= least):
                raise InputError(f"the {name} must be a number{' from 0 up' * (least == 0)}, not {value!r}.")

    @property
    def _least_points(self) -> int:
        """The sum of the last `smooth` scores at which a keyword is detected."""
        return round(min(max(self.threshold, -_FARTHEST), _FARTHEST) * ONE) * self.smooth

    def _hold_off(self, runs_a_second: float) -> int:
        """The runs from one detection to the soonest next."""
        return max(math.ceil(min((self.refractory - _ROUNDING_SECONDS) * runs_a_second, INT32.max)), 1)


class Listener:
    """Follows one keyword's score through one recording. It decides by points, as an export does."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._recent, self._deaf_until = np.zeros((2, detector.smooth - 1)), 0.0
        self.fired: list[tuple[float, float]] = []  # seconds and score

    def hear(self, seconds: Array, scores: Array, points: Array) -> None:
        detector = self._detector
        series = np.hstack([self._recent, [scores, points]])
        self._recent = series[:, len(scores) :]
        sums, totals = (np.convolve(each, np.ones(detector.smooth), "valid") for each in series)
        above = totals >= detector._least_points
        seconds, smoothed = seconds[above], sums[above] / detector.smooth
        at = -1
        while (at := max(at + 1, int(np.searchsorted(seconds, self._deaf_until)))) < len(seconds):
            self.fired.append((float(seconds[at]), float(smoothed[at])))
            self._deaf_until = seconds[at] + detector.refractory - _ROUNDING_SECONDS


def listen(
    runs: Iterable[Ran],
    data: Dataset,
    write: WriteRows,
    summary: Callable[[], dict[str, Any]],
    classes: Classes,
    head: Head,
    detector: Detector,
    rate: float,
) -> Detection:
    head.require_threshold()
    classes.settle(data)
    keywords, in_points = keyword_classes(detector, classes), points_of(head)
    pieces = (
        (int(batch.samples[span.start]), batch.ends[span] / rate, output[span])
        for batch, output in runs
        for span in sample_spans(batch.samples)
    )
    triggers: list[Trigger] = []
    misses: list[Miss] = []
    hours = 0.0
    for sample, its_pieces in groupby(pieces, key=lambda piece: piece[0]):
        listeners = {keyword: Listener(detector) for keyword in keywords}
        for _, seconds, output in its_pieces:
            scores, points = head.scores(output), in_points(output)
            for keyword, listener in listeners.items():
                listener.hear(seconds, scores[:, keyword], points[:, keyword])
        length = float(seconds[-1])
        hours += length / 3600
        events, found = _events(data, sample, length), list[Trigger]()
        for keyword, listener in listeners.items():
            name, label = data.name(sample), classes.names[keyword]
            unheard = [event for event in events if classes.find(event.label) == keyword]
            verdicts = _verdicts(listener.fired, unheard, detector.tolerance)
            found += [Trigger(name, time, label, score, verdict) for time, score, verdict in verdicts]
            misses += [Miss(name, label, event.start, event.end) for event in unheard]
        triggers += sorted(found, key=lambda trigger: trigger.seconds)
    head.require_settled()

    write([[field.name for field in fields(Trigger)]])
    write(map(astuple, triggers))
    hits, false_accepts = (
        sum(each.verdict == verdict for each in triggers) for verdict in ("hit", "false accept")
    )
    if not hits and not misses:
        wanted = some_of([repr(classes.names[keyword]) for keyword in keywords])
        data.notes.warn(f"Nothing is labelled {wanted}, so every detection counts as a false accept.")
    return Detection(
        **summary(),
        hours=hours,
        events=hits + len(misses),
        hits=hits,
        recall=ratio(hits, hits + len(misses)),
        false_accepts=false_accepts,
        false_accepts_per_hour=false_accepts / hours,
        detections=tuple(triggers),
        misses=tuple(misses),
    )


def keyword_classes(detector: Detector, classes: Classes) -> list[int]:
    found = []
    for keyword in detector.keywords:
        if (index := classes.find(str(keyword))) is None:
            advice = "" if classes.are_named else " Name them with --labels."
            raise InputError(
                f"there is no class {keyword!r} to detect, only {some_of(classes.names, 12)}.{advice}"
            )
        found.append(index)
    return found


def _events(data: Dataset, sample: int, length: float) -> list[Event]:
    """A label without times is for the whole recording."""
    if events := data.events(sample):
        if (last := max(event.start for event in events)) > length:
            heard = f"{data.name(sample)} was heard for {length:g} s, but has an event at {last:g} s."
            if last > 2 * length:  # more than the dropped end of a recording can explain
                raise InputError(f"{heard} Give times in seconds, or head the columns start_ms and end_ms.")
            data.notes.warn(heard)
        return sorted(events, key=lambda event: event.start)
    return [Event(data.truth.label(sample), 0, length)] if data.truth else []


def _verdicts(
    fired: list[tuple[float, float]], unheard: list[Event], tolerance: float
) -> Iterator[tuple[float, float, str]]:
    """Takes the events that were hit out of `unheard`. Both lists are in order of time."""
    at, heard_until = 0, -math.inf
    for seconds, score in fired:
        while at < len(unheard) and unheard[at].end + tolerance < seconds:
            at += 1
        if at < len(unheard) and unheard[at].start <= seconds:
            heard_until = max(heard_until, unheard.pop(at).end + tolerance)
            yield seconds, score, "hit"
        else:
            yield seconds, score, "repeat" if seconds <= heard_until else "false accept"
