"""An immutable dict. Unlike `types.MappingProxyType`, it can be pickled and serialised as JSON."""

from typing import Any, NoReturn, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class FrozenDict(dict[Key, Value]):
    __slots__ = ()

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)

    def _reject_change(self, *_arguments: Any, **_keywords: Any) -> NoReturn:
        raise TypeError("This mapping is immutable. Copy it with dict() to change it.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _reject_change
