"""The stage that holds each culprit back on the bad end, until all passes that did at the good end."""
