"""A Modbus TCP server over `LineService`. docs/integration.md has the register map."""
