"""The code behind tools/gpu-report and tools/gpu-offline."""
