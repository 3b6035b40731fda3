"""Draws as inference data, their diagnostics, and CSV files."""
