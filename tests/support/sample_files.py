"""Small documents for tests, and the parts that attach them."""

import base64
import io
import zipfile

OOXML = "http://schemas.openxmlformats.org"
HELVETICA = "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"


def stream(content):
    return f"<</Length {len(content)}>>stream\n{content}\nendstream"


def pdf(*pages, font=HELVETICA, extra=(), catalog="", page=""):
    """Returns a PDF with these content streams. The `extra` objects are numbered from 4."""
    first = 4 + len(extra)
    kids = " ".join(f"{first + 2 * index} 0 R" for index in range(len(pages)))
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{catalog}>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>",
        font,
        *extra,
    ]
    for content in pages:
        own = f"/Contents {len(objects) + 2} 0 R/Resources<</Font<</F 3 0 R>>>>{page}"
        objects += [f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]{own}>>", stream(content)]
    text, places = "%PDF-1.4\n", ""
    for number, body in enumerate(objects, 1):
        places += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    size = len(objects) + 1
    ending = f"trailer<</Size {size}/Root 1 0 R>>\nstartxref\n{len(text)}\n%%EOF"
    return f"{text}xref\n0 {size}\n0000000000 65535 f \n{places}{ending}".encode()


def line(text):
    return f"BT /F 12 Tf 50 700 Td ({text}) Tj ET"


SCAN = pdf("0 0 600 800 re f")


def glyph_pdf(drawn):
    """Returns a PDF that places each glyph by itself, and gives their widths as one range."""
    codes = {letter: number for number, letter in enumerate(sorted(set(drawn)), 1)}
    pairs = "\n".join(f"<{code:04X}> <{ord(letter):04X}>" for letter, code in codes.items())
    cmap = "begincmap\n1 begincodespacerange\n<0000> <FFFF>\nendcodespacerange\n"
    cmap += f"{len(codes)} beginbfchar\n{pairs}\nendbfchar\nendcmap"
    font = "<</Type/Font/Subtype/Type0/BaseFont/Mono/Encoding/Identity-H"
    font += "/DescendantFonts[4 0 R]/ToUnicode 5 0 R>>"
    glyphs = f"<</Type/Font/Subtype/CIDFontType2/BaseFont/Mono/DW 0/W[1 {len(codes)} 600]>>"
    shown = " 6 0 Td ".join(f"<{codes[letter]:04X}> Tj" for letter in drawn)
    return pdf(f"BT /F 10 Tf 50 700 Td {shown} ET", font=font, extra=[glyphs, stream(cmap)])


def form_pdf(label, value):
    field = f"<</Subtype/Widget/FT/Tx/T(entry)/V({value})/Rect[200 695 400 712]>>"
    form = {"catalog": "/AcroForm<</Fields[4 0 R]>>", "page": "/Annots[4 0 R]"}
    return pdf(line(label), extra=[field], **form)


def package(entries):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in entries.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def docx(*paragraphs):
    kind = f"{OOXML}/officeDocument/2006/relationships/officeDocument"
    link = f'<Relationship Id="a" Type="{kind}" Target="word/document.xml"/>'
    body = "".join(f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>" for text in paragraphs)
    links = f'<Relationships xmlns="{OOXML}/package/2006/relationships">{link}</Relationships>'
    start = f'<w:document xmlns:w="{OOXML}/wordprocessingml/2006/main">'
    document = f"{start}<w:body>{body}</w:body></w:document>"
    return package({"_rels/.rels": links, "word/document.xml": document})


def data_url(content, media_type="application/octet-stream"):
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def attaching(name, content, question="Sum it up", **options):
    """Returns the content of a chat message with one attachment."""
    file = {"filename": name, "file_data": data_url(content, **options)}
    return [{"type": "text", "text": question}, {"type": "file", "file": file}]
