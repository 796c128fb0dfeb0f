"""The fork server, through real workers."""

import json
import sys
from contextlib import closing

import psutil

from gpumon.bench.runner import interpreter
from gpumon.bench.runner.burst import Burst
from gpumon.bench.targets import Target
from gpumon.bench.worker.protocol import BenchJob
from tests.bench import pretend_cuda
from tests.waiting import eventually, is_gone

GEMM = BenchJob("gemm", "fp32", {"size": 256}, iterations=1)


def servers():
    return [each for each in psutil.Process().children() if "--fork-server" in each.cmdline()]


def test_one_warm_process_serves_every_burst_opens_no_gpu_and_is_given_up(
    machine, open_sampler, tmp_path, monkeypatch
):
    machine("h100")
    sampler, opened = open_sampler(), tmp_path / "opened"
    sampler.start()
    earlier, targets = servers(), Target.all_of(sampler.latest.gpus[0])
    with closing(
        interpreter.Interpreter(pretend_cuda.interpreter(tmp_path, record=str(opened)))
    ) as warm:
        for _ in range(2):
            (result,) = Burst(sampler, targets, [GEMM], warm).run()
            (server,) = set(servers()) - set(earlier)
            assert result.verified and result.from_rest > 0
            assert json.loads(opened.read_text())["pid"] != server.pid
        eventually(lambda: not server.children())
        monkeypatch.setattr(interpreter, "IDLE_SECONDS", 0.1)
        warm.warm_up()
        eventually(lambda: is_gone(server))


def test_a_wrapper_that_pipes_its_input_gets_cold_workers(run, tmp_path):
    wrapper = tmp_path / "python"
    wrapper.write_text(f'#!/bin/bash\nexec {sys.executable} "$@" < <(cat)\n')
    wrapper.chmod(0o755)
    (result,) = run([GEMM], python=str(wrapper), gpus=())
    assert result.verified
