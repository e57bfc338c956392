"""Golden tests of the interfaces and file formats of release 0.1.0. See README.md."""
