"""`batch` reads workbooks as they are shown, and writes them with text as text."""

import datetime

import openpyxl
from harness import asked, node
from scripted import vote

TEMPLATE = ["--task", "{{id}} {{day}} {{note}}"]


def save(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for id_cell, day_cell, *_ in sheet.iter_rows(min_col=1, max_col=3):
            id_cell.number_format, day_cell.number_format = "00000", "dd.mm.yyyy"
    book.save(path)
    return path


ROWS = [
    ["Tickets of March"],
    [],
    ["id", "day", "note"],
    [42, datetime.date(2024, 3, 5), "two\nlines, and a comma"],
    [],
    [7, datetime.date(2024, 12, 31)],
]


def test_a_workbook_is_read_as_it_is_shown_and_written_with_text_as_text(ghost, model, tmp_path):
    model.script = vote("=1+1")
    ghost.configure(node(model))
    book = save(tmp_path / "in.xlsx", Notes=[["Read me"]], Tickets=ROWS)
    done = ghost.run("batch", book, *TEMPLATE, "--output", tmp_path / "out.xlsx")
    assert done.returncode == 0, done.stderr
    assert any("00042 05.03.2024 two\nlines, and a comma" in asked(call) for call in model.calls)
    header, first, second = openpyxl.load_workbook(tmp_path / "out.xlsx").active.rows
    cells = {name.value: cell for name, cell in zip(header, first, strict=True)}
    assert (cells["id"].value, second[0].value, cells["agreement"].value) == ("00042", "00007", 1)
    assert cells["answer"].value.endswith("1+1") and cells["answer"].data_type == "s"
    assert not cells["answer"].value.startswith("'")


def test_a_doubtful_workbook_is_refused_before_any_call(ghost, model, tmp_path):
    ghost.configure(node(model))
    two = save(tmp_path / "two.xlsx", March=ROWS, April=ROWS[:4])
    unsaved = save(tmp_path / "formula.xlsx", Tickets=[*ROWS, [8, "=TODAY()", "x"]])
    for book, flags, cause in [
        (two, [], "`March`, `April` all have the columns"),
        (two, ["--sheet", "May"], "no sheet `May`"),
        (two, ["--sheet", "2", "--output", "out.ods"], ".xlsx"),
        (unsaved, [], "result is not saved"),
    ]:
        done = ghost.run("batch", book, *TEMPLATE, *flags)
        assert done.returncode == 2 and cause in done.stderr, done.stderr
    assert not model.calls
    model.script = vote("yes")
    assert (
        len(ghost.run("batch", two, *TEMPLATE, "--sheet", "april", "--json").stdout.splitlines())
        == 1
    )


def test_numbers_stay_numbers_and_ids_stay_text(ghost, model, tmp_path):
    model.script = vote("yes")
    ghost.configure(node(model))
    rows = [["id", "day", "note", "price", "code"], [12345, None, "a", 2.5, "12"], [7, None, "b"]]
    book = save(tmp_path / "in.xlsx", Empty=[], Tickets=rows, Other=rows[:2])
    lines = tmp_path / "in.jsonl"
    lines.write_text(f'{{"id": {10**30}, "day": 1, "note": "a", "price": 2.5, "code": "12"}}')
    for file, flags, first_id in [(book, ["--sheet", "2"], "12345"), (lines, [], str(10**30))]:
        done = ghost.run("batch", file, *TEMPLATE, *flags, "--output", tmp_path / "out.xlsx")
        assert done.returncode == 0, done.stderr
        _, first, *_ = openpyxl.load_workbook(tmp_path / "out.xlsx").active.values
        assert (first[0], *first[3:5]) == (first_id, 2.5, "12")


def test_a_row_of_totals_is_not_taken_for_a_task(ghost, model, tmp_path):
    model.script = vote("yes")
    ghost.configure(node(model))
    (table := tmp_path / "in.csv").write_text("task,price\nFig,1\nLeek,2\nTotal:,3\n")
    done = ghost.run("batch", table)
    assert done.returncode == 2 and "line 4 looks like a row of totals" in done.stderr
    assert not model.calls and ghost.run("batch", table, "--limit", "3").returncode == 0
