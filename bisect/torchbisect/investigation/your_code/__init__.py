"""The stage that names the user's own failing line, and what to change there."""
