"""Speech through scripted nodes of the pool `speech`, and through text-to-speech programs."""

import io
import json
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import soundfile
from harness import ROOT, as_key, error_of, key, node, table, until
from scripted import CUT, Gate, Response, in_turn, plain, raw, refuse
from sounds import abandoned, encoded, espeak_table, silence, speak, transcribe

WAV = encoded(silence(2.5))
WEBM = b"\x1a\x45\xdf\xa3".ljust(30_000, b"\0")
# Each recording holds a minute of silence, written by FFmpeg.
RECORDINGS = ROOT / "tests/recordings"
MP3 = raw(b"ID3 and so on", "audio/mpeg")


def both(body):
    return plain({"text": "Hello"}) if "file" in body else MP3


def usage_of(ghost, response):
    usage = ghost.get(f"/api/runs/{response.headers['X-Ghost-Run']}")["usage"]
    return usage["total_tokens"], usage["usd"], usage["estimated"]


def shell(script, **fields):
    return table("[speech]", command="sh", args=["-c", script], **fields)


def test_without_a_node_the_error_names_the_pool(ghost, model):
    ghost.serve(node(model), table("[speech]", whisper="none"))
    for response in [speak(ghost), transcribe(ghost, WAV)]:
        assert 'pool = "speech"' in error_of(response, 503)["message"]
    assert not any(ghost.status()["media"].values()) and not ghost.get("/api/runs")["data"]


def test_openais_client_transcribes_and_speaks_through_a_node_and_pays_its_prices(ghost, models):
    speech = models(both)
    prices = {"usd_per_minute": 0.006, "usd_per_million_characters": 15}
    own = node(speech, pool="speech", key="secret", extra_body={"language": "de"}, **prices)
    audio = ghost.serve(own).openai.audio.with_raw_response
    heard = audio.transcriptions.create(model="whisper-1", file=("My note.WAV", WAV), prompt="Zoë")
    assert heard.parse().text == "Hello" and usage_of(ghost, heard) == (30, 0.0003, False)
    sent = {"model": "scripted", "response_format": "json", "language": "de", "prompt": "Zoë"}
    assert speech.calls[0] == sent | {"file": ("audio.wav", WAV)}

    said = audio.speech.create(model="tts-1", voice="nova", input="Grüße", speed=1.5)
    assert (said.content, said.headers["Content-Type"]) == (b"ID3 and so on", "audio/mpeg")
    sent = {"model": "scripted", "input": "Grüße", "voice": "nova", "speed": 1.5, "language": "de"}
    assert speech.calls[1] == sent and usage_of(ghost, said) == (5, 0.000075, False)
    assert speech.keys == ["Bearer secret"] * 2
    runs = ghost.get("/api/runs", kind="speech")["data"]
    assert [run["craft"] for run in runs] == ["speech", "transcription"]
    assert "Hello" not in json.dumps(runs)


def test_each_format_of_a_transcript_is_made_from_the_nodes_segments(ghost, models):
    segments = [{"start": 0, "end": 1.5, "text": " Hi"}, {"start": 1.5, "end": 3661, "text": "all"}]
    timed = {"segments": segments, "words": [{"word": "Hi", "start": 0, "end": 1}]}
    speech = models(plain({"text": "Hi all", "language": "english"} | timed))
    transcriptions = ghost.serve(node(speech, pool="speech")).openai.audio.transcriptions

    def create(format, **more):
        return transcriptions.create(model="any", file=WAV, response_format=format, **more)

    assert create("text") == "Hi all\n"
    assert create("srt").endswith("Hi\n\n2\n00:00:01,500 --> 01:01:01,000\nall\n\n")
    assert create("vtt").startswith("WEBVTT\n\n00:00:00.000 --> 00:00:01.500\nHi\n\n")
    verbose = create("verbose_json", timestamp_granularities=["word"])
    assert (verbose.words[0].word, verbose.duration, verbose.language) == ("Hi", 2.5, "english")
    assert "word" in speech.calls[-1]["timestamp_granularities[]"]


def test_a_file_that_cannot_be_measured_is_reserved_for_at_the_lowest_bit_rate(ghost, models):
    told = plain({"text": "Hi", "usage": {"type": "duration", "seconds": 12}})
    speech = models(in_turn(told, plain({"text": "Hi"})))
    ghost.serve(node(speech, pool="speech"), key("ann", daily_tokens=10_000))
    error_of(transcribe(ghost, WEBM, headers=as_key("ann")), 429)
    assert usage_of(ghost, transcribe(ghost, WEBM, "a.webm")) == (120, 0, False)
    assert usage_of(ghost, transcribe(ghost, WEBM, "a.webm")) == (80, 0, True)
    assert ghost.get("/api/usage")["total"]["held_tokens"] == 18_750 - 80
    assert speech.calls[0]["file"] == ("audio.webm", WEBM)
    opus = encoded(silence(5), format="OGG", subtype="OPUS")
    assert usage_of(ghost, transcribe(ghost, opus, "a.ogg"))[0] in (50, 60)


