"""The rules about how the load ended: whether it ran, and gave the right output."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpumon import units
from gpumon.bench.busy import occupants
from gpumon.bench.catalogue import MEMORY_TEST, PRECISION
from gpumon.bench.results import Result
from gpumon.health import subjects
from gpumon.health.findings import Finding
from gpumon.telemetry.readings import Gpu

DISTRUST = "Take it out of service: what it computes cannot be trusted."
_RETRY = "Check again; if it happens on every GPU, try another torch with --python."
_IOMMU = "Run no job across these GPUs. Check the IOMMU and PCIe ACS settings, then the links."


def _fault(result: Result) -> Finding | None:
    index, who, work = result.device.gpu, subjects.subject(result), subjects.work(result)
    if (failure := result.failure) is None:
        return None
    cause = failure.what
    if failure.cause == "wrong_output":
        rule = "memory" if result.benchmark == MEMORY_TEST else "output"
        return Finding(rule, index, "fail", f"{who} failed {work}. {cause}", DISTRUST)
    if failure.cause == "aborted":
        return Finding("output", index, "fail", f"{who} aborted {work}: {cause}", DISTRUST)
    if result.cause == "hung":
        advice = "Look for Xid errors in the kernel log, and reset it or reboot."
        return Finding("hang", index, "fail", f"{who} hung in {work}. {cause}", advice)
    return None


def _users(gpu: Gpu | None) -> str:
    return (gpu and occupants(gpu)) or "another process"


def _gap(result: Result, gpu: Gpu | None, forced: bool) -> Finding:
    index, who, work = result.device.gpu, subjects.subject(result), subjects.work(result)
    assert result.failure, "only a result without a figure leaves a gap"
    cause, remedy = result.failure.what, result.failure.remedy
    if result.failure.reach == "torch":
        return Finding("stack", index, "not_checked", f"{who} could not be loaded: {cause}", remedy)
    if result.status == "cancelled":
        return Finding("load", index, "not_checked", f"{who} was not checked to the end.")
    if result.cause == "busy" and result.benchmark == MEMORY_TEST:
        message = f"{who} had no memory test, which could crash the job of {_users(gpu)}."
        rule = "memory" if forced else "load"
        return Finding(rule, index, "not_checked", message, "Check again when it is free.")
    if result.cause == "busy":
        message = f"{who} was left alone: it is in use by {_users(gpu)}."
        advice = "Check again when it is free, or now with --passive or --force."
        return Finding("load", index, "not_checked", message, advice)
    message = f"{who} did not finish {work}: {cause}"
    return Finding("load", index, "not_checked", message, remedy or _RETRY)


def _passes(results: Sequence[Result]) -> Iterator[Finding]:
    index, who = results[0].device.gpu, subjects.subject(results[0])
    done = [each for each in results if each.status == "ok"]
    if done:
        yield Finding("stack", index, "pass", f"{who} runs this torch's kernels.")
    if len(done) == len(results):
        said = f"{who} gave the right output in every test"
        if tried := [str(each.variant) for each in done if each.benchmark == PRECISION]:
            said += f", and in {', '.join(tried)}"
        yield Finding("output", index, "pass", f"{said}.")
    for result in (each for each in done if each.benchmark == MEMORY_TEST):
        tested, free = (units.memory(result.details[key]) for key in ("tested_bytes", "free_bytes"))
        message = f"{who} held {len(result.iterations)} patterns in {tested} of its {free} free."
        yield Finding("memory", index, "pass", message)


def of_device(results: Sequence[Result], gpu: Gpu | None, forced: bool) -> list[Finding]:
    """`results` are those of one device, in the order that they ran."""
    results = [r for r in results if (r.benchmark, r.status) != (PRECISION, "unsupported")]
    findings = list(_passes(results))
    told: set[str | None] = {"abandoned"}
    for result in results:
        if result.status != "ok" and (fault := _fault(result)):
            findings.append(fault)
        elif result.status != "ok" and result.cause not in told:
            told.add(result.cause)
            findings.append(_gap(result, gpu, forced))
    return findings


def of_pairs(pairs: Sequence[Result], earlier: Sequence[Finding]) -> list[Finding]:
    """A GPU that has failed or gone unchecked by itself says nothing about its partners."""
    unsound = {each.gpu for each in earlier if each.level == "fail" or each.is_gap}
    pairs = [each for each in pairs if unsound.isdisjoint(each.device.indices)]
    findings: dict[int, Finding] = {}
    for index, bad in subjects.blame([each for each in pairs if _fault(each)]).items():
        how = "corrupt" if bad[0].cause == "wrong_output" else "broken"
        message = f"GPU {index} has a {how} link with {subjects.partners(index, bad)}. "
        message += bad[0].failure.what if bad[0].failure else ""
        findings[index] = Finding("peer_link", index, "fail", message, _IOMMU)
    for pair in sorted(pairs, key=lambda each: each.status == "ok"):
        sender = pair.device.gpu
        if sender is None or sender in findings or _fault(pair):
            continue
        if pair.status == "ok":
            message = f"GPU {sender} copied the right bytes to its peers."
            findings[sender] = Finding("peer_link", sender, "pass", message)
        else:
            gap = _gap(pair, None, forced=False)
            findings[sender] = (
                replace(gap, rule="peer_link") if pair.cause == "unsupported" else gap
            )
    return list(findings.values())
