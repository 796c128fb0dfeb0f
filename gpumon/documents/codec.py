"""Between values and JSON. Decoding is msgspec's, by the dataclasses' own fields.

Another release may have written a document: unknown fields are ignored and missing ones take their
defaults. A value of the wrong type is refused, and a reading that cannot be true is dropped.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from datetime import datetime, timezone
from functools import cache
from typing import Any, TypeVar, cast, get_args, get_origin

from gpumon.errors import GpumonError
from gpumon.strings import printable
from gpumon.telemetry.device import Device
from gpumon.telemetry.occupancy import with_use
from gpumon.telemetry.readings import Snapshot
from gpumon.telemetry.sensor import limits_of

SCHEMA = 1
_Value = TypeVar("_Value")
# Far above any figure, and far below where arithmetic on it overflows.
_LARGEST = 1e30


class DocumentError(GpumonError):
    """The message is a clause, for the caller to put after the file and line, or the node."""


class NewerSchemaError(DocumentError):
    pass


def timestamp(moment: datetime) -> str:
    return moment.astimezone(timezone.utc).isoformat(timespec="milliseconds")[:-6] + "Z"


def plain(value: Any) -> Any:
    """`value` in JSON's own types. NaN and the infinities become null."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, str):
        return str(value)  # msgspec refuses subclasses, such as `Device`
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if is_dataclass(value):
        public = (field.name for field in fields(value) if "internal" not in field.metadata)
        return {name: plain(getattr(value, name)) for name in public}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, datetime):
        return timestamp(value)
    # Known by their looks, since importing numpy or torch would take longer than the whole command.
    if (type(value).__module__, type(value).__name__) == ("torch", "dtype"):
        return str(value).removeprefix("torch.")
    if hasattr(value, "tolist"):
        listed = value.tolist()
        # numpy's longdouble has no counterpart in Python, and gives itself.
        return plain(float(listed) if type(listed) is type(value) else listed)
    raise TypeError(f"{type(value).__name__} has no JSON form")


def dumps(document: Mapping[str, Any]) -> str:
    try:
        return json.dumps(document, allow_nan=False)
    except (TypeError, ValueError):
        # Most documents are plain already, and are spared a second walk.
        return json.dumps(plain(document), allow_nan=False)


@cache
def _checks(kind: type) -> tuple[list[tuple[str, float, float]], list[str]]:
    """The limits of each of its numbers, and the fields that hold times or other dataclasses."""
    numbers, nested, limits = [], [], limits_of(kind)
    for each in fields(kind):
        if get_origin(each.type) is Mapping:
            continue
        inner = {each.type, *get_args(each.type)}
        inner.update(*map(get_args, list(inner)))
        is_number = inner & {int, float} and tuple not in map(get_origin, inner)
        if datetime in inner or any(map(is_dataclass, inner)):
            nested.append(each.name)
        elif each.name in limits or (is_number and not each.metadata):
            numbers.append((each.name, *limits.get(each.name, (-_LARGEST, _LARGEST))))
    return numbers, nested


def _checked(value: Any) -> Any:
    """With its times put in a zone and its impossible readings dropped. Nobody has it yet."""
    if isinstance(value, tuple):
        return tuple(map(_checked, value))
    if isinstance(value, datetime):
        # The years at either end cannot be moved to another time zone.
        if not 1900 < value.year < 9000:
            raise ValueError(f"the year {value.year} is out of range")
        return value if value.tzinfo else value.replace(tzinfo=timezone.utc)
    kind: type = type(value)
    numbers, nested = _checks(kind) if is_dataclass(kind) else ([], [])
    for name, low, high in numbers:
        if (number := getattr(value, name)) is not None and not low <= number <= high:
            if name not in limits_of(kind):
                raise ValueError(f"{name} is out of range")
            object.__setattr__(value, name, None)
    for name in nested:
        if item := getattr(value, name):
            object.__setattr__(value, name, _checked(item))
    return value


def parse(kind: type[_Value], value: Any) -> _Value:
    """The inverse of `plain`, for a dataclass such as `Result`."""
    import msgspec  # a command that only writes does without it

    try:
        return cast(_Value, _checked(msgspec.convert(value, kind, strict=False, dec_hook=_device)))
    except (ValueError, RecursionError) as error:
        raise DocumentError(f"it does not fit: {printable(str(error))[:160]}") from None


def _device(kind: type, value: Any) -> Device:
    return Device(value + "")  # a TypeError for anything but text


def check_schema(document: Any) -> None:
    schema = document.get("schema") if isinstance(document, dict) else None
    # Some JSON tools write every number with a point.
    if not isinstance(schema, int | float) or schema % 1 != 0:
        raise DocumentError("it is JSON, but not gpumon's")
    if schema > SCHEMA:
        raise NewerSchemaError(f"it has schema {schema}, and this gpumon reads up to {SCHEMA}")


def load_document(text: str | bytes) -> dict[str, Any]:
    """One JSON object, in a schema that this release knows."""
    try:
        document: dict[str, Any] = json.loads(text, parse_constant=lambda word: None)
    except (ValueError, RecursionError):
        raise DocumentError("it is not JSON") from None
    check_schema(document)
    return document


def parse_snapshot(document: Mapping[str, Any], instant: float | None = None) -> Snapshot:
    """From any document that holds a snapshot's fields. Its `instant` defaults to its time."""
    snapshot = parse(Snapshot, document)
    # The first release, and other tools' logs, do not say.
    gpus = tuple(gpu if gpu.use else with_use(gpu) for gpu in snapshot.gpus)
    instant = snapshot.time.timestamp() if instant is None else instant
    return replace(snapshot, gpus=gpus, instant=instant)
