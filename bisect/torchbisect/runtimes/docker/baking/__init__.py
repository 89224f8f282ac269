"""Self-contained images: baked from the store, or built by Docker alone from a context."""
