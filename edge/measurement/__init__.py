"""Camera geometry and the measurement of detected items."""
