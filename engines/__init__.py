"""The bundled model and the network definitions."""
