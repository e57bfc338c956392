"""Latency, memory and energy measurement with the production stage timers (`edge bench`)."""
