"""The rules that need no load: each judges what one GPU's sensors say."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Literal, NamedTuple

from gpumon import units
from gpumon.health.boards import is_desktop, is_sxm
from gpumon.health.causes import COOLING, conditions, has_lowered_limit, slowdown_advice
from gpumon.health.findings import Finding, Level, unreported
from gpumon.strings import counted
from gpumon.telemetry import problems, throttle
from gpumon.telemetry.readings import RESET, Gpu
from gpumon.telemetry.sensor import Alarm, Sensor, sensors_of
from gpumon.telemetry.siblings import faster_siblings_clock

NEAR_SLOWDOWN_CELSIUS = 5
HARDWARE_REASONS = frozenset(each.name for each in throttle.REASONS if each.severity == "fault")
NEAR_THROTTLING_CELSIUS = 2
# DCGM's: replays a minute on one lane, by generation.
_REPLAYS_A_LANE = {1: 0.15, 2: 0.3, 3: 0.48, 4: 0.96, 5: 1.92, 6: 3.84}
_LOADED_PERCENT = 50
_LOW_SHARE_OF_HIGHEST = 0.6
# These have some links switched off by design.
_FEWER_LINKS = ("A800", "H800")
_GPUS_ON_A_BOARD = 8
_VITAL = ("temperature_celsius", "power_watts", "utilization_percent", "sm_clock_mhz")
LOW_CLOCK = "low clock"


class Observation(NamedTuple):
    gpu: Gpu
    # Every GPU on the node, this one included.
    node: Sequence[Gpu] = ()
    # The throttle reasons, failing calls and `LOW_CLOCK` that every sample across a second had.
    lasting: Collection[str] = ()
    # How far each counter has risen while it was watched, by field.
    rises: Mapping[str, float] = MappingProxyType({})
    # The most in any minute.
    pcie_replays_in_a_minute: float = 0
    watched_seconds: float = 0


class Trouble(NamedTuple):
    level: Level
    badge: str
    # It follows the GPU's name: "has fallen off the bus."
    evidence: str
    advice: str | None


# None where the rule does not apply to the GPU.
Outcome = Trouble | Literal["pass", "not_checked"] | None


class Rule(NamedTuple):
    name: str
    judge: Callable[[Observation], Outcome]
    passed: str
    sensor: str

    def finding(self, gpu: Gpu, outcome: Trouble | Literal["pass", "not_checked"]) -> Finding:
        if isinstance(outcome, Trouble):
            level, badge, evidence, advice = outcome
            return Finding(self.name, gpu.index, level, f"{gpu.label} {evidence}", advice, badge)
        if outcome == "pass":
            return Finding(self.name, gpu.index, outcome, f"{gpu.label} {self.passed}.")
        return unreported(self.name, gpu, self.sensor)


def is_blank(gpu: Gpu) -> bool:
    """Whether a reading holds nothing but the GPU's identity."""
    return (
        gpu.temperature_celsius is None
        and gpu.utilization_percent is None
        and gpu.memory_total_bytes is None
        and gpu.power_watts is None
    )


def state(seen: Observation) -> Outcome:
    if (gpu := seen.gpu).state == "ok":
        return "not_checked" if is_blank(gpu) else "pass"
    evidence, advice = problems.of_gpu(gpu)
    return Trouble("not_checked" if gpu.state == "denied" else "fail", gpu.state, evidence, advice)


def _lacks_what_siblings_report(seen: Observation) -> bool:
    lacking = [name for name in _VITAL if getattr(seen.gpu, name) is None]
    return len(lacking) > len(_VITAL) / 2 and any(
        each.name == seen.gpu.name and all(getattr(each, name) is not None for name in lacking)
        for each in seen.node
    )


def call_errors(seen: Observation) -> Outcome:
    gpu = seen.gpu
    if errors := {name: code for name, code in gpu.call_errors.items() if name in seen.lasting}:
        causes = ", ".join(map(problems.nvml_error, sorted(set(errors.values()))))
        evidence = f"answers {', '.join(errors)} with an error ({causes})"
    elif gpu.vendor != "nvidia":
        return None
    elif not is_blank(gpu) and _lacks_what_siblings_report(seen):
        evidence = "lacks most of the sensors that its siblings report"
    else:
        return "pass"
    advice = "Look in the kernel log, and reset it or reboot."
    return Trouble("warn", "sensor error", f"{evidence}, so that part goes unchecked.", advice)


