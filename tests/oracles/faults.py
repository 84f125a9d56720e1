"""Faults planted in real recordings. Nothing here comes from voicespace."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from scipy import interpolate, ndimage, signal

# The samples of each speaker's take of each prompt.
Takes = dict[tuple[str, str], np.ndarray]


def _speech(x, rate):
    """The first sample of speech and the number of them: where 98% of the energy over the noise's is."""
    power = signal.sosfilt(signal.butter(2, 200, "high", fs=rate, output="sos"), x) ** 2
    power = ndimage.uniform_filter1d(power, rate // 20)
    energy = np.cumsum(np.maximum(power - 2 * np.quantile(power, 0.2), 0))
    first, last = np.searchsorted(energy, [0.01 * energy[-1], 0.99 * energy[-1]])
    return first, last - first


def _share(x, rate, rng):
    """What is lost or repeated: a quarter to a half of a sentence, or 2 to 6 s of a paragraph."""
    length = _speech(x, rate)[1]
    return int(rng.uniform(2, 6) * rate if length > 10 * rate else rng.uniform(0.25, 0.5) * length)


def _hiss(count, rng, slope):
    """Noise of unit power: white at a slope of 0, and pink at 1."""
    spectrum = np.fft.rfft(rng.normal(size=count))
    noise = np.fft.irfft(spectrum / np.maximum(np.arange(len(spectrum)), count / 200) ** (slope / 2), count)
    return noise / noise.std()


def _room(x, rate, rng, count):
    """Noise with the spectrum and level of the take's quietest moments."""
    frequencies, _, power = signal.spectrogram(x, rate, nperseg=256)
    quiet = power[:, power.sum(axis=0).argsort()[: max(3, power.shape[1] // 10)]].mean(axis=1)
    gain = np.sqrt(np.interp(np.fft.rfftfreq(count, 1 / rate), frequencies, quiet) * rate / 2)
    return np.fft.irfft(np.fft.rfft(rng.normal(size=count)) * gain, count)


def lost_start(x, rate, rng):
    """One time in three, a pause is left in front, as when the speaker began too late in the text."""
    rest = x[_speech(x, rate)[0] + _share(x, rate, rng) :]
    return np.append(_room(x, rate, rng, rate // 3), rest) if rng.random() < 1 / 3 else rest


def lost_end(x, rate, rng):
    return lost_start(x[::-1], rate, rng)[::-1]


def repeat(x, rate, rng):
    """A false start, a part said twice, or all of it. The first try has another pace, pitch and level."""
    (first, length), size, how = _speech(x, rate), _share(x, rate, rng), rng.integers(3)
    start = first + (rng.integers(length - size) if how == 1 else 0)
    end = start + (length if how == 2 else size)
    attempt = rng.uniform(0.7, 1.2) * signal.resample_poly(x[start:end], rng.choice([92, 95, 105, 108]), 100)
    return np.concatenate([x[:start], attempt, _room(x, rate, rng, rate // 4), x[start:]])


def dropouts(x, rate, rng):
    (first, length), x = _speech(x, rate), x.copy()
    for start in first + rng.integers(length, size=rng.integers(2, 6)):
        x[start : start + int(rng.uniform(0.02, 0.12) * rate)] = 0
    return x


def clipping(x, rate, rng):
    """Of 0.5% to 8% of the samples. The level may have been lowered since."""
    top = np.quantile(np.abs(x), 1 - rng.uniform(0.005, 0.08))
    return np.clip(x / top, -1, 1) * rng.choice([1, rng.uniform(0.3, 0.9)])


def noise(x, rate, rng):
    """At 0 to 10 dB under the speech."""
    first, length = _speech(x, rate)
    level = x[first : first + length].std() / 10 ** (rng.uniform(0, 10) / 20)
    return x + level * _hiss(len(x), rng, rng.integers(2))


def low_level(x, rate, rng):
    return x / 10 ** (rng.uniform(25, 40) / 20)


def narrow_band(x, rate, rng):
    """Through half the sample rate, or a low-pass filter of about that width."""
    if rng.random() < 0.5:
        return signal.resample_poly(signal.resample_poly(x, 1, 2), 2, 1)
    return signal.sosfilt(signal.butter(8, rng.uniform(0.35, 0.45), output="sos"), x)


def no_speech(x, rate, rng):
    """The room alone, mains hum, or digital silence."""
    room, hum = _room(x, rate, rng, len(x)), np.sin(2 * np.pi * 50 / rate * np.arange(len(x))) ** 3
    return [room, room, room + 0.03 * hum, 0 * room][rng.integers(4)]


def hum(x, rate, rng):
    """Up to eight harmonics of 50 or 60 Hz, slightly off tune, 15 to 30 dB under the speech."""
    first, length = _speech(x, rate)
    mains = rng.choice([50, 60]) + rng.uniform(-0.1, 0.1)
    phase = 2 * np.pi * mains * np.arange(len(x)) / rate
    slope = rng.uniform(0.5, 2)
    buzz = sum(np.sin(k * phase + rng.uniform(0, 7)) / k**slope for k in range(1, rng.integers(2, 10)))
    return x + buzz / buzz.std() * x[first : first + length].std() / 10 ** (rng.uniform(15, 30) / 20)


def reverberation(x, rate, rng):
    """A tail of noise with an RT60 of 0.4 to 0.8 s, from 3 dB under the direct sound to 3 dB over it."""
    seconds = rng.uniform(0.4, 0.8)
    time = np.arange(int(seconds * rate)) / rate
    tail = rng.normal(size=len(time)) * 10 ** (-3 * time / seconds) * (time > 0.005)
    tail *= 10 ** (rng.uniform(-3, 3) / 20) / np.linalg.norm(tail)
    wet = x + signal.fftconvolve(x, tail)[: len(x)]
    return wet * x.std() / wet.std()


def noise_gate(x, rate, rng):
    """Mute what is 22 to 35 dB under the peak, with a hold of up to 60 ms and ramps of 5 to 20 ms."""
    envelope = np.sqrt(np.convolve(x**2, np.ones(rate // 50) / (rate // 50), "same"))
    is_open = envelope > envelope.max() / 10 ** (rng.uniform(22, 35) / 20)
    is_open = ndimage.maximum_filter1d(is_open, 1 + int(rng.uniform(0, 0.06) * rate))
    ramp = np.hanning(int(rng.uniform(0.005, 0.02) * rate))
    return x * np.convolve(is_open, ramp / ramp.sum(), "same")


def microphone(rate, rng):
    """The taps of another microphone, whose smooth response departs from flat by 4 dB RMS on a mel scale."""
    hertz = np.linspace(0, rate / 2, 257)
    mels = np.log1p(hertz / 700) / np.log1p(rate / 1400)
    curve = interpolate.CubicSpline(np.linspace(0, 1, 7), rng.normal(size=7))
    even = curve(np.linspace(0, 1, 100))
    return signal.firwin2(257, hertz, 10 ** (4 * (curve(mels) - even.mean()) / even.std() / 20), fs=rate)


def without(x, rate, start, end):
    """The take without the seconds from `start` to `end`, joined by a cross-fade of 10 ms."""
    first, last, fade = int(start * rate), int(end * rate), np.linspace(0, 1, rate // 100)
    joint = x[first : first + len(fade)] * (1 - fade) + x[last - len(fade) : last] * fade
    return np.concatenate([x[:first], joint, x[last:]])


def dropped_word(x, rate, rng):
    """0.35 to 0.5 s, the length of a long word, from the middle of the speech."""
    first, length = _speech(x, rate)
    seconds = rng.uniform(0.35, 0.5)
    start = (first + rng.uniform(0.2, 0.8) * (length - seconds * rate)) / rate
    return without(x, rate, start, start + seconds)


def changed_word(text, rng, words):
    """The text with a word of six letters or more replaced by one of `words`, and that word. Or None."""
    own = list(re.finditer(r"\b[A-Za-z]{6,}\b(?!')", text))
    if not own:
        return None
    old = own[rng.integers(len(own))]
    new = rng.choice([word for word in words if word.lower()[:4] not in text.lower()])
    return text[: old.start()] + new + text[old.end() :], new


STUDIO = {"hum": hum, "reverberation": reverberation, "noise gate": noise_gate}
SOUNDS = {
    "lost start": lost_start,
    "lost end": lost_end,
    "repeat": repeat,
    "dropouts": dropouts,
    "clipping": clipping,
    "noise": noise,
    "low level": low_level,
    "narrow band": narrow_band,
    "no speech": no_speech,
}
KINDS = ("another text", *SOUNDS, "copy", "missing")


def plant(clean: Takes, rate: int, each: int, seed: int, other_texts=()) -> tuple[Takes, dict]:
    """The takes with `each` fault of every kind, and what was done to which. A copy's source is `original`.

    Another text is a speaker's two takes in each other's place, or one of `other_texts` where they have one.
    """
    rng, takes, truth = np.random.default_rng(seed), dict(clean), {}

    def untouched(suits=lambda key: True):
        keys = [key for key in clean if key not in truth and suits(key)]
        return keys[rng.integers(len(keys))]

    for k in range(each):
        for kind, spoil in SOUNDS.items():
            truth[key := untouched()] = kind
            takes[key] = spoil(clean[key], rate, rng)
        truth[key := untouched()] = "copy"
        truth[source := untouched(lambda other, key=key: other[1] == key[1])] = "original"
        takes[key] = clean[source] if k % 2 else rng.uniform(0.5, 0.9) * clean[source][rng.integers(400) :]
        if len(other_texts):
            truth[key := untouched()] = "another text"
            takes[key] = other_texts[(seed + k) % len(other_texts)]
            continue
        if k % 2 == 0:
            truth[key := untouched()] = "another text"
            truth[other := untouched(lambda other, key=key: other[0] == key[0])] = "another text"
            takes[key], takes[other] = clean[other], clean[key]
        truth[key := untouched()] = "missing"
        del takes[key]
    return takes, truth


def plant_in_studio(clean: Takes, rate: int, each: int, seed: int) -> tuple[Takes, dict]:
    """For each speaker, another microphone in 10 to 40 successive takes, and `each` of `STUDIO` elsewhere."""
    rng, takes, truth = np.random.default_rng(seed), dict(clean), {}
    for speaker in sorted({speaker for speaker, _ in clean}):
        keys = sorted(key for key in clean if key[0] == speaker)
        count = rng.integers(10, min(40, len(keys) // 3) + 1)
        first = rng.integers(len(keys) - count + 1)
        taps = microphone(rate, rng)
        for key in keys[first : first + count]:
            takes[key], truth[key] = signal.fftconvolve(clean[key], taps, "same"), "changed setup"
        others = [key for key in keys if key not in truth]
        for k, kind in zip(rng.permutation(len(others)), [*STUDIO] * each, strict=False):
            takes[others[k]], truth[others[k]] = STUDIO[kind](clean[others[k]], rate, rng), kind
    return takes, truth


def write(takes: Takes, rate: int, folder: Path, texts: pd.DataFrame | None = None) -> Path:
    """As `SPEAKER/PROMPT.wav`, in 16 bits."""
    for (speaker, prompt), samples in takes.items():
        (folder / speaker).mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / speaker / f"{prompt}.wav", samples / max(1, np.abs(samples).max()), rate)
    if texts is not None:
        texts.to_csv(folder / "prompts.tsv", sep="\t", index=False)
    return folder
