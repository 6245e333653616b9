"""The code behind tools/gpu-report, tools/gpu-offline and tools/toolchains."""
