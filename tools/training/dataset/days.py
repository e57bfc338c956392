"""Parsing of capture dates from text. File timestamps are not used, because copying and unzipping reset them."""

import re
from contextlib import suppress
from datetime import date

# Year-first dates only, since 02-11-2025 is ambiguous. A time may follow without a separator.
_DATE_PATTERN = re.compile(r"(?<!\d)(20\d\d)([-_.: ]?)(\d\d)\2(\d\d)(?=\D|$|\d{4}(?:\d\d|\d{5})?(?!\d))")
_ROBOFLOW_HASH = re.compile(r"\.rf\.\w+")


def parse_date(text: str) -> date | None:
    for year, _, month, day in _DATE_PATTERN.findall(_ROBOFLOW_HASH.sub("", text)):
        with suppress(ValueError):
            return date(int(year), int(month), int(day))
    return None
