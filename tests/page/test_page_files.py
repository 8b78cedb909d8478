"""Documents on the web page."""

from browser import send, shows, visit
from harness import asked, node, until
from sample_files import docx, line, pdf
from scripted import say

STOCK = "товар,цена\nяблоки,3\n".encode("cp1251")


def choose(page, name, content):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.locator("input[type=file]").set_input_files(file)


def test_documents_reach_the_model_and_memory_in_the_encoding_that_is_named(page, ghost, model):
    model.script = say("Read it.")
    visit(page, ghost.serve(node(model)), "chat")
    choose(page, "résumé?.docx", docx("The tram leaves at noon"))
    send(page, "Sum it up"), shows(page, "Read it.")
    assert "The tram leaves at noon" in asked(model.calls[0])

    page.wait_for_url("**/chat/*"), page.reload(), shows(page, "[résumé?.docx]")
    choose(page, "stock.csv", STOCK)
    page.get_by_label("Text encoding").fill("windows-1251")
    send(page, "And this")
    until(lambda: len(model.calls) == 2)
    assert "яблоки" in asked(model.calls[1]) and "at noon" in str(model.calls[1]["messages"])
    assert ghost.files() == ["résumé?.docx", "stock.csv"]

    visit(page, ghost, "memory/documents")
    choose(page, "half.pdf", pdf(line("One"), "")), shows(page, "page 2 has no text")
    page.get_by_label("Text encoding").fill("windows-1251")
    choose(page, "stock.csv", STOCK), shows(page, "stock.csv")
    assert "товар: яблоки" in ghost.recalled("яблоки")[0]
