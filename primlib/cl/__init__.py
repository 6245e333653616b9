"""The OpenCL back end: a runtime, and one folder of planners and templates for each primitive."""
