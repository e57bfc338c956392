"""An MQTT client over `LineService` and the journal. docs/integration.md lists the topics."""
