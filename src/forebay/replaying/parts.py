"""Sums and percentiles for each part of a result's rows, such as each group's.

NumPy takes microseconds for a call, and a policy can have 100,000 groups. So the values are put in order of their part,
and most figures are worked out for all the parts at once.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from forebay import _kernel
from forebay._columns.numbers import plain

Seconds = NDArray[np.float64]
Counts = NDArray[np.int64]
WAIT_FIGURES = ("wait_mean", "wait_p50", "wait_p95", "wait_p99", "wait_max")


class Parts(NamedTuple):
    """Row `r` is in part `by_code[codes[r]]`. Without `codes`, all the rows are in one."""

    names: list[str]
    codes: NDArray[np.int32] | None
    by_code: Counts
    sizes: Counts

    @classmethod
    def whole(cls, name: str, rows: int) -> Self:
        """All the rows as one part."""
        return cls([name], None, np.zeros(1, np.int64), np.array([rows], np.int64))

    @classmethod
    def by_name(cls, codes: NDArray[np.int32], names: Sequence[str | None], rows_by_code: Any = None) -> Self:
        """A part for each name that has rows. Two codes have one name where a group has taken a dropped pool's."""
        if rows_by_code is None:
            rows_by_code = np.bincount(codes, minlength=len(names))
        last_codes = {name: code for code, name in enumerate(names)}
        canonical = np.array([last_codes[name] for name in names], np.int64)
        sizes = np.bincount(canonical, rows_by_code).astype(np.int64)
        used = np.flatnonzero(sizes)
        by_code = np.searchsorted(used, canonical).astype(np.int64)
        return cls([str(names[code]) for code in used.tolist()], codes, by_code, sizes[used])

    def rows(self) -> dict[str, Any]:
        """Each part's rows, as an index into a column."""
        if len(self.names) <= 1:
            return dict.fromkeys(self.names, slice(None))
        order = np.argsort(self.by_code.astype(np.min_scalar_type(len(self.names)))[self.codes], kind="stable")
        return dict(zip(self.names, np.split(order, self.sizes.cumsum()[:-1]), strict=True))

    def wait_figures(self, waits: Seconds) -> list[dict[str, Any]]:
        """For each part, how many `requests` have a wait that is not NaN; their mean and percentiles, or Nones."""
        known, keys, nothing = self.gathered(waits), ("requests", *WAIT_FIGURES), (0, *[None] * len(WAIT_FIGURES))
        parts = (known.stops - known.starts).tolist(), known.sums(), known.percentiles([50, 95, 99, 100])
        return [
            dict(zip(keys, [count, total / count, *figures] if count else nothing, strict=True))
            for count, total, figures in zip(*parts, strict=True)
        ]

    def gathered(self, seconds: Seconds) -> "Gathered":
        if len(seconds) != self.sizes.sum():
            raise ValueError("expected a value for each row")
        starts = self.sizes.cumsum() - self.sizes
        gathered = Gathered(np.empty(len(seconds) + 1), starts, starts.copy())
        _kernel.gather_known(plain(seconds, np.float64), self.codes, self.by_code, gathered.stops, gathered.seconds)
        return gathered


class Gathered(NamedTuple):
    """Each part's known values lie from its start to its stop, in order of row. The last place is spare."""

    seconds: Seconds
    starts: Counts
    stops: Counts

    def sums(self) -> list[float]:
        return [float(np.add.reduce(part)) for part in self._parts()]

    def percentiles(self, percents: Sequence[float]) -> list[list[float]]:
        """A row for each part, with zeros for an empty one. It uses up the values: most are 0, and need no sorting."""
        last = np.maximum(self.stops - self.starts - 1, 0)[:, None]
        ranks, fraction = np.divmod(last * (np.array(percents) / 100), 1)
        _kernel.drop_zeros(*self)
        self.seconds[-1] = 0  # it stands for every zero
        for part in self._parts():
            part.sort()

        def at(rank: NDArray[np.intp]) -> Seconds:
            index = self.stops[:, None] - 1 - (last - rank)
            return self.seconds[np.where(index >= self.starts[:, None], index, -1)]

        low, high = at(ranks.astype(np.intp)), at(np.minimum(ranks.astype(np.intp) + 1, last))
        found = np.where(fraction < 0.5, low + (high - low) * fraction, high - (high - low) * (1 - fraction))
        return found.tolist()  # type: ignore[no-any-return]

    def _parts(self) -> Iterator[Seconds]:
        return map(self.seconds.__getitem__, map(slice, self.starts.tolist(), self.stops.tolist()))


def percentiles(seconds: Seconds, percents: Sequence[float]) -> list[float]:
    """With linear interpolation, leaving out NaN; none if that is all."""
    known = Parts.whole("", len(seconds)).gathered(seconds)
    return known.percentiles(percents)[0] if known.stops[0] else []
