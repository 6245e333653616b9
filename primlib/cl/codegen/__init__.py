"""From a launch to OpenCL C: the templates' frame, loads and stores, epilogues and formulas."""
