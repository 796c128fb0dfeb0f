"""What follows every burst outside a check: grading it, naming a GPU's fault, and keeping it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timezone

from gpumon.bench.results import Result
from gpumon.health.baseline_store import BaselineStore
from gpumon.health.grading import grade, save_to_history
from gpumon.health.rules import sensors, xids
from gpumon.telemetry.device import ALL_GPUS
from gpumon.telemetry.readings import Gpu, Snapshot


def _new_fault(before: Gpu | None, after: Gpu, since: datetime) -> str | None:
    if before is None or before.state != "ok":
        return None
    raised = [xid for xid in after.xids or () if xid not in (before.xids or ())]
    found = [xids.judge(after, raised, datetime.now(timezone.utc), since)]
    if after.state != "ok":
        found.append(
            sensors.STATE.finding(after, sensors.state(sensors.Observation(after)) or "pass")
        )
    said = [each.message for each in found if each.level == "fail"]
    if (after.ecc_uncorrected_errors or 0) > (before.ecc_uncorrected_errors or 0):
        said.append(f"{after.label} had an uncorrected ECC error.")
    return " ".join(said) or None


def grade_and_keep(
    results: Sequence[Result],
    node: Snapshot,
    versions: Mapping[str, str | None],
    after: Sequence[Gpu] = (),
) -> list[Result]:
    """`node` is from before the burst. It does without the user's history where that fails."""
    faults = {gpu.index: _new_fault(node.gpu(gpu.index), gpu, node.time) for gpu in after}

    def with_fault(result: Result) -> Result:
        indices = list(faults) if result.device == ALL_GPUS else result.device.indices
        said = " ".join(filter(None, map(faults.get, indices)))
        if not said:
            return result
        return replace(
            result, gpu_fault=said, level="fail", reason=result.reason and f"{result.reason} {said}"
        )

    history = BaselineStore.of_user()
    graded = list(map(with_fault, grade(results, node.gpus, history)))
    save_to_history(graded, history, node, versions.get("torch"))
    return graded
