"""Locations in the checkout."""

from pathlib import Path

PROJECT_DIRECTORY = Path(__file__).resolve().parents[2]
FIXTURES_DIRECTORY = PROJECT_DIRECTORY / "tests" / "fixtures"
