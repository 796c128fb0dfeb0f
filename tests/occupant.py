"""A live process for the stand-in driver to list."""

import subprocess
import sys
from contextlib import contextmanager

# In a container gpumon names only processes that have a GPU's device file mapped.
_CODE = (
    "import mmap,sys;f=open(sys.argv[-1],'r+b');m=mmap.mmap(f.fileno(),0);"
    "print(flush=True);sys.stdin.read()"
)


@contextmanager
def occupant(folder, *words):
    """Its command line is `train.py`, then `words`, then the path of a pretend device file."""
    device = folder / "dev" / "nvidia0"
    device.parent.mkdir(exist_ok=True)
    if not device.exists():
        device.write_bytes(b"x")
        (folder / "train.py").write_text(_CODE)
    process = subprocess.Popen(
        ["python", "-S", "train.py", *words, "dev/nvidia0"],
        executable=getattr(sys, "_base_executable", sys.executable),
        env={"PYTHONHOME": sys.base_prefix, "LD_LIBRARY_PATH": f"{sys.base_prefix}/lib"},
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    with process:
        process.stdout.readline()
        try:
            yield process
        finally:
            process.kill()
