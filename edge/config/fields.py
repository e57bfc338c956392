"""Field types and the base class of the config sections."""

import re
import unicodedata
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _convert_to_lowercase(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _wrap_scalar(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _normalize_unicode(value: Any) -> Any:
    """Return text in NFC, because macOS may store accents as combining characters."""
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


def _reject_decimal_commas(values: Any) -> Any:
    """Reject a list that results from decimal commas: YAML parses [-0,18] as -0 and 18."""
    are_integers = isinstance(values, list) and all(re.fullmatch(r"[-+]?\d+", str(value)) for value in values)
    if are_integers and any(isinstance(value, str) and value.strip("-+0") for value in values[1:]):
        raise ValueError("these are whole numbers. Write decimals with a point, not a comma")
    return values


CaseInsensitive = BeforeValidator(_convert_to_lowercase)
Positive = Annotated[float, Field(gt=0, le=1e6)]
NonNegative = Annotated[float, Field(ge=0, le=1e6)]
SidePx = Annotated[int, Field(ge=32, le=16384)]
Name = Annotated[str, Field(min_length=1, max_length=80), BeforeValidator(_normalize_unicode)]
RejectDecimalCommas = BeforeValidator(_reject_decimal_commas)
ScalarAsList = BeforeValidator(_wrap_scalar)
Names = Annotated[tuple[Name, ...], ScalarAsList]
HeaderPin = int


class ConfigSection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
