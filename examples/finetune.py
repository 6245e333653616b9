"""Fine-tune a pretrained language model on a text file, on the PyTorch device "primlib", and let it write.

python examples/finetune.py docs/concepts.md --prompt "A primitive"
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import primlib.interop.torch

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("text", type=Path, help="a file in UTF-8")
parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on Hugging Face, or a folder")
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--batch", type=int, default=4)
parser.add_argument("--length", type=int, default=128, help="the tokens of each sample")
parser.add_argument("--rate", type=float, default=1e-4)
parser.add_argument("--prompt", default="The")
parser.add_argument("--save", type=Path, help="a folder for the tuned model")
options = parser.parse_args()
try:
    text = options.text.read_text(encoding="utf-8-sig")
except (OSError, UnicodeDecodeError) as error:
    parser.error(f"cannot read {options.text}: {error}")

device = primlib.interop.torch.register()  # nothing below knows of primlib
tokenizer = AutoTokenizer.from_pretrained(options.model)
tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
if len(tokens) < options.length:
    parser.error(f"{options.text} has {len(tokens)} tokens; it needs at least --length, which is {options.length}")
samples = tokens.unfold(0, options.length, 1)

torch.manual_seed(0)
# The Hub's kernels are for other devices, and transformers refuses a device that has none.
model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32, use_kernels=False)
model.to(device).train()
optimizer = torch.optim.AdamW(model.parameters(), options.rate, fused=True)
for step in range(1, options.steps + 1):
    batch = samples[torch.randint(len(samples), [options.batch])].to(device)
    loss = model(batch, labels=batch, use_cache=False).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {loss.item():.4f}", flush=True)

prompt = tokenizer(options.prompt, return_tensors="pt").to(device)
written = model.eval().generate(**prompt, max_new_tokens=24, do_sample=True, pad_token_id=tokenizer.eos_token_id)
print(tokenizer.decode(written[0]))
if options.save:
    model.save_pretrained(options.save)
    tokenizer.save_pretrained(options.save)
