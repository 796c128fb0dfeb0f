"""A burst's figure beside a bare, warmed-up torch loop on the same device, in the same run.

A shared machine's speed drifts by far more than the difference that is looked for. So the two take
turns: first between each of a burst's iterations, then as whole processes.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time

from benchmarks.rig import gpumon_json
from gpumon.bench.worker.protocol import Go, GpuSpec, Setup, Timed

_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_SCALES = {"TFLOP/s": 1e12, "GB/s": 1e9}


class BareLoop:
    """Nothing of gpumon's."""

    def __init__(self, device, variant, size):
        import torch

        self._sync = torch.cuda.synchronize if device == "cuda" else lambda: None
        if variant == "copy":
            source = torch.randn(size // 4, device=device)
            out = torch.empty_like(source)
            self.work, self._call = 2 * size, lambda: out.copy_(source)
        else:
            dtype = getattr(torch, _DTYPES[variant])
            a, b, out = (torch.randn(size, size, device=device).to(dtype) for _ in range(3))
            self.work, self._call = 2 * size**3, lambda: torch.mm(a, b.t(), out=out)
        self.seconds_for(1)
        self.calls_a_second = max(1, round(10 / self.seconds_for(10)))
        self.seconds_for(self.calls_a_second)

    def seconds_for(self, calls):
        self._sync()
        start = time.perf_counter()
        for _ in range(calls):
            self._call()
        self._sync()
        return time.perf_counter() - start


def interleaved(gpu, result, size, iterations=200):
    """The worker's own code, with a bare batch of the same length after each of its iterations."""
    from gpumon.bench.worker.benchmarks import bandwidth, gemm
    from gpumon.bench.worker.protocol import BenchJob
    from gpumon.bench.worker.session import WorkerSession

    bare = BareLoop("cuda" if gpu else "cpu", result["variant"], size)
    seconds = [0.0, 0.0]

    class Turns:
        def send(self, report):
            if isinstance(report, Timed) and not report.from_rest:
                seconds[0] += report.seconds
                seconds[1] += bare.seconds_for(round(report.work / bare.work))

        def receive(self):
            return Go()

    target = Setup(gpu and GpuSpec("gpu0", gpu["uuid"]), os.cpu_count(), 2**33)
    module = gemm if result["benchmark"] == "gemm" else bandwidth
    job = BenchJob(result["benchmark"], result["variant"], dict(result["parameters"]), iterations)
    module.run(WorkerSession(Turns(), target), job)
    return 100 * (seconds[1] / seconds[0] - 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--bare", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.bare:
        loop = BareLoop(*arguments.bare[:2], int(arguments.bare[2]))
        print(loop.work * loop.calls_a_second / loop.seconds_for(loop.calls_a_second))
        return
    gpu = next(iter(gpumon_json("status")["gpus"]), None)
    where = ["--gpus", gpu["uuid"]] if gpu else ["--device", "cpu"]
    if gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu["uuid"]
    measured = []
    for words in (["gemm"], ["bandwidth", "--pattern", "copy"]):
        gaps = []
        for _ in range(arguments.rounds):
            (result,) = gpumon_json("bench", *words, *where)["results"]
            size = result["parameters"].get("size") or result["parameters"]["buffer_bytes"]
            bare = ["--bare", "cuda" if gpu else "cpu", result["variant"], str(size)]
            output = subprocess.check_output([sys.executable, "-m", __spec__.name, *bare])
            gaps.append(100 * (result["mean"] * _SCALES[result["unit"]] / float(output) - 1))
        measured.append((result, size, gaps))
    # Last, since this process then stays on the GPU, and would make it busy.
    for result, size, gaps in measured:
        print(
            f"{result['name']}, {result['benchmark']} {result['variant']}: "
            f"{interleaved(gpu, result, size):+.1f}% interleaved; as processes, median "
            f"{statistics.median(gaps):+.1f}% of {len(gaps)} pairs, "
            f"from {min(gaps):+.1f}% to {max(gaps):+.1f}%"
        )


if __name__ == "__main__":
    main()
