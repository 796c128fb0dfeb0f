"""From an empty environment to the first frame and the first verified burst, beside nvitop.

The frame is of the stand-in driver's H100. The burst is a GEMM on the CPU, with the torch of the
environment that runs this script standing for the machine's. No installer's cache is used.
`--full` adds the default install, which downloads whichever torch the index gives.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.rig import stand_in
from tests.terminal import Terminal

ROOT = Path(__file__).parents[1]


def with_pip(folder, what):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    return [folder / "bin/pip", "install", "-q", "--no-cache-dir", what]


def with_uv(folder, what):
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, folder], check=True)
    return ["uv", "pip", "install", "-q", "--no-cache", "--python", folder, what]


def trial(installer, what, program, driver):
    """Seconds since the start until each step has ended, and the environment's megabytes."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "environment")
        variables = {**driver, "XDG_STATE_HOME": temporary, "VIRTUAL_ENV": sys.prefix}
        start, found = time.monotonic(), {}
        subprocess.run(installer(folder, what), check=True, capture_output=True)
        found["installed"] = time.monotonic() - start
        words = ["--device", "cpu"] if program == "gpumon" else []
        with Terminal([folder / "bin" / program, *words], (160, 48), variables) as terminal:
            terminal.wait_for("H100")
            found["first frame"] = time.monotonic() - start
            if program == "gpumon":
                terminal.wait_for("GEMM")
                terminal.press("g")
                terminal.wait_for("mean of")
                found["first verified burst"] = time.monotonic() - start
        blocks = sum(each.lstat().st_blocks for each in folder.rglob("*"))
        return found, blocks * 512 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    os.environ.pop("PYTHONPATH", None)  # or the checkout would run, and not what was installed
    subjects = {"nvitop": ("nvitop", "nvitop"), "gpumon, light": (ROOT / "lite", "gpumon")}
    if arguments.full:
        subjects["gpumon, default"] = (ROOT, "gpumon")
    installers = {"pip": with_pip, **({"uv": with_uv} if shutil.which("uv") else {})}
    with stand_in("h100") as (_, driver):
        for tool, installer in installers.items():
            for name, subject in subjects.items():
                runs = [trial(installer, *subject, driver) for _ in range(arguments.runs)]
                steps = (
                    f"{step} {statistics.median(times[step] for times, _ in runs):.1f} s"
                    for step in runs[0][0]
                )
                print(f"{name}, {tool}: {', '.join(steps)}; {runs[0][1]:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
