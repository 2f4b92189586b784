"""Names from typing, for the modules that a passing hook imports.

The real module, and its checks of each field of a NamedTuple, would be a seventh of that hook's time.
"""

from collections import namedtuple
from collections.abc import Callable

__all__ = ["TYPE_CHECKING", "Any", "Callable", "NamedTuple", "TypeVar", "cast"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NamedTuple, TypeVar, cast
else:
    Any, TypeVar = object, str

    def cast(_, value):
        return value

    class _Record(type):
        def __new__(cls, name, bases, body):
            if not bases:
                return super().__new__(cls, name, bases, body)
            fields = body["__annotations__"]
            record = namedtuple(name, fields, defaults=[body[field] for field in fields if field in body])
            for key in body.keys() - fields.keys():
                setattr(record, key, body[key])
            return record

    class NamedTuple(metaclass=_Record):
        pass
