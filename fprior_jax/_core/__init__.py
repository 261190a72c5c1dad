"""What every other module builds on: pytrees, checks of settings, and numerics."""
