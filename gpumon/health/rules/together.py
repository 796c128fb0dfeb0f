"""The rules about what the GPUs do together: agree, step their power, and sum."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpumon import units
from gpumon.bench.catalogue import PRECISION, PULSE
from gpumon.bench.results import Result
from gpumon.health import subjects
from gpumon.health.findings import Finding
from gpumon.health.rules.outcomes import DISTRUST

# The driver also sets this for a moment when the clock changes.
_TELLING_SHARE_OF_SLOWDOWNS = 1 / 3


def _agreement(alike: Sequence[Result]) -> Iterator[Finding]:
    """cuBLAS gives the same bits for the same product on GPUs of one model."""
    (usual, most), *others = Counter(each.details["digest"] for each in alike).most_common()
    decided = not others or most > others[0][1]
    for result in alike:
        who, index = subjects.subject(result), result.device.gpu
        if decided and result.details["digest"] == usual:
            continue
        message = (
            f"{who} gives other {result.variant} results than its siblings on the same inputs."
        )
        if decided:
            yield Finding("agreement", index, "fail", message, DISTRUST)
        else:
            advice = "One of them computes wrongly. Run --duration 10m to find which."
            yield Finding("agreement", index, "warn", message, advice)


def agreement(results: Sequence[Result]) -> list[Finding]:
    groups: dict[object, list[Result]] = {}
    for each in results:
        if each.benchmark == PRECISION and each.status == "ok" and each.details.get("digest"):
            groups.setdefault((each.name, each.variant, str(each.parameters)), []).append(each)
    compared = [group for group in groups.values() if group[1:]]
    findings = [finding for group in compared for finding in _agreement(group)]
    agreeing = {each.device.gpu for group in compared for each in group} - {f.gpu for f in findings}
    said = "gives the same bits as its siblings in every precision."
    return findings + [Finding("agreement", i, "pass", f"GPU {i} {said}") for i in agreeing]


def pulse(results: Sequence[Result]) -> Iterator[Finding]:
    for result in (each for each in results if each.benchmark == PULSE and each.status == "ok"):
        who, index, steps = subjects.subject(result), result.device.gpu, len(result.iterations)
        held = Counter(name for each in result.iterations for name in each.throttle_reasons or ())
        advice = "Check the power supplies, their redundancy setting and the power cables."
        if held["power_brake"]:
            message = (
                f"{who} hit the power brake in {held['power_brake']} of {steps} steps to full load."
            )
            yield Finding("pulse", index, "fail", message, advice)
        elif (slowed := held["hardware_slowdown"]) > max(1, _TELLING_SHARE_OF_SLOWDOWNS * steps):
            message = f"{who} was slowed by its hardware in {slowed} of {steps} steps to full load."
            yield Finding("pulse", index, "warn", message, advice)
        else:
            yield Finding(
                "pulse", index, "pass", f"{who} bore {steps} steps from rest to full load."
            )


def allreduce(result: Result, earlier: Sequence[Finding]) -> Finding:
    """A GPU that is at fault by itself says nothing about the rest."""
    advice = "Run `gpumon bench allreduce` with NCCL_DEBUG=INFO."
    if result.status == "ok":
        said = f"All-reduce gave the right sums, at {units.rate(result.mean, result.unit)}"
        if result.level in ("warn", "fail"):
            said += f", which is {result.percent_of_reference:.0f}% of the reference node's."
            return Finding("allreduce", None, "warn", said, advice)
        return Finding("allreduce", None, "pass", f"{said}.")
    explained = any(
        each.gpu is not None and (each.level == "fail" or each.is_gap) for each in earlier
    )
    if result.status != "failed" or result.failure is None or explained:
        return Finding(
            "allreduce", None, "not_checked", f"No all-reduce was verified: {result.reason}"
        )
    broken = result.failure.cause in ("wrong_output", "hung", "aborted")
    message = f"All-reduce among the GPUs failed. {result.failure.what}"
    return Finding("allreduce", None, "fail" if broken else "warn", message, advice)