def _of_sensor(field: str, sensor: Sensor, alarm: Alarm) -> Rule:
    def judge(seen: Observation) -> Outcome:
        reading = getattr(seen.gpu, field)
        if reading is None and alarm.needs and not getattr(seen.gpu, alarm.needs):
            return None
        value = seen.rises.get(field, 0) if alarm.rising else reading or 0
        if value < alarm.at_least:
            return "not_checked" if reading is None else "pass"
        words = {
            "value": sensor.unit.format(value),
            "s": "s" * (value != 1),
            "index": seen.gpu.index,
        }
        evidence, advice = f"{alarm.evidence.format(**words)}.", alarm.advice.format(**words)
        return Trouble(alarm.level, alarm.badge, evidence, advice)

    return Rule(alarm.rule, judge, alarm.passed, sensor.label)


def memory_repair(seen: Observation) -> Outcome:
    gpu = seen.gpu
    if gpu.remap_failed:
        return Trouble(
            "fail", "remap failed", "failed to remap a bad row of memory.", "Have it replaced."
        )
    if gpu.remap_pending or gpu.retirement_pending or gpu.repair_pending:
        what = "row remap" if gpu.remap_pending else "page retirement"
        what = "hardware repair" if gpu.repair_pending else what
        evidence = f"has a {what} pending, which takes effect at its next reset."
        return Trouble("warn", "needs reset", evidence, RESET.format(index=gpu.index))
    unknown = gpu.remap_pending is None and gpu.retirement_pending is None
    return "not_checked" if unknown else "pass"


_RECOVERIES = {"reset": "a reset", "reboot": "a reboot", "drain_and_reset": "a drain and a reset"}


def recovery_action(seen: Observation) -> Outcome:
    action, reset = seen.gpu.recovery_action, RESET.format(index=seen.gpu.index)
    if action is None or action == "none":
        return "not_checked" if action is None else "pass"
    if action in _RECOVERIES:
        evidence = f"needs {_RECOVERIES[action]}, says the driver."
        if action == "reboot":
            return Trouble("fail", "needs reboot", evidence, "Reboot the node.")
        return Trouble("fail", "needs reset", evidence, reset)
    what = "its peer traffic stopped" if action == "drain_p2p" else "a recovery action"
    advice = "Let its jobs end, then read `nvidia-smi -q` for what it still asks."
    return Trouble("warn", "recovery", f"needs {what}, says the driver.", advice)


def hardware_slowdown(seen: Observation) -> Outcome:
    gpu = seen.gpu
    if HARDWARE_REASONS.isdisjoint(seen.lasting):
        return "not_checked" if gpu.throttle_reasons is None else "pass"
    reasons = throttle.worst_first(HARDWARE_REASONS.intersection(seen.lasting))
    evidence = (
        f"is held back by its hardware ({', '.join(each.words for each in reasons)})"
        f"{conditions(gpu.temperature_celsius, gpu.sm_clock_mhz)}."
    )
    return Trouble("fail", reasons[0].words, evidence, slowdown_advice(reasons[0].name))


def thermal_slowdown(seen: Observation) -> Outcome:
    gpu = seen.gpu
    if "software_thermal" not in (gpu.throttle_reasons or ()):
        return "not_checked" if gpu.throttle_reasons is None else "pass"
    evidence = f"is in thermal slowdown{conditions(gpu.temperature_celsius, gpu.sm_clock_mhz)}."
    return Trouble("warn", "thermal slowdown", evidence, COOLING)


