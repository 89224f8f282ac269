"""The last stage: the cause of a failure that has no passing side, concluded from all the stages."""
