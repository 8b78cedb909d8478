//! PDFs for tests.

use pdf_extract::{
    Document, EncryptionState, EncryptionVersion, Object, Permissions, Stream, dictionary,
};

pub fn page(operators: &str) -> Stream {
    Stream::new(dictionary! {}, operators.into())
}

pub fn words(text: &str) -> Stream {
    page(&format!("BT /F1 12 Tf 72 700 Td ({text}) Tj ET"))
}

/// A page of about this many megabytes of spaces, written as deflate's longest repeats.
pub fn inflating(megabytes: usize) -> Stream {
    // Codes are in the order that they are read. A last block with fixed codes, and a space.
    let start = "110".chars().chain("01010000".chars());
    // 258 bytes, from a distance of 1. Eight of these fill 13 bytes exactly.
    let repeats = "1100010100000".chars().cycle().take(13 * 16);
    let bits: Vec<u8> = start.chain(repeats).map(|bit| u8::from(bit == '1')).collect();
    let bytes: Vec<u8> = bits
        .chunks_exact(8)
        .map(|bits| bits.iter().rev().fold(0, |byte, bit| byte << 1 | bit))
        .collect();
    let cycles = bytes[2..15].repeat((megabytes << 20) / (8 * 258));
    // The stream is deflated twice, because one pass shrinks it only 160 times.
    let mut stream = Stream::new(dictionary! {}, [&[0x78, 0x01], &bytes[..2], &cycles].concat());
    stream.compress().unwrap();
    stream.dict.set("Filter", vec![Object::from("FlateDecode"); 2]);
    stream
}

/// Makes a PDF titled `Report`. Its pages may use the font `F1`, the picture `Scan`, and `Loop`, a
/// form that draws itself.
pub fn pdf(contents: &[Stream]) -> Vec<u8> {
    let mut pdf = Document::with_version("1.5");
    let tree = pdf.new_object_id();
    let font = dictionary! { "Type" => "Font", "Subtype" => "Type1", "BaseFont" => "Helvetica" };
    let form = pdf.add_object(page("/Loop Do"));
    // These pixels happen to spell an operator that lacks its operands.
    let scan = pdf.add_object(Stream::new(dictionary! { "Subtype" => "Image" }, b"cm".into()));
    let mut kids = Vec::new();
    for content in contents {
        let content = pdf.add_object(content.clone());
        let page = dictionary! { "Type" => "Page", "Parent" => tree, "Contents" => content };
        kids.push(Object::from(pdf.add_object(page)));
    }
    let pages = dictionary! {
        "Type" => "Pages",
        "Count" => kids.len() as i64,
        "Kids" => kids,
        "MediaBox" => [0, 0, 595, 842].map(Object::from).to_vec(),
        "Resources" => dictionary! {
            "Font" => dictionary! { "F1" => font },
            "XObject" => dictionary! { "Loop" => form, "Scan" => scan },
        },
    };
    pdf.objects.insert(tree, pages.into());
    let root = pdf.add_object(dictionary! { "Type" => "Catalog", "Pages" => tree });
    let info = pdf.add_object(dictionary! { "Title" => Object::string_literal("Report") });
    pdf.trailer.set("Root", root);
    pdf.trailer.set("Info", info);
    pdf.trailer.set("ID", vec![Object::string_literal("sample"); 2]);
    saved(pdf)
}

pub fn locked(pdf: &[u8], user_password: &str) -> Vec<u8> {
    let mut pdf = Document::load_mem(pdf).unwrap();
    let encryption = EncryptionState::try_from(EncryptionVersion::V2 {
        document: &pdf,
        owner_password: "owner",
        user_password,
        key_length: 128,
        permissions: Permissions::all(),
    });
    pdf.encrypt(&encryption.unwrap()).unwrap();
    saved(pdf)
}

fn saved(mut pdf: Document) -> Vec<u8> {
    let mut bytes = Vec::new();
    pdf.save_to(&mut bytes).unwrap();
    bytes
}
