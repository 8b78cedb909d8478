//! Tests of reading files of every format.

use ghostswarm_protocol::ports::{DocumentReader, FileText, InputFile};
use proptest::{prelude::*, test_runner::RngSeed};

use super::{
    Documents,
    error::{MAX_FILE_BYTES, MAX_TEXT_BYTES},
    outline,
    render::MAX_PASSAGES,
    samples::{locked, package, page, pdf, words},
    split,
};

const UNTYPED: &str = "application/octet-stream";

fn file(name: &str, bytes: impl AsRef<[u8]>) -> InputFile {
    let (name, content_type) = (name.into(), UNTYPED.into());
    InputFile { name, content_type, encoding: None, bytes: bytes.as_ref().into() }
}

/// Returns each passage as `location|text`.
async fn cited(name: &str, bytes: impl AsRef<[u8]>) -> Vec<String> {
    let passages = Documents.passages(file(name, bytes)).await.unwrap().passages;
    passages
        .into_iter()
        .map(|it| format!("{}|{}", it.location.unwrap_or_default(), it.text))
        .collect()
}

async fn read(name: &str, bytes: impl AsRef<[u8]>) -> FileText {
    Documents.text(file(name, bytes)).await.unwrap()
}

async fn refusal(name: &str, bytes: impl AsRef<[u8]>) -> String {
    Documents.passages(file(name, bytes)).await.unwrap_err().explain(name, "`encoding`")
}

fn passage_texts(text: &str) -> Vec<String> {
    split::passages(text, None).map(|passage| passage.text).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn cutting_loses_nothing_and_keeps_to_the_limit(
        runs in prop::collection::vec(("[a é語🐝。.#`=\n-]{1,4}", 1..400_usize), 1..12),
    ) {
        let text: String = runs.iter().map(|(run, times)| run.repeat(*times)).collect();
        let visible = |text: &str| text.split_whitespace().collect::<String>();
        let outlined = outline::passages(outline::markdown(&text)).map(|passage| passage.text);
        for passages in [passage_texts(&text), outlined.collect()] {
            prop_assert_eq!(visible(&passages.concat()), visible(&text));
            prop_assert!(passages.iter().all(|text| (1..=split::MAX_BYTES).contains(&text.len())));
        }
    }
}

#[test]
fn cuts_fall_at_paragraphs_then_sentences_then_anywhere() {
    let paragraph = "Bees dance\nto tell the way. ".repeat(28);
    assert_eq!(passage_texts(&[paragraph.trim(); 3].join("\n\n")), [paragraph.trim(); 3]);
    for (sentence, end) in
        [("Bees dance\nto tell the way. ", "way."), ("蜜蜂用舞蹈，指示方向。", "向。")]
    {
        let passages = passage_texts(&sentence.repeat(200));
        assert!(passages.len() > 5 && passages.iter().all(|text| text.ends_with(end)));
    }
    assert_eq!(
        passage_texts(&"x".repeat(2500)).iter().map(String::len).collect::<Vec<_>>(),
        [800, 800, 900]
    );
}

#[actix::test]
async fn markdown_is_cited_by_its_headings() {
    let text = "---\n# draft\n---\nIntro\n\n# Guide\n\n## C#\n```sh\n# no heading\n```\n\
                ### Linux ##\nApt\n\nUse\n---\nRun it";
    assert_eq!(
        cited("guide.MD", text).await,
        [
            "|---\n# draft\n---\nIntro",
            "Guide > C#|# Guide\n\n## C#\n```sh\n# no heading\n```",
            "Guide > C# > Linux|### Linux ##\nApt",
            "Guide > Use|Use\n---\nRun it",
        ]
    );
    assert_eq!(cited("README", "# Bees\nDance").await, ["Bees|# Bees\nDance"]);
    assert_eq!(cited("bees.py", "# Bees\ndance()").await, ["|# Bees\ndance()"]);
}

#[actix::test]
async fn every_byte_order_mark_and_line_end_reads_like_a_clean_file() {
    for text in
        ["Café “Zoë”\n\ncosts 3 €, olé", "蜜蜂用舞蹈，指示方向。一起走。", "Пчёлы танцуют, и всё"]
    {
        let atx_heading = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let files = [
            text.replace('\n', "\r").into_bytes(),
            atx_heading.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            atx_heading.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            atx_heading.into_bytes(),
        ];
        for file in files {
            assert_eq!(cited("note.txt", &file).await, [format!("|{text}")], "{file:?}");
        }
    }
}

