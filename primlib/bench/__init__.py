"""The benchdnn-style tool: its grammar, data, comparison, timing and reports."""
