import codecs
import os
from pathlib import Path

import pytest

from gpumon.settings import Settings, SettingsFile
from tests.conftest import GPUMON
from tests.terminal import Terminal

WRITTEN = '# Mine.\ntheme = "light"  # for the beamer\ngraphs = ["power", "host_cpu"]\n'


@pytest.fixture
def path():
    path = Path(os.environ["XDG_CONFIG_HOME"], "gpumon", "config.toml")
    path.parent.mkdir(parents=True)
    return path


def saved(path, name, value):
    settings = SettingsFile(path)
    settings.save(name, value)
    settings.close()
    return settings


@pytest.mark.parametrize("start", [b"", codecs.BOM_UTF8])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_saving_keeps_the_comments_and_the_other_settings(path, start, newline):
    path.write_bytes(start + WRITTEN.replace("\n", newline).encode())
    assert saved(path, "theme", "dark").values == Settings("light", graphs=("power", "host_cpu"))
    assert path.read_text() == WRITTEN.replace("light", "dark")


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('theem = "dark"', "'theem'. Did you mean 'theme'?"),
        ("theme = [1]", "'theme' has the unknown value [1]. Choose from dark, light."),
        ('graphs = ["pwer"]', "'graphs' names the unknown series 'pwer'. Did you mean 'power'?"),
        ('graphs = "power"', "'graphs' must be a list"),
    ],
)
def test_a_bad_setting_is_named_and_the_others_still_apply(path, line, problem):
    path.write_text(f"interval = 2\n{line}\n")
    settings = SettingsFile(path)
    assert settings.values == Settings(interval=2) and problem in settings.problems[0]


@pytest.mark.parametrize("value", ["nan", "true", "0", '"1"'])
def test_an_interval_must_be_a_number_in_range(path, value):
    path.write_text(f"interval = {value}")
    assert "'interval' must be a number of seconds" in SettingsFile(path).problems[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"theme = dark", "line 1"), (WRITTEN.encode("utf-16"), "UTF-8"), (b"#" * 70_000, "64 KiB")],
    ids=["malformed", "UTF-16", "huge"],
)
def test_a_file_that_cannot_be_read_is_named_and_never_overwritten(path, content, cause):
    path.write_bytes(content)
    (problem,) = saved(path, "theme", "dark").problems
    assert str(path) in problem and cause in problem and path.read_bytes() == content


def test_a_home_that_cannot_be_written_is_no_error():
    assert saved(Path("/proc/nobody/config.toml"), "theme", "dark").problems == []


def test_the_theme_and_the_graphs_are_remembered(path):
    path.write_text("intervall = 2\n")
    with Terminal([*GPUMON, "--demo"], (120, 36)) as terminal:
        terminal.wait_for("'intervall'")
        terminal.press("t", "s")
        terminal.wait_for("Space chooses")
        terminal.press("space", "end", "space")
        terminal.wait_for("╭ Infini")
        terminal.press("q")
        assert terminal.exit_code() == 0
    assert SettingsFile(path).values == Settings(
        "light", None, ("memory", "power", "infiniband_rx")
    )
    with Terminal([*GPUMON, "--demo"], (120, 36)) as terminal:
        terminal.wait_for(lambda text: "InfiniBand in" in text and "q Quit" in text)
        assert "GPU 0 util" not in terminal.text and terminal.screen.buffer[20][60].bg == "ffffff"
