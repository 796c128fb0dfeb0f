"""The disk benchmarks, with the real fio."""

import os
import shutil
import subprocess
import tempfile

import psutil
import pytest

from gpumon.bench.worker.benchmarks.scratch import file_system
from gpumon.bench.worker.protocol import BenchJob
from gpumon.report.bench.figures import caveats
from tests.conftest import GPUMON, unavailable
from tests.waiting import eventually, is_gone


@pytest.fixture
def fio():
    return shutil.which("fio") or unavailable("fio is not installed")


@pytest.fixture
def folder(tmp_path):
    # fio gives a colon in a file's name a meaning of its own.
    (tmp_path / "odd: name").mkdir()
    return tmp_path / "odd: name"


def test_fio_falls_back_where_libaio_and_direct_io_fail(machine, run, fio, folder, monkeypatch):
    machine("h100")
    wrapper = folder.parent / "fio"
    wrapper.write_text(
        '#!/bin/sh\ncase "$*" in *libaio*|*direct=1*) echo "fio: not loadable"; exit 1;; esac\n'
        f'exec {fio} "$@"\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(folder.parent), prepend=os.pathsep)
    (result,) = run([BenchJob("disk-io", "rand-read", {"directory": str(folder)}, iterations=2)])
    assert (result.status, result.device, len(result.iterations)) == ("ok", "disk", 2)
    assert (result.parameters["engine"], result.parameters["direct"]) == ("posixaio", False)
    assert result.details["iops"] == pytest.approx(result.mean * 1e9 / 4096)
    assert 0 < result.details["latency_p50_ms"] <= result.details["latency_p99_ms"]
    assert "no direct I/O, so partly cached" in caveats(result)
    assert not any(folder.iterdir())


def test_without_fio_the_other_benchmarks_still_run(machine, run, monkeypatch):
    machine("h100")
    if file_system("/dev/shm") != "tmpfs":
        unavailable("/dev/shm is not in RAM")
    monkeypatch.setenv("PATH", "/nowhere")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as in_ram:
        options = {"directory": in_ram}
        jobs = [
            BenchJob("disk-io", "seq-read", options),
            BenchJob("disk-write", "synced", options, 1),
        ]
        missing, written = run(jobs)
    assert (missing.status, missing.cause) == ("skipped", "no_fio")
    assert "apt install fio" in missing.reason
    # A container's /dev/shm is often too small for the test, which is said too.
    assert written.cause == "no_space" or "the directory is in RAM" in caveats(written)


def test_a_kill_leaves_neither_a_file_nor_fio(fio, folder):
    def timed_fio():
        for child in psutil.Process(process.pid).children(recursive=True):
            try:
                if "--time_based" in child.cmdline():
                    return child
            except psutil.Error:
                pass
        return None

    command = [*GPUMON, "bench", "disk-io", "--directory", folder]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        running = eventually(timed_fio)
        process.kill()
    eventually(lambda: is_gone(running), timeout=20)
    assert not any(folder.iterdir())
