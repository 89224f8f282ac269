"""The stage that runs instruments on a failure that has no passing side."""
