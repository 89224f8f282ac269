"""The base files: the small Linux system that every sandbox shows its trials."""
