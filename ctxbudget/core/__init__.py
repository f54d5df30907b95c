"""The frozen types that every layer shares, errors, markers and small utilities."""
