"""Every flag that takes a path says what is wrong with a bad one."""

import os
import shutil

import pytest

from gpumon.cli.main import main

TAKERS = [
    "status --hosts n1 --ssh-config",
    "replay",
    "compare",
    "log --demo --count 1 --output",
    "check --demo --reference",
    "check --demo --passive --output",
    "bench cpu-single --demo --output",
    "bench disk-write --directory",
]
BAD = {
    "too long": "x" * 300 + ".json",
    "unknown user": "~nosuchuser/x.json",
    "loop": "loop.json",
    "through a loop": "loop.json/x.json",
    "no permission": "locked/x.json",
    "deleted folder": "x.json",
}


@pytest.mark.parametrize("fault", BAD)
@pytest.mark.parametrize("taker", TAKERS)
def test_a_bad_path_is_named_and_nothing_is_replaced(tmp_path, monkeypatch, capsys, taker, fault):
    monkeypatch.setattr("gpumon.fleet.ssh.require_client", lambda: None)
    monkeypatch.setattr(
        "gpumon.fleet.session.run_sessions", lambda *_: pytest.fail("ssh was reached")
    )
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    if fault == "deleted folder":
        shutil.rmtree(folder)
    else:
        (folder / "loop.json").symlink_to("loop.json")
        (folder / "locked").mkdir(mode=0)
        if fault == "no permission" and os.access("locked", os.X_OK):
            pytest.skip("root may go anywhere")
    assert main([*taker.split(), BAD[fault]]) != 0
    printed = capsys.readouterr()
    assert BAD[fault] in printed.err and "itself failed" not in printed.err
    assert printed.out == ""
    assert fault == "deleted folder" or (folder / "loop.json").is_symlink()
