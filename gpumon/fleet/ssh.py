"""The ssh command lines that reach gpumon on a node."""

import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from gpumon.errors import GpumonError
from gpumon.fleet import parent_watch

NOT_FOUND, SSH_FAILED = 127, 255

_OPTIONS = (
    "-oConnectTimeout=15",
    # A node that loses power closes no connection.
    "-oServerAliveInterval=5",
    "-oServerAliveCountMax=4",
    # Settings meant for a login would replace the command, or open ports once for each node.
    "-oRemoteCommand=none",
    "-oClearAllForwardings=yes",
)
# Ctrl+C is gpumon's to act on, as ssh must live to carry the last results. BatchMode does not
# reach a jump host's ssh, so its questions go to a program that declines, not to the screen.
_UNATTENDED = 'trap "" INT; export SSH_ASKPASS=false SSH_ASKPASS_REQUIRE=force; exec ssh "$@"'


@dataclass(frozen=True)
class SshAccess:
    """The user's settings for reaching the nodes through ssh."""

    gpumon: str | None = None
    ssh_config: str | None = None
    fanout: int = 64
    timeout: float | None = None

    def options(self) -> list[str]:
        return [*(["-F", self.ssh_config] if self.ssh_config else []), *_OPTIONS]

    def unattended_program(self) -> list[str]:
        """Return the start of an ssh command line that asks no questions and ignores Ctrl+C."""
        return ["sh", "-c", _UNATTENDED, "ssh", "-T", *self.options()]

    def unattended_command(self, words: Sequence[str]) -> str:
        """Return a shell command that prints gpumon's version, then runs it until ssh ends."""
        greet = f'"$g" --version </dev/null || exit; export {parent_watch.VARIABLE}=1; '
        return self._command(greet, words)

    def interactive(self, node: str, words: Sequence[str], ascii_only: bool) -> list[str]:
        """Return the ssh command line that runs gpumon on a node with a terminal."""
        # It is this terminal that shows it, and many an sshd drops the client's locale.
        locale = "" if ascii_only else "export LC_ALL=C.UTF-8; "
        command = self._command(locale, [*words, "--ascii"] if ascii_only else words)
        return ["ssh", "-t", *self.options(), "--", node, command]

    def _command(self, before: str, words: Sequence[str]) -> str:
        """Return a command for any login shell, even csh or fish, that runs gpumon through sh.

        The path and the words are that script's arguments, and never part of its text.
        """
        # A shell that runs one command seldom reads the file that puts pipx's folder on PATH.
        find = "g=$1; shift; PATH=$PATH:$HOME/.local/bin; "
        if self.gpumon:
            find += '[ -d "$g" ] && [ -x "$g/bin/gpumon" ] && g=$g/bin/gpumon; '
        find += f'command -v "$g" >/dev/null || exit {NOT_FOUND}; '
        script = f'{find}{before}exec "$g" "$@"'
        return shlex.join(["exec", "sh", "-c", script, "sh", self._path(), *words])

    def _path(self) -> str:
        path = self.gpumon or "gpumon"
        # The command starts in the home folder.
        return f"./{path.removeprefix('~/')}" if path.startswith(("~/", "-")) else path


def require_client() -> None:
    if not (shutil.which("ssh") and shutil.which("sh")):
        raise GpumonError("--hosts needs OpenSSH's ssh. On Debian: apt install openssh-client.")
