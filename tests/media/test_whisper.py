"""The built-in Whisper. The tests that run it download whisper-tiny, once for each machine."""

import io

import numpy
import pytest
import soundfile
from harness import as_key, error_of, key, node, table, until
from sounds import (
    TINY,
    abandoned,
    encoded,
    espeak_table,
    piper_table,
    silence,
    spoken,
    transcribe,
    words,
)

pytestmark = pytest.mark.models


# whisper-tiny mishears much of espeak-ng's speech, but gets this sentence right.
SENTENCE = "Do not forget to turn off the computer."
STORY = [
    "The train leaves the station at seven in the morning.",
    "My brother works in a small office near the river.",
    "We need to buy some milk and a dozen eggs.",
    "Please open the window and close the door.",
    "The children are playing in the garden with their friends.",
    "It is going to rain for most of the afternoon.",
    "She wrote a long letter to her mother last week.",
    "There is a good film on at the cinema tonight.",
    "Do not forget to turn off the computer.",
    "Thank you very much for all of your help.",
]


@pytest.fixture
def whisper_server(ghost, model):
    return ghost.serve(node(model), table("[speech]", whisper=TINY))


def transcript_of(ghost, content, **fields):
    response = transcribe(ghost, content, **fields)
    assert response.status_code == 200, response.text
    return response.json()


