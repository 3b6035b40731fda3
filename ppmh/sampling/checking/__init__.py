"""The parts of `check_proposal`."""
