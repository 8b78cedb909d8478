//! PDFs, zip packages and OLE files for tests.

use std::io::{Cursor, Write};

use lopdf::{
    Document, EncryptionState, EncryptionVersion, Object, Permissions, Stream, dictionary,
};
use zip::{ZipWriter, write::SimpleFileOptions};

pub fn package(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in entries {
        zip.start_file(*name, SimpleFileOptions::default()).unwrap();
        zip.write_all(content.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

pub fn ole(streams: &[(String, Vec<u8>)]) -> Vec<u8> {
    let mut ole = cfb::CompoundFile::create(Cursor::new(Vec::new())).unwrap();
    for (path, content) in streams {
        ole.create_storage_all(std::path::Path::new(path).parent().unwrap()).unwrap();
        ole.create_stream(path).unwrap().write_all(content).unwrap();
    }
    ole.flush().unwrap();
    ole.into_inner().into_inner()
}

pub fn page(operators: &str) -> Stream {
    Stream::new(dictionary! {}, operators.into())
}

pub fn words(text: &str) -> Stream {
    page(&format!("BT /F1 12 Tf 72 700 Td ({text}) Tj ET"))
}

/// Makes a PDF titled `Report`. Its pages may use the font `F1`, the font `Odd`, whose code 1 is a
/// glyph with an unknown name, the picture `Scan`, and `Loop`, a form that draws itself.
pub fn pdf(contents: &[Stream]) -> Vec<u8> {
    let mut pdf = Document::with_version("1.5");
    let tree = pdf.new_object_id();
    let font = dictionary! { "Type" => "Font", "Subtype" => "Type1", "BaseFont" => "Helvetica" };
    let mut odd = font.clone();
    odd.set("Encoding", dictionary! { "Differences" => vec![1.into(), Object::from("squiggle")] });
    let form = pdf.add_object(Stream::new(dictionary! { "Subtype" => "Form" }, b"/Loop Do".into()));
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
            "Font" => dictionary! { "F1" => font, "Odd" => odd },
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
