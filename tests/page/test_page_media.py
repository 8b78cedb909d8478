"""Voice and pictures on the web page, with a recorded file as Chromium's microphone."""

import base64
import io

import numpy
import pytest
import soundfile
from browser import press, send, shows, visit
from harness import asked, node, program, table, until
from playwright.sync_api import expect, sync_playwright
from scripted import PNG, by_turn, calling, drawing, plain, raw, refuse, say
from sounds import TINY, encoded, silence, spoken, words

pytestmark = pytest.mark.models


SENTENCE = "Please open the window and close the door."
PHONE = {"viewport": {"width": 320, "height": 640}, "has_touch": True, "is_mobile": True}
# This script records the microphone's tracks, the time recorded, and each sound that is played.
WATCH = """
const [tracks, played] = [(window.tracks = []), (window.played = [])];
const after = (type, name, note) => {
  const original = type.prototype[name];
  type.prototype[name] = function () { original.call(this); note(this); };
};
after(MediaRecorder, 'start', ({ stream }) => {
  const began = performance.now();
  window.recorded = () => (performance.now() - began) / 1000;
  tracks.push(...stream.getTracks());
});
after(AudioBufferSourceNode, 'start', (source) => {
  const note = { seconds: Math.round(source.buffer.duration), state: source.context.state };
  source.addEventListener('ended', () => (note.state = 'ended'));
  played.push(note);
});
"""


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    file = tmp_path_factory.mktemp("microphone") / "speech.wav"
    samples = numpy.concatenate([silence(1, 48_000), spoken(SENTENCE, 48_000)])
    file.write_bytes(encoded(samples, 48_000))
    flags = [
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={file}%noloop",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=flags)


def until_true(page, expression):
    """Polls, because the page's policy forbids the `eval` that `wait_for_function` uses."""
    until(lambda: page.evaluate(expression))


def test_holding_the_button_on_a_phone_sends_the_words_that_whisper_heard(chromium, ghost, model):
    ghost.serve(node(model), table("[speech]", whisper=TINY))
    with chromium.new_context(**PHONE) as phone:
        page = phone.new_page()
        page.add_init_script(WATCH)
        visit(page, ghost, "chat")
        talk = page.get_by_role("button", name="Talk")
        expect(talk).to_be_visible()
        box, touch = talk.bounding_box(), phone.new_cdp_session(page)
        assert min(box["width"], box["height"]) >= 44 and box["x"] + box["width"] <= 320
        finger = [{"x": box["x"] + 20, "y": box["y"] + 20}]
        touch.send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": finger})
        expect(page.get_by_placeholder("Listening…")).to_be_visible()
        until_true(page, "recorded() > 6")
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        expect(page.get_by_role("article", name="Reply")).to_contain_text("Hi", timeout=300_000)
        assert words(asked(model.calls[0])) == words(SENTENCE)
        assert page.evaluate("tracks.map((track) => track.readyState)") == ["ended"]
        expect(page.get_by_role("button", name="Speak replies")).to_have_count(0)


def test_the_keyboard_records_discards_and_adds_to_a_draft(page, ghost, models, model):
    page.expected.append("400")
    speech = models(plain({"text": " and eggs"}))
    page.add_init_script(WATCH)
    visit(page, ghost.serve(node(model), node(speech, pool="speech")), "chat")
    talk, box = page.get_by_role("button", name="Talk"), page.get_by_role("textbox")

    def record(then):
        expect(talk).not_to_have_attribute("aria-busy", "true")
        talk.press("Enter")
        expect(talk).to_have_attribute("aria-pressed", "true")
        until_true(page, "recorded() > 1")
        talk.press(then)

    box.fill("Milk")
    record("Escape"), record("Enter")
    expect(box).to_have_value("Milk and eggs")
    [call] = speech.calls
    sound = soundfile.info(io.BytesIO(call["file"][1]))
    assert (sound.format, sound.samplerate, sound.channels) == ("WAV", 16_000, 1)
    for speech.script, notice in [
        (plain({"text": ""}), "Nothing was heard"),
        (refuse(400, "too noisy"), "too noisy"),
    ]:
        record("Enter")
        expect(page.locator(".toasts")).to_contain_text(notice)

    expect(talk).not_to_have_attribute("aria-busy", "true")
    talk.press("Enter")
    expect(talk).to_have_attribute("aria-pressed", "true")
    visit(page, ghost, "runs")
    until_true(page, "tracks.length == 5 && tracks.every((track) => track.readyState == 'ended')")
    assert len(speech.calls) == 3 and not model.calls


def test_replies_are_spoken_in_parts_without_their_markup_until_escape(page, ghost, models):
    opening = "**Well**, " + "it is a long story and " * 7 + "so on."
    model = models(say(f"{opening} See [this](https://example.org).\n\n```\nrm -r x\n```\nBye."))
    speech = models(
        lambda body: raw(encoded(silence(90 if "Bye" in body["input"] else 1)), "audio/wav")
    )
    page.add_init_script(WATCH)
    visit(page, ghost.serve(node(model), node(speech, pool="speech")), "chat")
    send(page, "Quietly"), shows(page, "15 tokens")
    press(page, "Speak replies")
    page.reload()
    expect(page.get_by_role("button", name="Speak replies")).to_have_attribute(
        "aria-pressed", "true"
    )
    shows(page, "Bye."), send(page, "Aloud")
    until_true(page, "played.length == 2")
    assert page.evaluate("played") == [
        {"seconds": 1, "state": "ended"},
        {"seconds": 90, "state": "running"},
    ]
    spoken_parts = [" ".join(call["input"].split()) for call in speech.calls]
    assert spoken_parts == [opening.replace("*", ""), "See this. Bye."]
    page.keyboard.press("Escape")
    until_true(page, "played[1].state == 'ended'")


def test_a_picture_is_sent_small_and_one_that_is_drawn_is_shown(page, ghost, models):
    model = models(
        by_turn(calling(("generate_image", {"prompt": "Red", "path": "red"})), say("So"))
    )
    vision = models(say("A blank sheet"))
    ghost.serve(node(model), node(vision, pool="vision"), node(models(drawing), pool="image"))
    visit(page, ghost, "chat")
    wide = "Object.assign(document.createElement('canvas'), {width: 4000, height: 100}).toDataURL()"
    wide = base64.b64decode(page.evaluate(wide).split(",")[1])
    files = {"wide.png": wide, "small.png": PNG, "broken.png": b"no picture"}
    page.locator("input[type=file]").set_input_files(
        [{"name": name, "mimeType": "image/png", "buffer": data} for name, data in files.items()]
    )
    send(page, "Make it red")
    expect(page.get_by_role("img", name="red.png")).to_have_js_property("naturalWidth", 2)
    urls = sorted(asked(call)[0]["image_url"]["url"] for call in vision.calls)
    assert [url.split(";")[0] for url in urls] == ["data:image/jpeg", "data:image/png"]
    assert "A blank sheet" in asked(model.calls[0])
    assert ghost.http.get("/api/files/wide.png").content == wide

    page.reload()
    yours = page.get_by_role("img", name="Your picture")
    expect(yours).to_have_count(2)
    expect(yours.first).to_have_js_property("naturalWidth", 1568)
    send(page, "Thanks")
    until(lambda: len(model.calls) == 3)
    assert len(vision.calls) == 2