#[actix::test]
async fn text_in_another_encoding_is_read_only_if_that_is_named_or_declared() {
    let text = async |content_type: &str, encoding: Option<&str>, bytes: &[u8]| {
        let (content_type, encoding) = (content_type.into(), encoding.map(Into::into));
        match Documents.passages(InputFile { content_type, encoding, ..file("a", bytes) }).await {
            Ok(document) => Ok(document.passages[0].text.clone()),
            Err(why) => Err(why.explain("a", "`encoding`")),
        }
    };
    let bytes = b"\xe4\xe0";
    for content_type in [UNTYPED, "text/plain; charset=utf-8"] {
        let refusal = text(content_type, None, bytes).await.unwrap_err();
        assert!(refusal.contains("(line 1)") && refusal.contains("`encoding`"), "{refusal}");
        assert_eq!(text(content_type, Some("windows-1251"), bytes).await.unwrap(), "да");
    }
    assert_eq!(text("text/plain; charset=windows-1251", None, bytes).await.unwrap(), "да");
    assert!(text(UNTYPED, None, b"h\0i\0").await.unwrap_err().contains("`encoding`"));
    assert_eq!(text(UNTYPED, Some("utf-16le"), b"h\0i\0").await.unwrap(), "hi");
    assert!(text(UNTYPED, Some("klingon"), b"hi").await.unwrap_err().contains("`klingon`"));
}

#[actix::test]
async fn rows_carry_their_column_names_whatever_the_separator() {
    let expected = ["rows 2-3|Fruit: Fig; Price: 3,5\nFruit: Leek; Price: 2,5"];
    for (name, text) in [
        ("a.csv", "Fruit,Price\nFig,\"3,5\"\nLeek,\"2,5\""),
        ("a.csv", "\u{feff}sep=;\r\n\r\nFruit;Price\r\nFig;3,5\r\n;\r\n\r\nLeek;2,5\r\n"),
        ("a.tsv", "Fruit\tPrice\nFig\t3,5\nLeek\t2,5\n"),
        ("export", "Fruit|Price\nFig|3,5\nLeek|2,5\n"),
    ] {
        assert_eq!(cited(name, text).await, expected, "{text}");
    }
    assert_eq!(cited("a.csv", "a,b\n,\"x\ny\",extra").await, ["row 2|b: x y; extra"]);
    assert_eq!(cited("a.csv", "a,b").await, ["row 1|a; b"]);
    assert_eq!(cited("poem", "Up, up\nOn, on\nGo, go").await, ["|Up, up\nOn, on\nGo, go"]);
}

#[actix::test]
async fn a_long_table_is_cut_between_rows_unless_one_is_too_long() {
    let row = format!("{}\n", "x".repeat(300));
    let passages = cited("a.csv", format!("Note\n{}{}", row.repeat(4), "y".repeat(1500))).await;
    let locations: Vec<_> =
        passages.iter().filter_map(|passage| passage.split('|').next()).collect();
    assert_eq!(locations, ["rows 2-4", "row 5", "row 6", "row 6"]);
}

#[actix::test]
async fn html_keeps_all_but_its_scripts() {
    let html = "<!DOCTYPE html><title>Shop</title><script>track()</script><nav>Home</nav>\
                <h1>Fruit &amp; <b>veg</b></h1><h2>Prices</h2><table><tr><td>Fig<td><td>3\
                <tr><td>Leek<td>a<td>2</table><h2>Help</h2><dl><dt>Open<dd>Daily</dl>\
                <pre>a\n  b</pre><footer>Call <img alt=555></footer>";
    assert_eq!(
        cited("saved", html).await,
        [
            "|Shop\n\nHome",
            "Fruit & veg > Prices|Fruit & veg\n\nPrices\n\nFig | | 3\nLeek | a | 2",
            "Fruit & veg > Help|Help\n\nOpen\nDaily\n\na\n  b\n\nCall 555",
        ]
    );
}

