"""Summing up the samples from just before a command starts until just after it ends."""

import threading

from gpumon.diagnosis.achieved import stored_calibrations
from gpumon.diagnosis.timeline import RunDiagnosis
from gpumon.recording import lines
from gpumon.recording.digest import Digester
from gpumon.recording.recorder import Recorder
from gpumon.recording.summary import Summary
from gpumon.telemetry.readings import Snapshot
from gpumon.telemetry.sampler import Sampler

_SAMPLES_A_DIGEST = 300
_SAMPLE_SECONDS = 5


class JobWatch:
    def __init__(self, sampler: Sampler, recorder: Recorder | None) -> None:
        self._sampler = sampler
        self._recorder = recorder
        self._digester = Digester()
        self._summary = Summary()
        self._diagnosis = RunDiagnosis(
            stored_calibrations(sampler.latest.gpus if sampler.latest else ())
        )
        self._sampled = threading.Condition()
        self._finished = False

    def start(self) -> None:
        """The sampler's latest snapshot is the first."""
        if self._sampler.latest:
            self._add(self._sampler.latest)
        self._sampler.listen(self._add)
        self._sampler.start()

    def _add(self, snapshot: Snapshot) -> None:
        with self._sampled:
            if self._finished:
                return
            if self._recorder:
                self._recorder.add(snapshot)
            self._diagnosis.add(snapshot)
            # By way of its line, so that a replay gives the same figures to the last digit.
            if sample := lines.read_line(lines.snapshot_line(snapshot, self._sampler.interval)):
                self._digester.add(sample)
            if len(self._digester.samples) >= _SAMPLES_A_DIGEST:
                self._summary.add(self._digester.take())
            self._summary.problems = list(snapshot.problems)
            self._sampled.notify_all()

    def finish(self) -> Summary:
        with self._sampled, self._sampler.quickened():
            self._sampled.wait(_SAMPLE_SECONDS)
            self._finished = True
        if self._digester.samples:
            self._summary.add(self._digester.take())
        self._summary.diagnoses = self._diagnosis.finish()
        return self._summary