@pytest.mark.parametrize("voice", [espeak_table, piper_table])
def test_a_synthesised_sentence_is_transcribed_correctly(ghost, model, voice):
    audio = ghost.serve(node(model), voice(whisper=TINY)).openai.audio
    wav = audio.speech.create(model="tts-1", voice="alloy", input=SENTENCE).read()
    transcript = audio.transcriptions.create(model="whisper-1", file=("a.wav", wav))
    assert words(transcript.text) == words(SENTENCE)

    seconds = -(-soundfile.info(io.BytesIO(wav)).duration // 1)
    assert transcript.usage.seconds == seconds
    usage = {row["model"]: row for row in ghost.get("/api/usage", group_by="model")["data"]}
    assert (usage[TINY]["total_tokens"], usage[TINY]["usd"]) == (10 * seconds, 0)


def test_whisper_reads_each_format_at_any_rate_whatever_the_file_is_called(whisper_server):
    for rate, format, subtype in [
        (44_100, "MP3", None),
        (96_000, "FLAC", "PCM_24"),
        (48_000, "OGG", "VORBIS"),
        (12_345, "WAV", "FLOAT"),
    ]:
        right_only = numpy.outer(spoken(SENTENCE, rate), [0, 1])
        content = encoded(right_only, rate, format, subtype)
        if format == "MP3":
            cover = b"APIC\0\0\x10\0\0\0" + b"\0image/png\0\x03\0".ljust(4096, b"\xff")
            content = b"ID3\3\0\0\0\0\x20\x0a" + cover + content
        assert words(transcript_of(whisper_server, content, name="blob")["text"]) == words(
            SENTENCE
        ), format


def test_two_concatenated_mp3_files_are_transcribed_to_the_end(whisper_server):
    joined = b"".join(encoded(part, format="MP3") for part in (silence(2), spoken(SENTENCE)))
    assert words(transcript_of(whisper_server, joined)["text"]) == words(SENTENCE)


def test_a_long_recording_loses_no_sentence_and_keeps_its_times(whisper_server):
    parts = [part for sentence in STORY for part in (spoken(sentence), silence(0.9))]
    story = numpy.concatenate([*parts[:-2], silence(45), parts[-2]])
    last_begins = (len(story) - len(parts[-2])) / 16_000
    assert last_begins > 75
    transcript = whisper_server.openai.audio.transcriptions.create(
        model="whisper-1",
        file=("a.flac", encoded(story, format="FLAC")),
        response_format="verbose_json",
    )
    marks = "station office milk window garden afternoon letter computer help".split()
    assert [word for word in words(transcript.text) if word in marks] == marks, transcript.text
    assert (transcript.language, transcript.duration) == ("en", len(story) / 16_000)
    times = [time for each in transcript.segments for time in (each.start, each.end)]
    assert times == sorted(times) and abs(times[-2] - last_begins) < 1


def test_silence_and_noise_give_no_text_and_silence_loads_nothing(ghost, model, tmp_path):
    ghost.serve(node(model), table("[speech]", whisper=str(tmp_path)))
    assert [each["pool"] for each in ghost.status()["nodes"]] == ["main"]
    for samples in [silence(0), silence(0.01), silence(45), silence(2) + 0.1]:
        assert transcript_of(ghost, encoded(samples))["text"] == ""
    noise = encoded(numpy.random.default_rng(1).normal(0, 0.01, 5 * 16_000))
    assert "has no config.json" in error_of(transcribe(ghost, noise), 502)["message"]

    ghost.reconfigure(node(model), table("[speech]", whisper=TINY))
    assert transcript_of(ghost, noise)["text"] == ""
    assert [each["model"] for each in ghost.status()["nodes"]][-1] == TINY


def test_whisper_takes_a_language_and_a_prompt_and_reloads_after_unloading(ghost, model):
    ghost.serve(node(model), table("[speech]", whisper=TINY, unload_after="2s"))
    wav = encoded(spoken("Please send the report to Kathryn today."))
    assert "`xx`" in error_of(transcribe(ghost, wav, language="xx"), 400)["message"]
    assert (
        transcript_of(ghost, wav, language="de-AT", response_format="verbose_json")["language"]
        == "de"
    )
    until(lambda: "unloaded" in ghost.log)
    subtitles = transcribe(ghost, wav, prompt="Kathryn wants it.", response_format="srt").text
    assert subtitles.startswith("1\n00:00:00,000 --> 00:00:0") and "Kathryn" in subtitles


def test_a_file_that_cannot_be_read_is_refused_with_the_cause_before_any_run(ghost, model):
    speech = table("[speech]", whisper=TINY, max_duration="1m")
    ghost.serve(node(model), speech, table("[server]", max_body="1MB"))
    voice = spoken(SENTENCE)
    wav, flac = encoded(voice), encoded(voice, format="FLAC")
    for content, cause in [
        (b"", "is empty"),
        (b"Dear all,\n" * 500, "not audio"),
        (b"\x1a\x45\xdf\xa3" + bytes(500), "WebM"),
        (b"\0\0\0\x20ftypM4A " + bytes(500), "M4A"),
        (encoded(voice, format="OGG", subtype="OPUS"), "Opus"),
        (wav[:30], "cut short"),
        (wav[:50_000], "header promises"),
        (wav[:40] + bytes(4) + wav[44:], "no audio follows"),
        (flac[:20_000] + bytes(20_000) + flac[40_000:], "damaged"),
        (encoded(silence(3600, 8000), 8000, "FLAC"), "speech.max_duration"),
    ]:
        error = error_of(transcribe(ghost, content), 400)
        assert cause in error["message"] and error["param"] == "file", error
    assert "server.max_body" in error_of(transcribe(ghost, bytes(1_000_001)), 413)["message"]
    assert not ghost.get("/api/runs")["data"]


def test_a_budget_refuses_a_recording_and_hanging_up_frees_whisper(ghost, model):
    ghost.serve(node(model), table("[speech]", whisper=TINY), key("ann", daily_tokens=100))
    voice = spoken(SENTENCE)
    long = encoded(numpy.tile(voice, 100))
    refused = transcribe(ghost, long, headers=as_key("ann"))
    assert error_of(refused, 429)["code"] == "budget_exceeded"

    request = ghost.http.build_request("POST", "/v1/audio/transcriptions", files={"file": long})
    with abandoned(request):
        until(lambda: ghost.status()["runs"]["calls_in_flight"])
    until(lambda: ghost.get("/api/runs")["data"][0]["status"] == "cancelled")
    assert words(transcript_of(ghost, encoded(voice), headers=as_key("ann"))["text"]) == words(
        SENTENCE
    )
