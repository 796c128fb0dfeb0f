"""The likely cause of a low speed, from what the sensors read while it was measured."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from gpumon import units
from gpumon.bench.catalogue import definition
from gpumon.bench.results import Result
from gpumon.health.boards import is_desktop
from gpumon.health.link_speeds import link_during, shortfall
from gpumon.telemetry import advice, throttle
from gpumon.telemetry.readings import Gpu
from gpumon.telemetry.siblings import lag_percent

# A throttle reason that held for less of the burst cannot explain a tenth of its speed.
_SIGNIFICANT_SHARE = 0.1
# Limits are set in whole watts, and some drivers round the default.
_LIMIT_SLACK_WATTS = 1.0
_NORMAL_CLOCK_SHARE = 0.93
# Healthy cards at their power cap run well under their highest clock.
_LOW_CLOCK_SHARE_OF_HIGHEST = 0.6
_FULL_LOAD_PERCENT, _FAR_FROM_CAP_SHARE = 90, 0.6


class SlowResult(NamedTuple):
    """A result that was too slow, with what is needed to explain it."""

    result: Result
    gpu: Gpu | None
    siblings: Sequence[Result] = ()
    # What to call the time that the result covers.
    period: str = "the burst"

    @property
    def siblings_clock_mhz(self) -> float | None:
        clocks = [sibling.sm_clock_mhz for sibling in self.siblings if sibling.sm_clock_mhz]
        return median(clocks) if clocks else None


class SlowCause(NamedTuple):
    # The value for `Result.slow_cause`.
    name: str | None
    evidence: str
    advice: str


def has_lowered_limit(gpu: Gpu | Result) -> bool:
    """Return whether the GPU's power limit has been set below its default."""
    limit, default = gpu.power_limit_watts, gpu.default_power_limit_watts
    return limit is not None and default is not None and limit < default - _LIMIT_SLACK_WATTS


def has_unexplained_low_clock(gpu: Gpu) -> bool:
    """Return whether a loaded GPU has a low clock with no reason, or only a cap it is far from."""
    clock, highest, reasons = gpu.sm_clock_mhz, gpu.max_sm_clock_mhz, gpu.throttle_reasons
    if not (clock and highest and clock < _LOW_CLOCK_SHARE_OF_HIGHEST * highest) or reasons is None:
        return False
    # A desktop card lowers its clock until a light load fills it.
    if (gpu.utilization_percent or 0) < _FULL_LOAD_PERCENT or is_desktop(gpu):
        return False
    watts, limit = gpu.power_watts, gpu.power_limit_watts
    far_from_cap = bool(watts and limit and watts < _FAR_FROM_CAP_SHARE * limit)
    return all(reason == "power_cap" and far_from_cap for reason in reasons)


def conditions(celsius: float | None, megahertz: float | None) -> str:
    """Return a clause such as ", at 89°C and 1215 MHz", leaving out what is unknown."""
    known = [] if celsius is None else [units.celsius(celsius)]
    known += [] if megahertz is None else [units.megahertz(megahertz)]
    return f", at {' and '.join(known)}" if known else ""


def _is_in_vm(gpu: Gpu | None) -> bool:
    return bool(gpu and gpu.in_virtual_machine)


def slowdown_advice(reason: str, gpu: Gpu | None = None) -> str:
    """Return what to check when the GPU is throttled for this reason."""
    if reason == "power_brake":
        return advice.hands_on(
            "check the power supplies and the card's power cables", _is_in_vm(gpu)
        )
    if "thermal" in reason:
        return advice.cooling(gpu)
    return advice.hands_on("check its cooling and its power supply", _is_in_vm(gpu))


def _throttled_share(result: Result, reason: str) -> float:
    """Return the share of the burst's time, from 0 to 1, in which this throttle reason was set."""
    known = [batch for batch in result.iterations if batch.throttle_reasons is not None]
    seconds = sum(batch.seconds for batch in known if reason in (batch.throttle_reasons or ()))
    return seconds / sum(batch.seconds for batch in known) if seconds else 0.0


def _blame_slowdown(slow: SlowResult) -> SlowCause | None:
    """Name heat or a power brake as the cause, if the driver reported one for long enough."""
    for reason in throttle.REASONS:
        share = _throttled_share(slow.result, reason.name)
        if reason.severity != "normal" and share >= _SIGNIFICANT_SHARE:
            state = reason.words if reason.name == "hardware_thermal" else f"in {reason.words}"
            at = conditions(slow.result.temperature_celsius, slow.result.sm_clock_mhz)
            evidence = f"It spent {share:.0%} of {slow.period} {state}{at}."
            return SlowCause(reason.name, evidence, slowdown_advice(reason.name, slow.gpu))
    return None