#[actix::test]
async fn html_and_pdf_are_read_past_the_limits_for_the_web() {
    let html = format!("<p>{}<p>The end", "Bees dance. ".repeat(50_000));
    assert!(cited("long.html", html).await.last().unwrap().ends_with("The end"));
    let mut pages = vec![page(""); 502];
    (pages[0], pages[501]) = (words("First"), words("Last"));
    assert_eq!(cited("misnamed.txt", pdf(&pages)).await, ["page 1|First", "page 502|Last"]);
}

#[actix::test]
async fn what_cannot_be_read_is_refused_with_the_reason() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<_> = (0..5000).map(|_| random.u8(..)).collect();
    for (name, bytes, reason) in [
        ("a.pdf", pdf(&[page("/Scan Do")]), "probably scanned"),
        ("a.pdf", locked(&pdf(&[words("Shut")]), "sesame"), "needs a password"),
        ("a.pdf", b"%PDF-1.5 and no more".into(), "is damaged"),
        ("a.pdf", Vec::new(), "`a.pdf` is empty"),
        ("a.csv", b"\xef\xbb\xbf,,\r\n \r\n".into(), "is empty"),
        ("a.html", b"<script>draw()</script>".into(), "no readable text"),
        ("a.docx", b"PK\x03\x04\x14\0".into(), "is damaged"),
        ("a.jar", package(&[("a.txt", "Hello")]), "a zip package"),
        ("a.zip", package(&[("a.gif", "GIF89a")]), "file a.gif is an image"),
        ("a.txt", b"\x89PNG\r\n\x1a\n".into(), "an image"),
        ("a.txt", noise, "binary data"),
        ("a.txt", vec![b'a'; MAX_FILE_BYTES + 1], "limit of 32 MB"),
        ("a.txt", vec![b'a'; MAX_TEXT_BYTES + 1], "limit of 8 MB of text"),
        ("a.md", "# a\n".repeat(MAX_PASSAGES + 1).into(), "limit of 50000 passages"),
    ] {
        let refusal = refusal(name, bytes).await;
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[actix::test]
async fn the_pages_of_a_pdf_that_are_not_read_whole_are_named() {
    let odd = page("BT /Odd 12 Tf 72 700 Td (Turn \x01 here) Tj ET");
    let pages = [words("One"), page("/Scan Do"), odd, page("/Loop Do"), words("Five")];
    let FileText { title, text, warning, scanned_pages } = read("a.pdf", pdf(&pages)).await;
    assert_eq!((title.as_str(), scanned_pages), ("Report", None));
    assert!(text.starts_with("[page 1]\nOne\n\n[page 3]\nTurn"), "{text}");
    assert!(text.ends_with("here\n\n[page 5]\nFive"), "{text}");
    let warning = warning.unwrap();
    assert!(warning.contains("pages 2, 4 have no text"), "{warning}");
    assert!(warning.contains("page 3 has some characters that cannot be decoded"), "{warning}");
    let open = read("a.pdf", locked(&pdf(&pages[..1]), "")).await;
    assert_eq!((open.text.as_str(), open.warning), ("One", None));
}

#[actix::test]
async fn a_scan_is_read_by_its_invisible_text_and_cells_stay_apart() {
    let line = "The ferry leaves at noon from the northern pier on every weekday";
    let scan = page(&format!("/Scan Do BT 3 Tr /F1 12 Tf 72 700 Td ({line}) Tj ET"));
    assert_eq!(read("a.pdf", pdf(&[scan])).await.text, line);
    let cells = page("BT /F1 12 Tf 72 700 Td (10) Tj 60 0 Td (-5) Tj ET");
    assert_eq!(read("a.pdf", pdf(&[cells])).await.text, "10 -5");
}

const OOXML: &str = "http://schemas.openxmlformats.org";

/// Returns a package's list of relationships, whose ids count from `r0`.
fn links(targets: &[(&str, &str)]) -> String {
    let links = targets.iter().enumerate().map(|(id, (kind, target))| {
        let kind = format!("{OOXML}/officeDocument/2006/relationships/{kind}");
        format!("<Relationship Id='r{id}' Type='{kind}' Target='{target}'/>")
    });
    let links: String = links.collect();
    format!("<Relationships xmlns='{OOXML}/package/2006/relationships'>{links}</Relationships>")
}

#[actix::test]
async fn a_word_document_is_cited_by_its_headings_and_keeps_its_footer() {
    let words = |text| format!("<w:p><w:r><w:t>{text}</w:t></w:r></w:p>");
    let namespace = format!("xmlns:w='{OOXML}/wordprocessingml/2006/main'");
    let body = format!(
        "<w:document {namespace}><w:body><w:p><w:pPr><w:outlineLvl w:val='0'/></w:pPr>\
         <w:r><w:t>Rota</w:t></w:r></w:p><w:tbl><w:tr><w:tc>{}</w:tc><w:tc>{}</w:tc></w:tr></w:tbl>\
         </w:body></w:document>",
        words("Ana"),
        words("Monday")
    );
    let docx = package(&[
        ("_rels/.rels", &links(&[("officeDocument", "word/document.xml")])),
        ("word/document.xml", &body),
        ("word/footer1.xml", &format!("<w:ftr {namespace}><w:p/>{}</w:ftr>", words("Q&amp;A"))),
    ]);
    assert_eq!(cited("misnamed.txt", docx).await, ["Rota|Rota\n\nAna | Monday", "footer|Q&A"]);
    assert_eq!(read("a.rtf", r"{\rtf1\ansi\ansicpg1251 \'e4\'e0\par}").await.text, "да");
}

#[actix::test]
async fn slides_are_cited_by_number_and_a_damaged_one_is_named() {
    let namespaces = format!(
        "xmlns:p='{OOXML}/presentationml/2006/main' xmlns:a='{OOXML}/drawingml/2006/main' \
         xmlns:r='{OOXML}/officeDocument/2006/relationships'"
    );
    let slide = |text| {
        format!(
            "<p:sld {namespaces}><p:cSld><p:spTree><p:sp><p:txBody><a:p><a:r><a:t>{text}</a:t>\
             </a:r></a:p></p:txBody></p:sp></p:spTree></p:cSld></p:sld>"
        )
    };
    let list =
        "<p:sldIdLst><p:sldId r:id='r0'/><p:sldId r:id='r1'/><p:sldId r:id='r2'/></p:sldIdLst>";
    let order = ["slides/slide9.xml", "slides/slide2.xml", "slides/slide1.xml"];
    let pptx = package(&[
        ("_rels/.rels", &links(&[("officeDocument", "ppt/presentation.xml")])),
        ("ppt/presentation.xml", &format!("<p:presentation {namespaces}>{list}</p:presentation>")),
        ("ppt/_rels/presentation.xml.rels", &links(&order.map(|path| ("slide", path)))),
        ("ppt/slides/slide1.xml", &slide("Last")),
        ("ppt/slides/slide9.xml", &slide("First")),
    ]);
    let FileText { text, warning, .. } = read("a.pptx", pptx).await;
    assert_eq!(text, "[slide 1]\nFirst\n\n[slide 3]\nLast");
    assert!(warning.unwrap().contains("slide2.xml"));
}

#[actix::test]
async fn a_workbook_is_cited_by_sheet_and_row() {
    let text = |at, text| format!("<c r='{at}' t='inlineStr'><is><t>{text}</t></is></c>");
    let sheet = format!(
        "<worksheet><sheetData><row r='3'>{}{}</row><row r='5' hidden='1'>{}<c r='B5'><v>3</v></c>\
         <c r='C5'><f>B5*2</f><v/></c></row></sheetData></worksheet>",
        text("A3", "Fruit"),
        text("B3", "Price"),
        text("A5", "Fig, \"dried\"")
    );
    let book = format!(
        "<workbook xmlns='{OOXML}/spreadsheetml/2006/main' \
         xmlns:r='{OOXML}/officeDocument/2006/relationships'>\
         <sheets><sheet name='Stock' sheetId='1' r:id='r0'/></sheets></workbook>"
    );
    let xlsx = package(&[
        ("_rels/.rels", &links(&[("officeDocument", "xl/workbook.xml")])),
        ("xl/workbook.xml", &book),
        ("xl/_rels/workbook.xml.rels", &links(&[("worksheet", "worksheets/sheet1.xml")])),
        ("xl/worksheets/sheet1.xml", &sheet),
    ]);
    assert_eq!(
        cited("a.xlsx", &xlsx).await,
        ["sheet Stock, row 5|Fruit: Fig, \"dried\"; Price: 3"]
    );
    let FileText { text, warning, .. } = read("a.xlsx", xlsx).await;
    assert_eq!(text, "[sheet Stock]\nFruit | Price\nFig, \"dried\" | 3");
    assert!(warning.unwrap().contains("sheet Stock has 1 formula"));
}

#[actix::test]
async fn mail_is_decoded_with_its_attachments() {
    let mail = "Subject: =?koi8-r?B?xME=?=\nMIME-Version: 1.0\n\
        Content-Type: multipart/mixed; boundary=b\n\n\
        --b\nContent-Type: text/html\nContent-Transfer-Encoding: base64\n\nPHA+Tm9vbg==\n\
        --b\nContent-Type: text/csv; name=a.csv\nContent-Disposition: attachment\n\nx,y\n1,2\n\
        --b\nContent-Type: image/gif; name=a.gif\n\nGIF89a\n--b--\n";
    assert_eq!(
        cited("saved", mail).await,
        ["|Subject: да\n\nNoon", "attachment a.csv, row 2|x: 1; y: 2"]
    );
    assert!(read("a.eml", mail).await.warning.unwrap().ends_with("attachment a.gif is an image"));

    let undeclared = b"Subject: Stock\n\n\xe4\xe0";
    assert!(refusal("a.eml", undeclared).await.contains("`encoding`"));
    let named = InputFile { encoding: Some("windows-1251".into()), ..file("a.eml", undeclared) };
    assert_eq!(Documents.text(named).await.unwrap().text, "Subject: Stock\n\nда");
}

#[actix::test]
async fn an_archive_is_read_file_by_file_and_a_notebook_cell_by_cell() {
    let notebook = r##"{"cells": [{"cell_type": "markdown", "source": ["# Caf\u00e9\n", "Open"]},
        {"cell_type": "code", "source": "plot()", "outputs": [
            {"data": {"image/png": "iVBORw0K", "text/plain": ["<Figure>"]}}]}]}"##;
    let files = [(".git/config", "token"), ("a.gif", "GIF89a"), ("work/a.ipynb", notebook)];
    let FileText { text, warning, .. } = read("a.zip", package(&files)).await;
    let cells = "# Café\nOpen\n\n```\nplot()\n```\n\n```output\n<Figure>\n```";
    assert_eq!(text, format!("[file work/a.ipynb]\n{cells}"));
    assert!(warning.unwrap().ends_with("part: file a.gif is an image"));
}

