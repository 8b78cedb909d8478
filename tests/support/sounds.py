"""Speech and other sounds for the tests, from espeak-ng and a real Piper voice."""

import functools
import io
import os
import re
import socket
import sys
from pathlib import Path

import httpx
import numpy
import piper
import soundfile
from harness import CACHE, machine_lock, program, table

TINY = "openai/whisper-tiny"
VOICE = "rhasspy/piper-voices/resolve/main/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def espeak_table(**fields):
    return table("[speech]", command=program("espeak-ng"), args=["--stdin", "--stdout"], **fields)


def voice_file():
    """Returns the path of the Piper voice, which is downloaded once for each machine."""
    hub = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
    with machine_lock("voice"):
        for path in [VOICE, f"{VOICE}.json"]:
            if not (file := CACHE / Path(path).name).exists():
                response = httpx.get(f"{hub}/{path}", follow_redirects=True, timeout=300)
                (partial := CACHE / "partial").write_bytes(response.raise_for_status().content)
                partial.rename(file)
    return str(CACHE / Path(VOICE).name)


def piper_table(**fields):
    """Configures Piper without noise, so that it says a text the same way every time."""
    args = ["-m", voice_file(), "-f", "-", "--noise-scale", "0", "--noise-w", "0"]
    return table(
        "[speech]", command=str(Path(sys.executable).parent / "piper"), args=args, **fields
    )


@functools.cache
def voice():
    return piper.PiperVoice.load(voice_file())


def spoken(text, rate=16_000):
    """Returns the samples of Piper saying `text`, resampled to `rate`."""
    [said] = voice().synthesize(text, piper.SynthesisConfig(noise_scale=0, noise_w_scale=0))
    samples = said.audio_float_array
    length = len(samples) * rate // said.sample_rate
    return numpy.fft.irfft(numpy.fft.rfft(samples), length) * length / len(samples) * 0.8


def silence(seconds, rate=16_000):
    return numpy.zeros(int(seconds * rate))


def encoded(samples, rate=16_000, format="WAV", subtype=None):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=format)
    return file.getvalue()


def words(text):
    return re.findall(r"\w+", text.lower())


def transcribe(ghost, content, name="note.wav", headers=None, **fields):
    form = {"files": {"file": (name, content)}, "data": fields, "headers": headers}
    return ghost.http.post("/v1/audio/transcriptions", **form, timeout=600)


def speak(ghost, text="Hello", headers=None, **fields):
    return ghost.http.post("/v1/audio/speech", json={"input": text} | fields, headers=headers)


def abandoned(request):
    """Sends a request and returns its socket, from which nothing is read."""
    connection = socket.create_connection((request.url.host, request.url.port))
    headers = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    connection.sendall(
        f"POST {request.url.path} HTTP/1.1\r\n{headers}\r\n".encode() + request.read()
    )
    return connection