def _blame_other_process(slow: SlowResult) -> SlowCause | None:
    """Name another process as the cause, if one used the GPU during the burst."""
    if not slow.result.shared:
        return None
    return SlowCause("shared", "Another process was using it.", "Check again when it is free.")


def _blame_narrow_link(slow: SlowResult) -> SlowCause | None:
    """Name the PCIe link as the cause, if it was narrower or slower than the slot allows."""
    link = link_during(slow.result)
    words = shortfall(slow.gpu, link) if slow.gpu and link else None
    reseat = advice.hands_on("reseat the card and its riser", _is_in_vm(slow.gpu))
    return SlowCause("narrow_link", f"Its link ran at {words}.", reseat) if words else None


def _blame_power_cap(slow: SlowResult) -> SlowCause | None:
    """Name the power cap as the cause, if the GPU was at it and its siblings ran faster."""
    result, theirs = slow.result, slow.siblings_clock_mhz
    share = _throttled_share(result, "power_cap")
    as_fast = theirs and (result.sm_clock_mhz or 0) >= _NORMAL_CLOCK_SHARE * theirs
    if share < _SIGNIFICANT_SHARE or as_fast:
        return None
    limit = f" of {units.watts(result.power_limit_watts)}" if result.power_limit_watts else ""
    at = conditions(None, result.sm_clock_mhz)
    return _blame_lowered_limit(slow) or SlowCause(
        "power_cap",
        f"It spent {share:.0%} of {slow.period} at its power cap{limit}{at}.",
        f"It does less work for its power than it should. {advice.cooling(slow.gpu)}",
    )


def _blame_lowered_limit(slow: SlowResult) -> SlowCause | None:
    """Name the power limit as the cause, if it has been set below its default."""
    if not has_lowered_limit(result := slow.result):
        return None
    limit, default = map(units.watts, (result.power_limit_watts, result.default_power_limit_watts))
    evidence = f"Its power limit is lowered to {limit}, from a default of {default}."
    return SlowCause("low_power_limit", evidence, "Restore the default limit, if you may.")


def _blame_low_clock(slow: SlowResult) -> SlowCause | None:
    """Name the clock as the cause, if a setting held it down or it was far under the usual."""
    clock, theirs = slow.result.sm_clock_mhz, slow.siblings_clock_mhz
    highest = slow.gpu.max_sm_clock_mhz if slow.gpu else None
    is_set = _throttled_share(slow.result, "application_clocks") >= _SIGNIFICANT_SHARE
    usual = theirs or highest
    if not clock or not usual:
        is_low = is_set
    elif theirs or is_set:
        is_low = lag_percent(clock, [usual]) is not None
    else:
        is_low = clock < _LOW_CLOCK_SHARE_OF_HIGHEST * usual
    if not clock or not is_low:
        return None
    whose = "its siblings'" if theirs else "a highest of"
    against = f", against {whose} {units.megahertz(usual)}" if usual else ""
    what = "A clock setting holds it at" if is_set else "Its clock was"
    unlock = advice.command("unlock_clocks", slow.gpu, " with {}") if slow.gpu else ""
    next_step = f"If its clocks are locked, free them{unlock}."
    return SlowCause("low_clock", f"{what} {units.megahertz(clock)}{against}.", next_step)


# The likeliest comes first. A short burst may end before the sensors show a lowered limit at work.
_KERNEL_CAUSES = (
    _blame_slowdown,
    _blame_other_process,
    _blame_power_cap,
    _blame_low_clock,
    _blame_lowered_limit,
)
# The core's clock has no effect on a link's speed.
_LINK_CAUSES = (_blame_narrow_link, _blame_other_process)
_UNKNOWN = SlowCause(
    None, "Its sensors show no cause.", "Check again; if it stays low, reboot, then report it."
)


def likely_cause(slow: SlowResult) -> SlowCause:
    """Return the likeliest reason why a result was slow, or that the sensors show none."""
    causes = _LINK_CAUSES if definition(slow.result.benchmark).is_link else _KERNEL_CAUSES
    return next(filter(None, (blame(slow) for blame in causes)), _UNKNOWN)