#[actix::test]
async fn an_ods_sheet_keeps_its_ids_dates_and_percent_signs() {
    let cell = |(value, text): (&str, &str)| {
        format!("<table:table-cell {value}><text:p>{text}</text:p></table:table-cell>")
    };
    let cells = [
        ("office:value='42'", "00042"),
        ("office:value='0.07' table:number-columns-repeated='2'", "7,0 %"),
        ("office:value='1.25'", "1,3"),
        ("office:date-value='2024-03-05'", "05.03.2024"),
    ];
    let content = format!(
        "<office:document-content><table:table table:name='Empty'></table:table>\
         <table:table table:name='Stock'><table:table-row table:number-rows-repeated='2'>\
         <table:table-cell/></table:table-row><table:table-row>{}</table:table-row></table:table>\
         </office:document-content>",
        cells.map(cell).concat()
    );
    let ods = package(&[
        ("mimetype", "application/vnd.oasis.opendocument.spreadsheet"),
        ("META-INF/manifest.xml", "<manifest:manifest/>"),
        ("content.xml", &content),
    ]);
    let text = read("a.ods", &ods).await.text;
    assert_eq!(text, "[sheet Stock]\n00042 | 7% | 7% | 1.25 | 2024-03-05");
    let sheets = super::worksheets(ods).await.unwrap();
    assert_eq!(sheets[1].csv, "00042,7%,7%,1.25,05.03.2024\n");
    assert_eq!(sheets[1].text_columns, [0]);
}
