"""The `edge` command and the offline tools that it runs."""
