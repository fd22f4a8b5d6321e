"""The command's tools as functions."""
