"""Medians, percentiles and ratios, with intervals for the noise between runs.

The workload is fixed, and a machine's speed drifts for many seconds at a time. So it is whole
rounds that are resampled, the same ones for both sides of a ratio.
"""

import random
import statistics
from collections.abc import Callable

from bench.qualify import Json

RESAMPLES = 1000

# By round, and by what was timed: a task, or a request of a trace.
Samples = dict[tuple[int, str], float]
Statistic = Callable[[list[float]], float]


def percentile_95(values: list[float]) -> float:
    return statistics.quantiles(values, n=20, method="inclusive")[-1] if values[1:] else values[0]


def with_interval(
    samples: Samples, compute: Callable[[list[tuple[int, str]]], float]
) -> Json | None:
    """`low` and `high` hold 95% of the resampled values. One round has no interval."""
    if not samples:
        return None
    rounds = [
        [key for key in samples if key[0] == each] for each in sorted({key[0] for key in samples})
    ]
    low = high = None
    if len(rounds) > 1:
        generator = random.Random(0)
        draws = (generator.choices(rounds, k=len(rounds)) for _ in range(RESAMPLES))
        values = [compute([key for keys in draw for key in keys]) for draw in draws]
        low, *_, high = statistics.quantiles(values, n=40, method="inclusive")
    return {
        "value": compute(list(samples)),
        "low": low,
        "high": high,
        "rounds": len(rounds),
        "items": len({key[1] for key in samples}),
    }


def estimate(samples: Samples, statistic: Statistic) -> Json | None:
    return with_interval(samples, lambda keys: statistic([samples[key] for key in keys]))


def ratio(ours: Samples, theirs: Samples, statistic: Statistic) -> Json | None:
    """Of the two statistics, over what both sides have: solving only the quick tasks is no gain."""

    def compute(keys: list[tuple[int, str]]) -> float:
        return statistic([ours[key] for key in keys]) / statistic([theirs[key] for key in keys])

    return with_interval({key: value for key, value in ours.items() if theirs.get(key)}, compute)


def paired_ratio(ours: Samples, theirs: Samples) -> Json | None:
    """The median of each item's own ratio. Among a few items of very different sizes, the two
    sides' medians would belong to different ones."""
    ratios = {key: value / theirs[key] for key, value in ours.items() if theirs.get(key)}
    return estimate(ratios, statistics.median)
