"""How fast `gpumon free --wait` starts a sweep of jobs on 8 idle stand-in GPUs."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.rig import GPUMON, stand_in
from tests.health.nodes import write_log_tools

REPEATS = 3
# It prints when it started, and fails if another job has the same GPU.
JOB = 'date +%s.%N; mkdir "$CUDA_VISIBLE_DEVICES" && sleep "$0" && rmdir "$CUDA_VISIBLE_DEVICES"'


def sweep(jobs, job_seconds, environment, folder):
    """Launch all the jobs at once. Return the seconds until the last start and the last end."""
    command = [*GPUMON, "free", "--wait", "--", "sh", "-c", JOB, str(job_seconds)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "cwd": folder}
    began = time.time()
    launches = [subprocess.Popen(command, env=environment, **options) for _ in range(jobs)]
    starts = [float(launch.communicate()[0]) for launch in launches]
    assert not any(launch.returncode for launch in launches), "two jobs got the same GPU"
    return max(starts) - began, time.time() - began


def main():
    with stand_in("h100x8") as (_, variables), tempfile.TemporaryDirectory() as folder:
        environment = os.environ | variables | {"PATH": write_log_tools(Path(folder) / "bin")}
        for _ in range(REPEATS):
            started, _ = sweep(8, 5, environment, folder)
            _, finished = sweep(40, 1, environment, folder)
            print(
                f"8 launches started in {started:.1f} s (target: 5 s); "
                f"40 one-second jobs finished in {finished:.1f} s (target: 25 s)"
            )


if __name__ == "__main__":
    main()
