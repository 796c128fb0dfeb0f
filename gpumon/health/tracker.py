"""What the sensor rules need to remember of a GPU from one sample to the next."""

from collections import deque
from collections.abc import Sequence

from gpumon.health.causes import has_unexplained_low_clock
from gpumon.health.rules.sensors import LOW_CLOCK, Observation
from gpumon.telemetry.readings import Gpu
from gpumon.telemetry.sensor import COUNT, sensors_of
from gpumon.telemetry.siblings import faster_siblings_clock

LASTING_SECONDS = 1.0
_MOST_STEPS = 300
_COUNTERS = [name for name, each in sensors_of(Gpu).items() if each.total and each.unit == COUNT]


class _Counter:
    """How far a count has risen, forgotten once it has stood still for `memory_seconds`."""

    def __init__(self, memory_seconds: float) -> None:
        self.rise = self.in_a_minute = 0
        self._memory_seconds = memory_seconds
        self._last: int | None = None
        self._steps: deque[tuple[float, int]] = deque(maxlen=_MOST_STEPS)

    def add(self, count: int | None, instant: float) -> None:
        if count is not None:
            if self._last is not None and count > self._last:
                self.rise += count - self._last
                self._steps.append((instant, count - self._last))
                latest = sum(step for at, step in self._steps if instant - at < 60)
                self.in_a_minute = max(self.in_a_minute, latest)
            self._last = count
        if self.rise and instant - self._steps[-1][0] > self._memory_seconds:
            self.rise = self.in_a_minute = 0


class Tracker:
    def __init__(self, memory_seconds: float) -> None:
        self._counters = {name: _Counter(memory_seconds) for name in _COUNTERS}
        self._reasons_since: dict[str, float] = {}
        self._instant = 0.0
        self._first_instant: float | None = None

    def observe(self, gpu: Gpu, node: Sequence[Gpu], instant: float) -> Observation:
        if gpu.repeated:
            # Time stands still while the driver does.
            instant = self._instant
        else:
            self._instant = instant
            present = [*(gpu.throttle_reasons or ()), *gpu.call_errors]
            is_lagging = faster_siblings_clock(gpu, node) is not None
            is_unexplained = set(gpu.throttle_reasons or ()) <= {"power_cap"}
            present += [LOW_CLOCK] * (
                has_unexplained_low_clock(gpu) or (is_lagging and is_unexplained)
            )
            self._reasons_since = {name: self._reasons_since.get(name, instant) for name in present}
        if self._first_instant is None:
            self._first_instant = instant
        for name, counter in self._counters.items():
            counter.add(getattr(gpu, name), instant)
        since = self._reasons_since
        return Observation(
            gpu,
            node,
            [name for name, start in since.items() if instant - start >= LASTING_SECONDS],
            {name: each.rise for name, each in self._counters.items()},
            self._counters["pcie_replays"].in_a_minute,
            instant - self._first_instant,
        )
