//! Tests of reading uploaded files into passages.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::web::{
    document,
    samples::{locked, page, pdf, words},
};

const UNTYPED: &str = "application/octet-stream";

/// Returns each passage as `location|text`.
async fn cited(name: &str, bytes: impl AsRef<[u8]>) -> Vec<String> {
    let passages = Documents.read(name, UNTYPED, None, bytes.as_ref()).await.unwrap().passages;
    passages
        .into_iter()
        .map(|it| format!("{}|{}", it.location.unwrap_or_default(), it.text))
        .collect()
}

async fn refusal(name: &str, bytes: impl AsRef<[u8]>) -> String {
    Documents.read(name, UNTYPED, None, bytes.as_ref()).await.unwrap_err()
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
    let text = async |content_type, encoding, bytes: &[u8]| {
        let document = Documents.read("a", content_type, encoding, bytes).await?;
        Ok::<_, String>(document.passages[0].text.clone())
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
    let html = format!("<p>{}<p>The end", "Bees dance. ".repeat(document::MAX_TEXT_BYTES / 10));
    assert!(cited("long.html", html).await.last().unwrap().ends_with("The end"));
    let mut pages = vec![page(""); 502];
    (pages[0], pages[501]) = (words("First"), words("Last"));
    assert_eq!(cited("misnamed.txt", pdf(&pages)).await, ["page 1|First", "page 502|Last"]);
}

#[actix::test]
async fn what_cannot_be_read_whole_is_refused_with_the_reason() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<_> = (0..5000).map(|_| random.u8(..)).collect();
    for (name, bytes, reason) in [
        ("a.pdf", pdf(&[page("/Scan Do")]), "probably scanned"),
        ("a.pdf", locked(&pdf(&[words("Shut")]), "sesame"), "needs a password"),
        ("a.pdf", pdf(&[words("One"), page("/Missing Do")]), "page 2 cannot be read"),
        ("a.pdf", b"%PDF-1.5 and no more".into(), "is damaged"),
        ("a.pdf", Vec::new(), "`a.pdf` is empty"),
        ("a.csv", b"\xef\xbb\xbf,,\r\n \r\n".into(), "is empty"),
        ("a.html", b"<script>draw()</script>".into(), "no readable text"),
        ("a.docx", b"PK\x03\x04\x14\0".into(), "an office document"),
        ("a", b"PK\x03\x04\x14\0".into(), "a zip archive"),
        ("a.txt", b"\x89PNG\r\n\x1a\n".into(), "an image"),
        ("a.txt", noise, "binary data"),
        ("a.txt", vec![b'a'; MAX_FILE_BYTES + 1], "limit of 16 MB"),
        ("a.txt", vec![b'a'; document::MAX_DOCUMENT_TEXT_BYTES + 1], "limit of 8 MB of text"),
        ("a.md", "# a\n".repeat(MAX_PASSAGES + 1).into(), "limit of 50000 passages"),
    ] {
        let refusal = refusal(name, bytes).await;
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[actix::test]
async fn the_pages_of_a_pdf_that_have_no_text_are_named() {
    let warning = async |pages| read("a.pdf", UNTYPED, None, &pdf(pages)).await.unwrap().warning;
    let pages = [words("One"), page("/Scan Do"), words("Three"), page("/Scan Do")];
    assert!(warning(&pages).await.unwrap().ends_with("are not stored: 2, 4"));
    assert_eq!(warning(&pages[..1]).await, None);
}
