"""Normalisation of file names that a labelling tool has encoded, sanitised or prefixed."""

import re
import unicodedata
from urllib.parse import parse_qs, unquote, urlsplit

from .days import parse_date

# Label Studio prefixes an uploaded file with a UUID or its first 8 digits, and a downloaded one with a hash.
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})?(?:-|__)")


def casefold_name(name: object) -> str:
    return unicodedata.normalize("NFC", str(name)).casefold()


def parse_image_url(url: str) -> str:
    """Return the path in an image's URL, such as /data/local-files/?d=a.jpg or a signed cloud storage URL."""
    if "?" not in url:
        return url
    parts = urlsplit(url)
    return parse_qs(parts.query.replace("+", "%2B")).get("d", [parts.path])[0]


def sanitize_stem(stem: str) -> str:
    """Return `stem` as a web server stores it: percent-decoded, with underscores for spaces and no punctuation."""
    return re.sub(r"[^-\w.]", "", casefold_name(unquote(stem)).strip().replace(" ", "_"))


def list_sanitized_stems(stem: str) -> list[str]:
    """Return the sanitised stems that an image may have if a label calls it `stem`, best first."""
    sanitized_stem = sanitize_stem(stem)
    prefix = _UPLOAD_PREFIX.match(sanitized_stem)
    if prefix is None or parse_date(prefix[0]):
        return [sanitized_stem]
    return [sanitized_stem, sanitized_stem[prefix.end() :]]
