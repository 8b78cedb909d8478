"""Files, pictures and attachments in Slack."""

import base64

from autonomy import write
from fake_slack import Slack
from harness import asked, node
from sample_files import docx
from scripted import (
    PNG,
    by_turn,
    calling,
    drawing,
    say,
)
from slack_app import ANN, TEAM, then_report

DOT = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="


def test_files_go_to_the_workspace_and_artifacts_to_the_thread(
    ghost, slack, model, serve, wait_for_replies
):
    serve()
    file = slack.share("../Q3 résumé.csv", b"a,b\n1,2")
    path = f"slack/{file['id']}/.._Q3 résumé.csv"
    made = [write("out/sum é.txt", "3"), write("empty.txt", "")]
    model.script = then_report(("read_file", {"path": path}), *made)
    stub = {"id": file["id"], "file_access": "check_file_info"}
    message = slack.mention(ANN, "add up", files=[stub])
    reply, note = wait_for_replies(message)
    assert path in asked(model.calls[0]) and "1,2" in reply
    assert slack.uploads == [("COPS", message["ts"], "sum é.txt", b"3")]
    assert "empty.txt is not posted" in note
    assert path in ghost.files(headers=TEAM, user="slack:COPS")


def test_an_image_goes_into_the_chat(slack, models, serve, wait_for_replies):
    vision = models(say("A dot"))
    serve(node(vision, pool="vision"))
    message = slack.write(
        ANN, "", files=[slack.share("dot.png", base64.b64decode(DOT), "image/png")]
    )
    assert len(wait_for_replies(message)) == 1
    url = f"data:image/png;base64,{DOT}"
    assert {"type": "image_url", "image_url": {"url": url}} in asked(vision.calls[0])


def test_a_failed_download_is_explained_and_the_token_goes_only_to_slack(
    ghost, slack, model, serve, wait_for_replies
):
    elsewhere = Slack()
    serve(max_file=100)
    away = f"{elsewhere.url}/files/F1"
    moved = slack.share("moved.txt", b"kept")
    moved["url_private_download"] = f"{slack.url}/moved?{moved['url_private_download']}"
    files = [
        slack.share("big.txt", b"x" * 101),
        slack.share("liar.txt", b"x" * 101, size=1),
        slack.share("away.txt", b"x", url_private_download=away),
        slack.share("led.txt", b"x", url_private_download=f"{slack.url}/moved?{away}"),
        moved,
    ]
    reply, note = wait_for_replies(slack.write(ANN, "read these", files=files))
    elsewhere.close()
    assert reply == "Hi" and not elsewhere.requests
    assert (note.count("`slack.max_file`"), note.count("is not a host of Slack's")) == (2, 2)
    assert note in asked(model.calls[0])

    slack.scopes.remove("files:read")
    assert (
        "files:read" in wait_for_replies(slack.write(ANN, "and", files=[slack.share("a", b"x")]))[1]
    )
    assert ghost.files(headers=TEAM, user=f"slack:{ANN}") == [f"slack/{moved['id']}/moved.txt"]


def test_an_alerts_attachment_and_a_forwarded_message_are_read(
    slack, model, serve, wait_for_replies
):
    serve()
    alert = slack.write("UALERT", "", "COPS", bot_id="B9", attachments=[{"fallback": "disk full"}])
    wait_for_replies(slack.mention(ANN, "explain", thread=alert))
    assert "An app: disk full" in asked(model.calls[-1])
    wait_for_replies(slack.write(ANN, "", attachments=[{"is_share": True, "text": "lunch at one"}]))
    assert "lunch at one" in asked(model.calls[-1])


def test_a_picture_that_no_node_can_see_does_not_stop_the_answer(
    slack, model, serve, wait_for_replies
):
    serve()
    picture = slack.share("dot.png", base64.b64decode(DOT), "image/png")
    shown = wait_for_replies(slack.write(ANN, "summarise", files=[picture]))
    assert shown[0] == "Hi" and 'pool = "vision"' in shown[1]


def test_a_picture_that_the_agent_draws_is_posted(slack, model, models, serve, wait_for_replies):
    model.script = by_turn(calling(("generate_image", {"prompt": "A dot"})), say("Here."))
    serve(node(models(drawing), pool="image"))
    wait_for_replies(slack.mention(ANN, "draw a dot"))
    [upload] = slack.called("files.getUploadURLExternal")
    assert upload["filename"].endswith(".png") and int(upload["length"]) == len(PNG)


def test_a_document_is_read_and_one_that_cannot_be_is_explained(
    serve, slack, model, wait_for_replies
):
    serve()
    files = [slack.share("rota.docx", docx("Noon")), slack.share("stock.csv", b"\xf2\xee\xe2")]
    _, note = wait_for_replies(slack.write(ANN, "read these", files=files))
    assert "Noon" in asked(model.calls[-1]) and "stock.csv" in note and "encoding" in note
