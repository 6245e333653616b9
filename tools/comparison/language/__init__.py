"""SmolLM2-135M-Instruct against llama.cpp and ONNX Runtime. `suites/language.py` has the timed contests."""
