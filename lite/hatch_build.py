"""Builds the light distribution from the full one's source and metadata."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.core import ProjectMetadata
from hatchling.metadata.plugin.interface import MetadataHookInterface
from hatchling.plugin.manager import PluginManager

HERE = Path(__file__).resolve().parent
# An sdist cannot reach above itself, so it carries what it needs in this folder.
IN_SDIST = "full"
FULL = HERE / IN_SDIST if (HERE / "PKG-INFO").exists() else HERE.parent
# gpumon never imports numpy. It is there for torch, and would be half of this install. pystack
# would be another quarter, and only `log --` and `free --` use it.
LEFT_OUT = ("torch", "numpy", "pystack")


class Metadata(MetadataHookInterface):
    def update(self, metadata):
        full = ProjectMetadata(str(FULL), PluginManager())
        project = full.config["project"]
        copied = ("description", "license", "requires-python", "classifiers", "scripts")
        metadata.update({name: project[name] for name in copied}, version=full.version)
        metadata["readme"] = {"text": full.core.readme, "content-type": "text/markdown"}
        needed = full.core.dependencies_complex.items()
        metadata["dependencies"] = [text for text, each in needed if each.name not in LEFT_OUT]


class Source(BuildHookInterface):
    def initialize(self, version, build_data):
        if self.target_name == "sdist":
            for name in ("gpumon", "pyproject.toml", "README.md", "LICENSE"):
                build_data["force_include"][str(FULL / name)] = f"{IN_SDIST}/{name}"
        elif version != "editable":
            build_data["force_include"][str(FULL / "gpumon")] = "gpumon"
            build_data["extra_metadata"][str(FULL / "LICENSE")] = "LICENSE"