def temperature(seen: Observation) -> Outcome:
    margin, to_throttling = seen.gpu.slowdown_margin_celsius, seen.gpu.throttle_margin_celsius
    at = conditions(seen.gpu.temperature_celsius, None)
    near = margin is not None and margin <= NEAR_SLOWDOWN_CELSIUS
    if not near and to_throttling is not None and to_throttling <= NEAR_THROTTLING_CELSIUS:
        evidence = f"is at the temperature, of its core or its memory, where throttling begins{at}."
        return Trouble("warn", "hot", evidence, COOLING)
    if margin is None or margin > NEAR_SLOWDOWN_CELSIUS:
        return "not_checked" if margin is None else "pass"
    where = f"{units.celsius(margin)} short of" if margin > 0 else "at or past"
    return Trouble("warn", "hot", f"is {where} its slowdown temperature{at}.", COOLING)


def power_limit(seen: Observation) -> Outcome:
    gpu = seen.gpu
    limit, default = gpu.power_limit_watts, gpu.default_power_limit_watts
    if not has_lowered_limit(gpu):
        return "not_checked" if limit is None or default is None else "pass"
    evidence = f"is limited to {units.watts(limit)}; its default is {units.watts(default)}."
    advice = f"If that is not meant, run `sudo nvidia-smi -i {gpu.index} -pl {default:.0f}`."
    return Trouble("warn", "low limit", evidence, advice)


def clock(seen: Observation) -> Outcome:
    """Under load, and with no other reason for it."""
    gpu = seen.gpu
    megahertz, reasons = gpu.sm_clock_mhz, set(gpu.throttle_reasons or ())
    if not megahertz or (gpu.utilization_percent or 0) < _LOADED_PERCENT:
        return None
    if theirs := faster_siblings_clock(gpu, seen.node):
        against = f"the others of its job run at {units.megahertz(theirs)}"
    elif megahertz < _LOW_SHARE_OF_HIGHEST * (gpu.max_sm_clock_mhz or 0):
        against = f"it can run at {units.megahertz(gpu.max_sm_clock_mhz)}"
    else:
        return "pass"
    held = f"is held at {units.megahertz(megahertz)}"
    advice = f"If that is not meant, run `sudo nvidia-smi -i {gpu.index} -rgc`, and then `-rac`."
    if "application_clocks" in seen.lasting and reasons <= {"application_clocks"}:
        evidence = f"{held} by a clock setting, where {against}."
        return Trouble("warn", "clock locked", evidence, advice)
    if LOW_CLOCK in seen.lasting:
        evidence = f"{held} by neither heat nor its power draw, where {against}."
        return Trouble("warn", LOW_CLOCK, evidence, f"{advice} If it stays low, reset it.")
    return "pass"


def ecc_mode(seen: Observation) -> Outcome:
    gpu = seen.gpu
    if gpu.ecc_enabled is None or is_desktop(gpu) or gpu.virtual:
        return None
    if gpu.ecc_enabled:
        return "pass"
    # Cards with GDDR memory lose some of it to ECC, so it is often off on purpose.
    advice = f"Run `sudo nvidia-smi -i {gpu.index} -e 1`, and reboot."
    evidence = "has ECC switched off, so memory errors go unseen."
    return (
        Trouble("warn", "ECC off", evidence, advice)
        if is_sxm(gpu)
        else Trouble("pass", "ECC off", evidence, None)
    )


def persistence(seen: Observation) -> Outcome:
    gpu = seen.gpu
    if gpu.persistence_mode is None or is_desktop(gpu) or not seen.node[1:]:
        return None
    evidence = "is not in persistence mode, so jobs start slowly and its error counts are lost."
    return "pass" if gpu.persistence_mode else Trouble("pass", "no persistence", evidence, None)


def pcie_replays(seen: Observation) -> Outcome:
    gpu, replays = seen.gpu, round(seen.pcie_replays_in_a_minute)
    usual = _REPLAYS_A_LANE.get(gpu.pcie_max_generation or 0, 1) * (gpu.pcie_width or 16)
    # A short look gets a third of a minute's allowance, as replays come in bursts.
    if replays <= max(2, math.ceil(usual * min(1, max(1 / 3, seen.watched_seconds / 60)))):
        return "not_checked" if gpu.pcie_replays is None else "pass"
    evidence = (
        f"had {replays} new PCIe replays within {units.duration(min(60, seen.watched_seconds))}."
    )
    advice = "Its link is losing packets. If the count keeps rising, reseat the card and its riser."
    return Trouble("warn", "PCIe replays", evidence, advice)


