"""`gpumon setup` and bursts as the light install has them, with an index that is a folder."""

import json
import os
import platform
import signal
import subprocess
import sys
import zipfile
from contextlib import suppress

import psutil
import pytest

from gpumon.bench.interpreters.hardware import CardModel, Hardware
from gpumon.bench.interpreters.install import install
from gpumon.bench.interpreters.offers import offer_for
from gpumon.cli.main import main
from gpumon.errors import GpumonError
from tests.bench.environments import BROKEN, PACKAGES, Environment, torch_files
from tests.terminal import Terminal
from tests.waiting import eventually, is_gone

# On a disk that has room for a real torch.
START = (
    "import shutil, sys, types; shutil.disk_usage = lambda path: types.SimpleNamespace(free=1e12); "
    "from gpumon.cli.main import main; sys.exit(main())"
)


class Lite:
    def __init__(self, folder):
        self.python = Environment(folder / "lite").with_gpumon().python
        self.folder, self.installs = folder, folder / "data/gpumon/torch"

    def words(self, *words):
        return [self.python, "-c", START, *words]

    def run(self, *words):
        done = subprocess.run(self.words(*words), capture_output=True, text=True, input="y")
        assert "Traceback" not in done.stderr
        return done

    def uv(self, script):
        """An installer that does what it is told here."""
        (self.folder / "uv").write_text(f"#!/bin/sh\nPATH={os.defpath}\n{script}\n")
        (self.folder / "uv").chmod(0o755)

    @property
    def left(self):
        return [each.name for each in self.installs.glob("*") if each.name != ".lock"]


@pytest.fixture
def lite(machine, tmp_path, monkeypatch):
    machine("h100")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/setsid").symlink_to("/usr/bin/setsid")
    for name in [name for name in os.environ if name.startswith(("PIP_", "VIRTUAL", "CONDA"))]:
        monkeypatch.delenv(name)
    settings = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path}
    for name, value in {**settings, "PATH": tmp_path / "bin", "UV": tmp_path / "uv"}.items():
        monkeypatch.setenv(name, str(value))
    return Lite(tmp_path)


def write_wheel(folder, name, version, files):
    about = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in {
            **files,
            f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{about}/RECORD": "",
        }.items():
            wheel.writestr(path, text)


def test_without_uv_pip_installs_it_in_place_of_a_damaged_one(lite, tmp_path, monkeypatch):
    write_wheel(tmp_path, "torch", "2.13.0", torch_files())
    write_wheel(tmp_path, "numpy", "2.0", {})
    # A Python that links pip into a new environment, since ensurepip takes six seconds.
    (quick := tmp_path / "quick").write_text(
        f'#!/bin/sh\n{sys.executable} "$@" --without-pip\n'
        f'/bin/ln -s {PACKAGES}/pip "$4"/lib/python*/site-packages\n'
    )
    quick.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(quick))
    (lite.installs / "2.13.0/damaged").mkdir(parents=True)
    install(offer_for(Hardware())._replace(download_bytes=1), Hardware())
    assert lite.left == ["2.13.0"] and not (lite.installs / "2.13.0/damaged").exists()
    subprocess.run([lite.installs / "2.13.0/bin/python", "-c", "import torch"], check=True)


def test_it_asks_installs_and_bursts_then_use_that(lite, tmp_path):
    built = Environment(tmp_path / "built").with_torch(version="2.13.0", cuda="13.0")
    lite.uv(f"echo Downloading; cp -r {built.folder}/lib new")
    with Terminal(lite.words("setup"), (250, 50)) as terminal:
        terminal.wait_for("Install it? [y/N]")
        assert "GB to download" in terminal.text and not lite.installs.exists()
        terminal.press("y", "enter")
        assert terminal.exit_code(120) == 0
        assert "Downloading" in terminal.text
    assert lite.left == ["2.13.0"]
    done = lite.run("bench", "gemm", "--list", "--json")
    python = lite.installs / "2.13.0/bin/python"
    assert done.stderr == f"gpumon: Using torch 2.13.0 (CUDA 13.0) of {python}.\n"
    assert json.loads(done.stdout)["benchmarks"][0]["can_run"]


