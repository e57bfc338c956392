"""The Grafana dashboard and the Prometheus alert rules, as package data."""