def nvlink(seen: Observation) -> Outcome:
    """One such GPU alone, as in a VM, has nothing to link to."""
    gpu, up = seen.gpu, seen.gpu.nvlinks_up
    alike = [each for each in seen.node if each.name == gpu.name and not each.mig_enabled]
    if gpu.mig_enabled or gpu.virtual or not alike[1:] or not is_sxm(gpu):
        return None
    # A driver that knows of no link has none up. A log, which has no device id, never asked.
    if up is None and (gpu.pci_device_id is None or gpu.call_errors or is_blank(gpu)):
        return "not_checked"
    up, most = up or 0, max(each.nvlinks_up or 0 for each in alike)
    whole_board = gpu.fabric_state == "ready" or len(alike) >= _GPUS_ON_A_BOARD
    complete = whole_board and not any(name in (gpu.name or "") for name in _FEWER_LINKS)
    if up < most:
        evidence = f"has {counted(up, 'NVLink')} up, where its siblings have {most}."
    elif not up:
        evidence = "has no NVLink up, so its traffic to the other GPUs goes over PCIe."
    elif complete and up < (gpu.nvlinks_present or 0):
        evidence = f"has only {up} of its {gpu.nvlinks_present} NVLinks up."
    else:
        return "pass"
    advice = "Reboot. If links stay down (`nvidia-smi nvlink -s`), have the board checked."
    return Trouble("warn", "NVLink down", evidence, advice)


def fabric(seen: Observation) -> Outcome:
    gpu = seen.gpu
    advice = "See `systemctl status nvidia-fabricmanager`; its version must be the driver's."
    if gpu.fabric_state == "failed":
        return Trouble("fail", "fabric", "failed to join the NVSwitch fabric.", advice)
    if gpu.fabric_faults:
        faults = ", ".join(problems.FABRIC_FAULTS.get(each, each) for each in gpu.fabric_faults)
        level: Level = "warn" if gpu.fabric_faults == ("limited_capacity",) else "fail"
        advice = "Read the fabric manager's log, and reset the GPU once its cause is mended."
        return Trouble(level, "fabric", f"is on a fabric that reports {faults}.", advice)
    if gpu.fabric_state == "ready":
        return "pass"
    # With no link up there is no switch to wait for.
    if gpu.fabric_state is None or 0 in (gpu.nvlinks_present, gpu.nvlinks_up):
        return None
    evidence = "has not joined the NVSwitch fabric yet, and CUDA cannot start until it has."
    return Trouble("warn", "fabric", evidence, advice)


STATE = Rule("state", state, "answers the driver", "any reading")
# These apply to a GPU that answers.
RULES = (
    *(_of_sensor(name, each, each.alarm) for name, each in sensors_of(Gpu).items() if each.alarm),
    Rule("memory_repair", memory_repair, "has no memory awaiting repair", "remapped rows"),
    Rule("recovery_action", recovery_action, "needs no reset", "a recovery action"),
    Rule("hardware_slowdown", hardware_slowdown, "has no lasting slowdown", "throttle reasons"),
    Rule("thermal_slowdown", thermal_slowdown, "is not in thermal slowdown", "throttle reasons"),
    Rule("temperature", temperature, "is well below slowdown", "its slowdown temperature"),
    Rule("power_limit", power_limit, "has its full power limit", "its default power limit"),
    Rule("call_errors", call_errors, "answers every call without an error", "errors"),
    Rule("clock", clock, "has no clock that is held down", "its clock"),
    Rule("ecc_mode", ecc_mode, "has ECC on", "its ECC mode"),
    Rule("persistence", persistence, "is in persistence mode", "its persistence mode"),
    Rule("pcie_replays", pcie_replays, "has no more PCIe replays than is usual", "PCIe replays"),
    Rule("nvlink", nvlink, "has its NVLinks up", "NVLinks"),
    Rule("fabric", fabric, "has joined the NVSwitch fabric", "a fabric"),
)
