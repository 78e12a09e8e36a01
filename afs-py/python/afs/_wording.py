"""The native module's errors, with keywords and functions in place of flags and commands."""

import re

from afs import _errors

_SAME_NAME = """accept after against allow-blocking allow-definitions allow-other-database benchmark blackboard db
    dry-run engine estimate-only fork fork-create fork-db fork-delete fork-from fork-server fork-timeout format
    keep-values kinds max-forks max-tokens measure only only-these-values params resume role schema size-limit
    statement-timeout storage-budget time-budget top upgrade-to wait workload yes"""
_KEYWORDS = {flag: flag.replace("-", "_") for flag in _SAME_NAME.split()} | {
    "param": "params",
    "proposal": "proposals",
    "replica": "replicas",
    "set": "settings",
    "with": "with_settings",
}
_SWITCHES = re.compile("allow-.*|dry-run|estimate-only|measure|only-these-values|resume|yes")
_FUNCTIONS = {
    "forks clean": "afs.clean_forks",
    "blackboard check": "Blackboard.check",
    "blackboard import": "Blackboard.import_files",
}
# A flag may come with one of its values, or with a placeholder for one.
_FLAG = re.compile(
    r"(?<![\w-])--(?P<flag>[a-z]+(?:-[a-z]+)*)\b"
    r"(?:(?<=--fork) (?P<method>template|copy|existing|command|tiger)\b"
    r"|(?:(?<=--kinds)|(?<=--fork-from)) (?P<value>[a-z]+[_,-][a-z_,]*[a-z])"
    r"| (?:URL|CMD|VERSION|FILE(?:\.json)?|NAME=VALUE)\b)?"
)
_COMMAND = re.compile(r"`afs (forks clean|blackboard \w+|\w+)([^`]*)`")


def exception(kind: str, message: str, hint: str | None, sqlstate: str | None) -> _errors.AfsError:
    """An exception of the class of this name."""
    # A server's message may quote the user's SQL, where two hyphens begin a comment.
    cause, separator, advice = message.partition("\nhint: ")
    error: _errors.AfsError = getattr(_errors, kind)(
        (cause if sqlstate else in_python(cause)) + separator + in_python(advice)
    )
    error.hint, error.sqlstate = hint and in_python(hint), sqlstate
    return error


def in_python(text: str) -> str:
    return _FLAG.sub(_keyword, _COMMAND.sub(_call, text.replace("--emit", "afs.emit()")))


def _call(command: re.Match[str]) -> str:
    name = _FUNCTIONS.get(command[1], f"afs.{command[1]}")
    return f"`{name}({command[2].replace('--json', '').strip()})`"


def _keyword(match: re.Match[str]) -> str:
    if (keyword := _KEYWORDS.get(match["flag"])) is None:
        return match[0]
    if value := match["method"] or match["value"]:
        return f'{keyword}="{value}"'
    return f"{keyword}=True" if _SWITCHES.fullmatch(match["flag"]) else f"{keyword}="
