"""Speak sentences with one of piper's voices, into a WAV file.

    python examples/speak.py "Hello, world." "A second sentence of another length compiles nothing."
    python examples/speak.py --voice=path/to/voice.onnx --output=hello.wav "Hello."

It needs the program espeak-ng, which turns text into phonemes, and the packages onnx and huggingface_hub.
"""

import argparse
import json
import re
import subprocess
import time
import unicodedata
import wave
from pathlib import Path

import numpy as np

import primlib as pl
from primlib.interop.onnx import load

VOICES = "rhasspy/piper-voices"
DEFAULT_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
START, END, GAP = "^", "$", "_"  # the symbols that piper puts around a sentence, and after each phoneme
PAUSE = 0.2  # seconds after each sentence


def voice_files(path):
    """The voice's model, and its configuration, which lies beside that."""
    if path is not None:
        return path, Path(f"{path}.json")
    from huggingface_hub import hf_hub_download

    return [Path(hf_hub_download(VOICES, name)) for name in (DEFAULT_VOICE, f"{DEFAULT_VOICE}.json")]


def phonemes_of(sentence, language):
    """The sentence in the phonetic alphabet. espeak-ng drops punctuation, so it gets one clause at a time."""
    spoken = []
    for clause, mark in re.findall(r"(.+?)([,;:.!?]+(?=\s|$)|$)", " ".join(sentence.split())):
        command = ["espeak-ng", "-q", "--ipa", "-b", "1", "-v", language, "--stdin"]
        result = subprocess.run(command, input=clause, capture_output=True, encoding="utf-8", check=True)
        spoken.append(" ".join(result.stdout.split()) + mark[:1])
    return unicodedata.normalize("NFD", " ".join(spoken))


def inputs_for(phonemes, config):
    numbers = config["phoneme_id_map"]
    symbols = [START, GAP]
    for phoneme in phonemes:
        if phoneme in numbers:
            symbols += [phoneme, GAP]
    ids = [number for symbol in [*symbols, END] for number in numbers[symbol]]
    scales = [config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    inputs = {"input": [ids], "input_lengths": [len(ids)], "scales": scales}
    return inputs | {"sid": [0]} if config["num_speakers"] > 1 else inputs


def write_wav(path, samples, rate):
    with wave.open(str(path), "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(2)
        file.setframerate(rate)
        file.writeframes(np.rint(samples.clip(-1, 1) * 32767).astype("<i2").tobytes())


def speak(sentences, voice, output):
    model_path, config_path = voice_files(voice)
    config = json.loads(config_path.read_text("utf-8-sig"))
    rate = config["audio"]["sample_rate"]
    phonemes = [phonemes_of(sentence, config["espeak"]["voice"]) for sentence in sentences]
    model = load(model_path, dims={"batch_size": 1})
    parts = []
    for spoken in phonemes:
        started = time.perf_counter()
        samples = model.run(inputs_for(spoken, config))["output"].ravel()
        print(f"{spoken}\n  {len(samples) / rate:.2f} s of speech in {time.perf_counter() - started:.2f} s")
        parts += [samples, np.zeros(int(PAUSE * rate))]
    write_wav(output, np.concatenate(parts), rate)
    print(f"wrote {output}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--voice", type=Path, help="a voice's .onnx file, beside its .onnx.json (default: ljspeech)")
    parser.add_argument("--output", type=Path, default="speech.wav")
    options = parser.parse_args()
    try:
        speak(options.sentences, options.voice, options.output)
    except subprocess.CalledProcessError as error:
        parser.error(f"espeak-ng failed: {error.stderr.strip()}")
    except (OSError, json.JSONDecodeError, pl.Error) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
