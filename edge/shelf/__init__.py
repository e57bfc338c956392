"""The shelf monitor: detects, tracks and grades the caps in periodic images of a bed."""
