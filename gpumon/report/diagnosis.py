"""Diagnoses in words."""

from collections.abc import Sequence
from itertools import groupby

from gpumon import units
from gpumon.diagnosis.limits import Diagnosis
from gpumon.report.table import aligned
from gpumon.strings import counted, printable, spans
from gpumon.telemetry.job_readings import Server
from gpumon.telemetry.readings import Gpu, Host, HostUse
from gpumon.telemetry.sensor import PERCENT, Sensor, sensors_of

_COLUMNS = {
    "UTIL": "utilization_percent",
    "SM": "sm_active_percent",
    "TENSOR": "tensor_active_percent",
    "DRAM": "dram_active_percent",
    "CPU": "process_cpu_percent",
}
_PRECISIONS = {"half": "if in fp16 or bf16", "fp64": "in fp64", "int8": "in int8"}
# Below this, small matrices keep the tensor cores busy with padding.
_DENSE_PERCENT = 10
_MOST_PHASES = 12
_SENSORS = {
    **sensors_of(Gpu),
    **sensors_of(HostUse),
    **{
        f"host_{name}": s._replace(labels=f"host {s.label}") for name, s in sensors_of(Host).items()
    },
    "process_cpu_percent": Sensor("process CPU", PERCENT),
}


def rounded_tflops(tflops: float) -> str:
    """Two digits, which is all that the estimate is good for."""
    return f"{float(f'{tflops:.2g}'):g}"


def achieved(found: Diagnosis) -> str | None:
    if found.tensor_tflops is None or found.tensor_tflops < 0.5 or not found.tensor_precision:
        return None
    sparse = found.evidence.get("tensor_active_percent", 0) < _DENSE_PERCENT
    figure = f"{rounded_tflops(found.tensor_tflops)} TFLOP/s"
    said = f"At most {figure} on the tensor cores" if sparse else f"About {figure}"
    if found.gemm_tflops:
        said += f", {found.tensor_tflops / found.gemm_tflops:.0%} of this GPU's GEMM"
    return f"{said} (an estimate, {_PRECISIONS[found.tensor_precision]})."


def server_words(server: Server | None) -> str:
    """Return a server's model, its tokens a second and its queue, with a space after them."""
    if server is None:
        return ""
    tokens, waiting = server.tokens_per_second, server.requests_waiting
    parts = [
        server.model,
        None if tokens is None else units.tokens_a_second(tokens),
        None if waiting is None else f"{waiting:.0f} waiting",
        "no figures" if server.problem else None,
    ]
    return printable(" · ".join(filter(None, parts))) + " "


def evidence(found: Diagnosis) -> str:
    """What is not nil."""
    shown = (
        (_SENSORS[name].label, _SENSORS[name].unit.format(value))
        for name, value in found.evidence.items()
        if value >= (1e6 if name.endswith("second") else 0.5)
    )
    return ", ".join(f"{label} {value}" for label, value in shown)


def limits(found: Diagnosis) -> str:
    return found.limit + (f" (or {', '.join(found.also)})" if found.also else "")


def table(diagnoses: Sequence[Diagnosis]) -> list[str]:
    rows = [
        [
            str(each.index),
            each.limit,
            *(units.percent(each.evidence.get(name)) for name in _COLUMNS.values()),
            units.DASH if each.tensor_tflops is None else f"~{rounded_tflops(each.tensor_tflops)}",
            ", ".join(each.also),
        ]
        for each in diagnoses
    ]
    return aligned([["GPU", "LIMIT", *_COLUMNS, "TFLOP/S", "ALSO"], *rows], right={0, *range(2, 8)})


def group_by_diagnosis(diagnoses: Sequence[Diagnosis]) -> list[list[Diagnosis]]:
    """GPUs of which the same is to be said, the costliest first."""

    def kind(found: Diagnosis) -> tuple[object, ...]:
        growing = found.seconds_until_full is not None and found.index
        return found.limit, found.advice or "", str(found.waits_for), str(growing)

    groups = [list(group) for _, group in groupby(sorted(diagnoses, key=kind), kind)]
    for group in groups:
        group.sort(key=lambda each: (-round(each.lost_percent.get(each.limit, 0), -1), each.index))
    # The rank that others wait for comes before them.
    return sorted(
        groups,
        key=lambda g: (
            g[0].limit in ("free", "held"),
            g[0].waits_for is not None,
            -sum(g[0].lost_percent.values()),
            g[0].index,
        ),
    )


def message(group: Sequence[Diagnosis]) -> str:
    first, others = group[0], [each.index for each in group[1:]]
    likewise = f"Likewise GPU{'s' * (len(others) > 1)} {spans(others)}." if others else None
    return " ".join(filter(None, (first.message, achieved(first), likewise)))


def timeline(found: Diagnosis) -> list[str]:
    if len(found.phases) < 2:
        return []
    longest = sorted(found.phases, key=lambda each: each.start_seconds - each.end_seconds)
    shown = [each for each in found.phases if each in longest[:_MOST_PHASES]]
    phases = ", ".join(
        f"{units.duration(each.start_seconds)}–{units.duration(each.end_seconds)} {each.limit}"
        for each in shown
    )
    if left := len(found.phases) - len(shown):
        phases += f", and {counted(left, 'shorter phase')}"
    shares = {"Time": found.time_percent, "Lost, by estimate": found.lost_percent}
    return [f"Phases: {phases}."] + [
        f"{title}: {', '.join(f'{limit} {percent:.0f}%' for limit, percent in share.items())}."
        for title, share in shares.items()
        if share
    ]


def paragraphs(diagnoses: Sequence[Diagnosis]) -> list[list[str]]:
    return [
        [printable(line) for line in (message(group), group[0].advice, *timeline(group[0])) if line]
        for group in group_by_diagnosis(diagnoses)
    ]
