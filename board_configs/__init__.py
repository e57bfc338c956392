"""The bundled configs, which `edge init` copies."""