def browsers_webm(packets, millis_apart):
    """Returns WebM as a browser records it: Opus packets of 120 ms in unsized elements."""

    def element(tag, *parts):
        body = b"".join(parts)
        return bytes.fromhex(tag) + (0x4000 | len(body)).to_bytes(2) + body

    def endless(tag):
        return bytes.fromhex(tag + "01ffffffffffffff")

    opus = element("86", b"A_OPUS"), element("63a2", b"OpusHead\1\1\0\0\x80\xbb\0\0\0\0\0")
    sound = element("e1", element("b5", struct.pack(">f", 48_000)), element("9f", b"\1"))
    track = element("d7", b"\1"), element("73c5", b"\1"), element("83", b"\2"), *opus, sound
    info = element("2ad7b1", (10**6).to_bytes(3)), element("4d80", b"a"), element("5741", b"a")
    file = element("1a45dfa3", element("4282", b"webm")) + endless("18538067")
    file += element("1549a966", *info) + element("1654ae6b", element("ae", *track))
    for at in range(packets):
        if at % 100 == 0:
            file += endless("1f43b675") + element("e7", (at * millis_apart).to_bytes(4))
        file += element("a3", b"\x81", (at % 100 * millis_apart).to_bytes(2), b"\x80\x19")
    return file


@pytest.mark.parametrize(
    "minute",
    [
        *(pytest.param(path.read_bytes(), id=path.name) for path in sorted(RECORDINGS.iterdir())),
        pytest.param(browsers_webm(500, 120), id="from a browser"),
        pytest.param(browsers_webm(500, 1), id="with false timestamps"),
    ],
)
def test_a_minute_at_a_low_bit_rate_is_measured_and_cannot_pass_a_limit(ghost, models, minute):
    speech = models(plain({"text": "Hi"}))
    ghost.serve(node(speech, pool="speech"), key("ann", daily_tokens=1000))
    assert len(minute) * 8 / 60 < 3000
    assert usage_of(ghost, transcribe(ghost, minute, headers=as_key("ann")))[0] in (600, 610)
    error_of(transcribe(ghost, minute, headers=as_key("ann")), 429)
    assert len(speech.calls) == 1


def test_calls_at_once_cannot_overspend_a_key_and_money_needs_a_price(ghost, models):
    speech = models(gate := Gate(MP3))
    own = node(speech, pool="speech", usd_per_million_characters=1000)
    ghost.serve(own, key("ann", daily_usd=0.01))
    unpriced = error_of(transcribe(ghost, WAV, headers=as_key("ann")), 400)
    assert unpriced["code"] == "no_price" and "usd_per_minute" in unpriced["message"]
    with ThreadPoolExecutor(6) as threads:
        calls = [threads.submit(speak, ghost, "Hello", as_key("ann")) for _ in range(6)]
        until(lambda: speech.waiting == 2 and ghost.status()["runs"]["unfinished"] == 6)
        gate.release()
    assert sorted(call.result().status_code for call in calls) == [200] * 2 + [429] * 4
    assert len(speech.calls) == 2 and ghost.get("/api/usage")["data"][0]["usd"] == 0.01


def test_a_refusal_is_free_and_tried_again_but_a_broken_reply_is_paid_for_once(ghost, models):
    speech = models(in_turn(refuse(503, "loading"), MP3))
    ghost.serve(node(speech, pool="speech"))
    assert usage_of(ghost, speak(ghost)) == (5, 0, False) and len(speech.calls) == 2
    for script, status, cause, tokens in [
        (refuse(400, "no such voice", param="voice"), 400, "no such voice", 0),
        (refuse(404, "no such route"), 502, "`only`", 0),
        (Response([b"ID3", CUT], headers=MP3.headers), 502, "dropped the connection", 5),
        (plain({"ok": True}), 502, "not audio", 5),
    ]:
        speech.script, speech.calls = script, []
        response = speak(ghost)
        assert cause in error_of(response, status)["message"]
        assert (usage_of(ghost, response)[0], len(speech.calls)) == (tokens, 1)


def test_each_node_gets_only_what_it_serves_and_never_a_chat(ghost, models, model):
    transcriber, speaker = models(both), models(both)
    transcriber_node = node(transcriber, pool="speech", only="transcription", name="ears")
    ghost.serve(node(model), transcriber_node, node(speaker, pool="speech", only="speech"))
    for _ in range(2):
        assert transcribe(ghost, WAV).status_code == speak(ghost).status_code == 200
    assert ["file" in call for call in transcriber.calls + speaker.calls] == [
        True,
        True,
        False,
        False,
    ]
    assert error_of(speak(ghost, node="ears"), 400)["code"] == "unknown_node"
    assert error_of(ghost.chat(node="ears"), 400)["code"] == "unknown_node"

    ghost.reconfigure(node(transcriber, pool="speech"), espeak_table())
    assert [speak(ghost).content[:4] for _ in range(2)] == [b"RIFF"] * 2 and len(
        transcriber.calls
    ) == 2


