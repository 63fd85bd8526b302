"""Files in, files out: the work behind `clspool run`. docs/command-line.md describes what it stores."""
