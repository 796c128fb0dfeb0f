"""The acceptance run for real hardware: `pytest -m gpu`. It loads GPUs that are free."""

import shutil
import subprocess

import pytest

from gpumon.bench.catalogue import PRECISIONS
from tests.conftest import GPUMON
from tests.terminal import Terminal
from tests.waiting import eventually

pytestmark = pytest.mark.gpu


@pytest.fixture
def gpu(gpumon):
    gpus = gpumon("status", "--json").json["gpus"]
    free = [each for each in gpus if each["state"] == "ok" and not each["mig_enabled"]]
    free = [g for g in free if not any(p["kind"] == "compute" for p in g["processes"] or ())]
    return free[0] if free else pytest.skip("no free GPU")


def test_status_agrees_with_nvidia_smi(gpu):
    if not shutil.which("nvidia-smi"):
        pytest.skip("no nvidia-smi")
    query = ["--query-gpu=name,memory.total,memory.used", "--format=csv,noheader,nounits"]
    line = subprocess.check_output(["nvidia-smi", "-i", gpu["uuid"], *query], text=True)
    name, total, used = line.strip().split(", ")
    assert gpu["name"] == name
    assert gpu["memory_total_bytes"] / 2**20 == pytest.approx(float(total), abs=1)
    assert gpu["memory_used_bytes"] / 2**20 == pytest.approx(float(used), abs=64)


def test_every_precision_and_pattern_is_verified_and_plausible(gpu, gpumon):
    words = ["bench", "--json", "--gpus", gpu["uuid"], "--precision", ",".join(PRECISIONS)]
    results = gpumon(*words, timeout=600).json["results"]
    assert {each["status"] for each in results} <= {"ok", "unsupported"}, results
    measured = {each["variant"]: each for each in results if each["status"] == "ok"}
    assert {"fp32", "copy", "read", "write", "triad"} <= set(measured)
    for result in measured.values():
        assert result["verified"] and result["uuid"] == gpu["uuid"] and not result["shared"]
        assert result["percent_of_peak"] is None or 25 < result["percent_of_peak"] < 125, result


def test_the_dashboard_runs_a_burst_and_gives_the_memory_back(gpu, gpumon):
    def used():
        (now,) = gpumon("status", "--json", "--gpus", gpu["uuid"]).json["gpus"]
        return now["memory_used_bytes"] or 0

    with Terminal([*GPUMON, "--gpus", gpu["uuid"]], (160, 48)) as terminal:
        terminal.wait_for(f"GEMM on GPU {gpu['index']}")
        terminal.press("g")
        terminal.wait_for("mean of", timeout=240)
        eventually(lambda: used() < (gpu["memory_used_bytes"] or 0) + 64 * 2**20)