def test_a_bad_request_names_its_parameter(ghost, model):
    ghost.serve(node(model), espeak_table())
    for response, param in [
        (speak(ghost, " \n"), "input"),
        (speak(ghost, "é" * 4097), "input"),
        (speak(ghost, speed=9), "speed"),
        (speak(ghost, speed=2), "speed"),
        (speak(ghost, response_format="mp3"), "response_format"),
        (speak(ghost, stream_format="sse"), "stream_format"),
        (transcribe(ghost, WAV, temperature="hot"), "temperature"),
        (transcribe(ghost, WAV, response_format="xml"), "response_format"),
        (transcribe(ghost, WAV, stream="true"), "stream"),
        (ghost.http.post("/v1/audio/transcriptions", files={"audio": WAV}), "file"),
        (ghost.http.post("/v1/audio/transcriptions", json={}), "file"),
    ]:
        assert error_of(response, 400)["param"] == param


def test_a_programs_audio_gets_a_correct_header_or_becomes_pcm(ghost, model):
    ghost.serve(node(model), espeak_table())
    wav, pcm = (speak(ghost, response_format=format).content for format in ["wav", "pcm"])
    assert int.from_bytes(wav[40:44], "little") == len(wav) - 44 > 10_000
    assert len(pcm) / 2 / 24_000 == pytest.approx(
        soundfile.info(io.BytesIO(wav)).duration, abs=1e-3
    )


def test_a_program_gets_the_text_on_standard_input_and_no_secret(ghost, model, tmp_path):
    (tmp_path / "a.wav").write_bytes(WAV)
    ghost.env["OPENAI_API_KEY"] = "secret"
    script = f'cd {tmp_path}; cat >text; echo "$# $OPENAI_API_KEY" >rest; cat a.wav'
    ghost.serve(node(model), shell(script))
    text = "--help; $(touch made) 'ü'"
    assert speak(ghost, text, voice="--other").content == WAV
    assert (tmp_path / "text").read_text() == f"{text}\n"
    assert (tmp_path / "rest").read_text() == "0 \n" and not (tmp_path / "made").exists()


@pytest.mark.slow
def test_a_program_that_fails_is_explained(ghost, model):
    ghost.serve(node(model))
    for speech, cause in [
        (table("[speech]", command="no-such-voice"), "not found"),
        (shell("echo Unable to find voice >&2; exit 3"), "Unable to find voice"),
        (shell("true"), "standard output"),
        (shell("cat /dev/zero"), "more than"),
    ]:
        ghost.reconfigure(node(model), speech)
        assert cause in error_of(speak(ghost), 502)["message"]


@pytest.mark.slow
def test_a_program_and_its_children_end_at_the_time_limit_or_a_hang_up(ghost, model, tmp_path):
    script, pid = f"sleep 600 & echo $! >{tmp_path}/pid; wait", tmp_path / "pid"

    def is_gone():
        stat = Path(f"/proc/{int(pid.read_text())}/stat")
        try:
            return ") Z" in stat.read_text()
        except OSError:
            return True

    ghost.serve(node(model), shell(script, timeout="1s"))
    assert "speech.timeout" in error_of(speak(ghost), 502)["message"]
    until(is_gone)
    pid.write_text("")
    ghost.reconfigure(node(model), shell(script))
    with abandoned(ghost.http.build_request("POST", "/v1/audio/speech", json={"input": "Hi"})):
        until(pid.read_text)
        assert not is_gone()
    until(is_gone)


def test_doctor_checks_nodes_without_paying_and_a_useless_key_is_refused(ghost, models, model):
    speech, down = models(), models()
    down.close()
    nodes = node(speech, pool="speech", name="up"), node(down, pool="image", name="down", model="m")
    ghost.configure(node(model), *nodes, espeak_table())
    checks = json.loads(ghost.run("doctor", "--json").stdout)["checks"]
    status = {check["check"]: check["status"] for check in checks}
    assert [status[name] for name in ["node up", "node down", "speech.command"]] == [
        "ok",
        "failed",
        "ok",
    ]
    assert not speech.calls
    for fields, cause in [
        ({"pool": "image", "usd_per_million": {"input": 1, "output": 1}}, "usd_per_image"),
        ({"pool": "speech", "only": "speech", "usd_per_minute": 1}, "usd_per_minute"),
        ({"only": "speech"}, "`only`"),
    ]:
        ghost.configure(node(model, **fields))
        done = ghost.run("serve")
        assert done.returncode == 2 and cause in done.stderr


def test_a_file_that_fails_partway_through_measuring_does_not_reach_a_node(ghost, models):
    speech = models(both)
    ghost.serve(node(speech, pool="speech"))
    chained = encoded(silence(1), format="OGG") + encoded(silence(50), format="OGG")
    flac = encoded(silence(50), format="FLAC")
    assert "chain" in error_of(transcribe(ghost, chained), 400)["message"]
    assert "damaged" in error_of(transcribe(ghost, flac[: len(flac) * 9 // 10]), 400)["message"]
    assert not speech.calls


def test_what_a_program_leaves_running_does_not_hold_up_its_audio(ghost, model, tmp_path):
    (file := tmp_path / "a.wav").write_bytes(WAV)
    ghost.serve(node(model), shell(f"sleep 600 & cat {file}", timeout="30s"))
    assert speak(ghost).status_code == 200