def test_without_a_terminal_it_only_reports(lite):
    done = lite.run("setup", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["kind"], report["python"]) == (1, "setup", None)
    assert [each["cause"] for each in report["candidates"]] == ["torch_missing"]
    assert report["cards"][0]["compute_capability"] == [9, 0]
    assert report["offer"]["cuda"] == "13.0" and not report["installed"]
    assert "--yes" in done.stderr and not lite.installs.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_install_that_is_cut_short_leaves_nothing(lite, tmp_path, number):
    lite.uv(f"touch $TMPDIR/half; sleep 600 & touch {tmp_path}/begun; wait")
    with Terminal(lite.words("setup", "--yes")) as terminal:
        eventually((tmp_path / "begun").exists)
        with pytest.raises(GpumonError, match="Another `gpumon setup`"):
            install(offer_for(Hardware()), Hardware())
        started = psutil.Process(terminal.process.pid).children(recursive=True)
        assert lite.left == [".draft"]
        terminal.process.send_signal(number)
        assert terminal.exit_code() == (130 if number == signal.SIGINT else -number)
    eventually(lambda: all(map(is_gone, started)))
    assert not lite.left


def test_an_install_that_fails_leaves_nothing(lite, tmp_path):
    broken = Environment(tmp_path / "broken").with_torch(BROKEN)
    for script, size, said in [
        ("exit 0", 10**18, "GB free"),
        ("exit 2", 1, "uv could not install"),
        (f"cp -r {broken.folder}/lib new", 1, "not kept. torch would not load: libcudnn"),
    ]:
        lite.uv(script)
        with pytest.raises(GpumonError, match=said):
            install(offer_for(Hardware())._replace(download_bytes=size), Hardware())
        assert not lite.left


@pytest.mark.parametrize(
    ("processor", "capability", "cuda", "version"),
    [
        ("x86_64", (9, 0), "13.0", "2.13.0"),
        ("x86_64", (7, 0), "13.0", "2.10.0"),
        ("x86_64", (12, 0), "12.8", "2.10.0"),
        ("x86_64", (9, 0), "12.4", "2.6.0"),
        ("x86_64", (8, 0), "12.2", "2.6.0"),
        ("x86_64", (6, 0), "13.0", "2.6.0"),
        ("x86_64", (7, 5), "11.4", None),
        ("aarch64", (12, 1), "13.0", "2.13.0"),
        ("aarch64", (9, 0), "12.8", None),
    ],
)
def test_the_offer_fits_the_card_and_the_driver(monkeypatch, processor, capability, cuda, version):
    monkeypatch.setattr(platform, "machine", lambda: processor)
    monkeypatch.setattr("sys.version_info", (3, 12))
    offer = offer_for(Hardware((CardModel("card", "cuda", capability),), "driver", cuda))
    assert (offer and offer.torch.version) == version


@pytest.mark.parametrize("path", ["x" * 300, "~nosuchuser/x", "/bad", ""])
@pytest.mark.parametrize(("command", "code"), [("bench", 2), ("check", 3)])
def test_a_python_that_cannot_be_is_refused_in_words(capsys, command, code, path):
    assert main([command, "--python", path]) == code
    assert "neither a program nor an environment" in capsys.readouterr().err


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_an_interpreter_that_hangs_at_its_start_ends_with_setup(lite, monkeypatch, number):
    hanging = Environment(lite.folder / "hanging")
    (hanging.packages / "hang.pth").write_text("import time; time.sleep(600)")
    monkeypatch.setenv("VIRTUAL_ENV", str(hanging.folder))
    with subprocess.Popen(lite.words("setup")) as setup:

        def guarded_probes():
            with suppress(psutil.Error):
                lines = {c.pid: c.cmdline() for c in psutil.Process(setup.pid).children()}
                probes = [pid for pid, line in lines.items() if hanging.python in line]
                return [pid for pid in probes if any(str(pid) in line for line in lines.values())]

        (probe,) = map(psutil.Process, eventually(guarded_probes))
        setup.send_signal(number)
    eventually(lambda: is_gone(probe))
