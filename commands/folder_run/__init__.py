"""Runs an operator on files and folders, for `clspool run`. docs/command-line.md describes what it stores."""
