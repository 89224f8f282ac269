"""The immutable values and the errors that all other parts of bisect share."""
