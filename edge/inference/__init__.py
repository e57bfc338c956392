"""Neural network inference: model metadata, scale planning, output decoding and backends."""
