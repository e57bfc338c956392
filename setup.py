"""Stops a build with a setuptools that ignores pyproject.toml, which would install an empty UNKNOWN-0.0.0."""

import setuptools

# In a --system-site-packages environment, pip 22.0 (Ubuntu 22.04) builds with the system's setuptools 59.
if int(setuptools.__version__.split(".")[0]) < 68:
    raise SystemExit(f"setuptools {setuptools.__version__} is too old. Run `pip install --upgrade pip`, then retry.")

setuptools.setup()
