"""Config files: YAML parsed into frozen models, with all problems reported together."""
